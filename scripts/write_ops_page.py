#!/usr/bin/env python3
"""Rewrites the list that ends docs/ops.md from `troupe ops`."""

import argparse
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PAGE = ROOT / "docs" / "ops.md"
HEADING = "## Every op\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("troupe", nargs="?", default=ROOT / "build" / "bin" / "troupe")
    parser.add_argument("--check", action="store_true", help="only say whether the page is current")
    options = parser.parse_args()
    ops = subprocess.run([options.troupe, "ops"], check=True, stdout=subprocess.PIPE, text=True).stdout
    old = PAGE.read_text()
    introduction = f"These {len(ops.splitlines())} lines are written by `scripts/write_ops_page.py`."
    new = f"{old.partition(HEADING)[0]}{HEADING}\n{introduction}\n\n```\n{ops}```\n"
    if not options.check:
        PAGE.write_text(new)
    elif new != old:
        sys.exit("docs/ops.md is out of date; run scripts/write_ops_page.py")


if __name__ == "__main__":
    main()
