"""Runs the test that is named and prints its outcome as JSON. Without a name, it lists the tests."""

import json
import sys
import unittest
from collections.abc import Iterator
from pathlib import Path

TESTS = str(Path(__file__).resolve().parents[1])


def cases(suite: unittest.TestSuite) -> Iterator[unittest.TestCase]:
    for member in suite:
        yield from cases(member) if isinstance(member, unittest.TestSuite) else [member]


def main() -> None:
    # A module that cannot be imported is listed as a test that fails.
    found = cases(unittest.defaultTestLoader.discover(TESTS))
    tests = {test.id().rpartition(".")[2].removeprefix("test_"): test for test in found}
    if len(sys.argv) == 1:
        print(json.dumps(list(tests)))
        return
    result = unittest.TestResult()
    tests[sys.argv[1]].run(result)
    outcomes = [("failed", text) for _, text in result.failures + result.errors]
    outcomes += [("skipped", reason) for _, reason in result.skipped]
    print(json.dumps(outcomes[0] if outcomes else ("passed", "")))


if __name__ == "__main__":
    main()
