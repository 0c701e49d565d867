"""The manual's snippets do what it says, and its links lead somewhere."""

import os
import re
import sys
from pathlib import Path

import pytest
from built_package import output_of
from manual import snippets
from processes import PROGRAM, ROOT


@pytest.fixture
def checkout(tmp_path):
    """A folder in which the manual's paths hold, and its commands may write."""
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    return tmp_path


def shell(script, folder):
    path = os.pathsep.join([str(PROGRAM.parent), str(Path(sys.executable).parent), os.environ["PATH"]])
    return output_of("bash", "-ec", script, cwd=folder, env={"PATH": path})


@pytest.mark.parametrize("page", ["README.md", "docs/python.md", "docs/gradients.md"])
def test_python_snippets_print_what_they_promise(checkout, page):
    script = "\n".join(snippets(page, "python"))
    promised = re.findall(r"print\(.*\)  # (.*)", script)
    assert output_of(sys.executable, "-c", script, cwd=checkout).splitlines() == promised


@pytest.mark.parametrize(
    ("page", "language", "pattern"),
    [
        ("cpp.md", "cpp", "*/*.cc"),
        ("embedding.md", "cpp", "*/*.cc"),
        ("gradients.md", "cpp", "*/*.cc"),
        ("c_api.md", "c", "*/*.c"),
        ("gradients.md", "c", "*/*.c"),
    ],
)
def test_compiled_snippets_are_parts_of_the_examples(page, language, pattern):
    sources = "".join("".join(path.read_text().split()) for path in (ROOT / "examples").glob(pattern))
    for snippet in snippets(f"docs/{page}", language):
        assert "".join(snippet.split()) in sources, snippet


def test_the_commands_of_the_cli_page(checkout):
    shell("".join(snippets("docs/cli.md", "sh")), checkout)
    assert {"y.npz", "trace.json", "plan.dot"} <= {path.name for path in checkout.iterdir()}
    for transcript in snippets("docs/cli.md", ""):
        command, _, printed = transcript.partition("\n")
        assert shell(command.removeprefix("$ "), checkout) == printed


def test_the_commands_of_the_splitting_page(checkout):
    assert "task:1" in shell("".join(snippets("docs/splitting.md", "sh")), checkout)


def test_the_commands_of_the_scoring_page(checkout):
    shell("".join(snippets("docs/scoring.md", "sh")), checkout)
    assert len((checkout / "scores.csv").read_text().splitlines()) == 1001


def test_links_lead_to_files_and_headings():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.DOTALL)
        for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / name if name else page
            assert target.exists(), (page.name, name)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                anchors = {re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings}
                assert anchor in anchors, (page.name, name, anchor)
