#!/usr/bin/env python3
"""Rewrites the lists that end docs/ops.md, from left_out.txt and `troupe ops`."""

import argparse
import subprocess
import sys
from pathlib import Path

from left_out_ops import families

ROOT = Path(__file__).resolve().parents[1]
PAGE = ROOT / "docs" / "ops.md"
TABLE_HEADING = "| family | why, and what to do | ops |\n| --- | --- | --- |\n"


def left_out_table() -> str:
    return TABLE_HEADING + "".join(
        f"| {family.name} | {' '.join(family.reason)} | `{'` `'.join(family.patterns)}` |\n"
        for family in families()
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("troupe", nargs="?", default=ROOT / "build" / "bin" / "troupe")
    parser.add_argument("--check", action="store_true", help="only say whether the page is current")
    options = parser.parse_args()
    ops = subprocess.run([options.troupe, "ops"], check=True, stdout=subprocess.PIPE, text=True).stdout
    old = PAGE.read_text()
    introduction = f"These {len(ops.splitlines())} lines are written by `scripts/write_ops_page.py`."
    every_op = f"## Every op\n\n{introduction}\n\n```\n{ops}```\n"
    new = f"{old.partition(TABLE_HEADING)[0]}{left_out_table()}\n{every_op}"
    if not options.check:
        PAGE.write_text(new)
    elif new != old:
        sys.exit("docs/ops.md is out of date; run scripts/write_ops_page.py")


if __name__ == "__main__":
    main()
