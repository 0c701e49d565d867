"""Reads the snippets of the README and the pages under docs/."""

import re

from processes import ROOT


def snippets(page, language):
    """The text of each of the page's blocks in that language, which may be ""."""
    blocks = re.findall(r"^```(\w*)\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)
    found = [text for kind, text in blocks if kind == language]
    assert found
    return found
