"""Imports the Python package from the build folder, here and in child processes."""

import importlib
import os
import subprocess
import sys

from processes import BUILD, PATIENCE, ROOT

LINE = ROOT / "examples" / "models" / "line.pbtxt"
SAVED_MODEL = ROOT / "tests" / "fixtures" / "io" / "model"
ENVIRONMENT = {"PYTHONPATH": str(BUILD / "python")}

sys.path.insert(0, str(BUILD / "python"))
package = importlib.import_module("troupe")


def output_of(*command, env=None, **options):
    """What a command that must succeed prints."""
    result = subprocess.run(
        [str(word) for word in command],
        env=os.environ | ENVIRONMENT | (env or {}),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
        **options,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def fails(code, mention, call, *arguments, **options):
    try:
        call(*arguments, **options)
    except package.Error as error:
        assert error.code == code and mention in error.message, error
    else:
        raise AssertionError(f"expected {code}")
