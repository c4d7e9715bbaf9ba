"""The generated field reference matches the models, and shows their text as written."""

import html
import re
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest
from markdown import markdown

generate = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "docs/generate.py")))


def test_the_committed_pages_are_up_to_date():
    committed = {file: file.read_text() for file in generate.FOLDER.iterdir()}
    assert committed == generate.pages(), "run `make manifests`"


@pytest.mark.parametrize(
    "text",
    [
        "<pool>-<name>",
        "one | two",
        "run `a | b` or `<c>`",
        '["*"] or *.example.com',
        "[text](link)",
        "_private_ and github_app_id",
        r"a\*b &amp; c",
    ],
)
def test_a_description_reads_the_same_in_a_table_cell(text):
    table = markdown(
        f"| a | b |\n|---|---|\n| {generate.escape(text)} | x |", extensions=["tables"]
    )
    cell, _ = re.findall(r"<td>(.*)</td>", table)
    assert "<" not in (shown := re.sub(r"</?code>", "`", cell))
    assert html.unescape(shown) == text
