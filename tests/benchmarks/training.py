"""What the programs that train share: the recipe, and how they talk to the benchmark."""

import json
import sys
import time
from collections.abc import Callable

ROWS_A_REPLICA = 64
LEARNING_RATE = 0.05
CHECKED_STEP = 20  # Every side's loss at this step must agree.


def serve(train: Callable[[int], float]) -> None:
    """Speaks tensorflow_driver.cc's protocol. `train(n)` takes n more steps and returns the last loss."""
    print(json.dumps({"answer": [train(CHECKED_STEP)]}), flush=True)
    for line in sys.stdin:
        start = time.perf_counter()
        train(int(line))
        print((time.perf_counter() - start) * 1e6 / int(line), flush=True)
