"""Runs the predictor that train.py wrote, on the cluster that TROUPE_CLUSTER names.

python3 predict.py SNAPSHOT NUMBER...
"""

import sys
from pathlib import Path

import troupe


def main(snapshot: str, *numbers: str) -> None:
    with troupe.Session() as session:
        predict = session.restore(Path(snapshot).read_bytes())
        (predictions,) = predict([float(number) for number in numbers])
    print(*(f"{prediction:.3f}" for prediction in predictions))


if __name__ == "__main__":
    main(*sys.argv[1:])
