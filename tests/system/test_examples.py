"""The C++, MPI and Python examples."""

import sys

import numpy as np
import pytest
from built_package import LINE, output_of
from processes import BUILD, ROOT, mpirun

EXAMPLES = ROOT / "examples"
PROGRAMS = BUILD / "bin"


def test_training_in_cpp(two_workers):
    address, prefix = two_workers
    assert output_of(*prefix, PROGRAMS / "example_train", LINE, address).splitlines() == [
        "converged: 1",
        "in own memory: 30 60",
        "in the background: 15",
        "in stages: 3 4",
        "attached: 21",
        "from a snapshot: 21",
    ]


def test_training_in_python_and_predicting_in_another_process(two_workers, tmp_path):
    address, prefix = two_workers
    snapshot = tmp_path / "line.snapshot"
    assert (
        output_of(*prefix, sys.executable, EXAMPLES / "python" / "train.py", snapshot, address)
        == "loss: 0.000000\n"
    )
    assert output_of(sys.executable, EXAMPLES / "python" / "predict.py", snapshot, 1, -2) == "3.000 -6.000\n"


@pytest.mark.parametrize("address, prefix", [("local://2", []), ("mpi://", mpirun(2))])
def test_custom_op(address, prefix):
    assert (
        output_of(*prefix, PROGRAMS / "example_custom_op", EXAMPLES / "models" / "clip.pbtxt", address)
        == "-2\n0\n2\n"
    )


def test_interpreter():
    assert output_of(PROGRAMS / "example_interpreter") == "7\n2\n6\n12\nhalving 5\nhalving 2\nhalving 1\n"


def test_simulation_on_its_own_communicator():
    u = np.zeros(32)
    u[0] = 1
    for _ in range(50):
        u += 0.1 * (np.roll(u, 1) - 2 * u + np.roll(u, -1) + u - u * u)
    printed = output_of(*mpirun(3), PROGRAMS / "example_simulation", EXAMPLES / "models" / "reaction.pbtxt")
    assert float(printed.removeprefix("mass:")) == pytest.approx(u.sum(), rel=1e-5)
