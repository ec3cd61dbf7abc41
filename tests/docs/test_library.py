"""docs/reference/library.md is true: its examples print what it shows."""

import re
from pathlib import Path

import pytest

import syncd

PAGE = (Path(__file__).parents[2] / "docs/reference/library.md").read_text()


@pytest.mark.filterwarnings("ignore::DeprecationWarning:rdflib")
def test_the_examples_print_what_the_page_shows(oxigraph, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    examples = re.findall(r"```python\n(.*?)```\n\n```text\n(.*?)```", PAGE, re.S)
    assert len(examples) == PAGE.count("```python") > 0
    names = {}
    for code, output in examples:
        exec(code.replace("http://localhost:7878", oxigraph.url), names)
        assert capsys.readouterr().out == output


def test_every_export_is_described():
    assert [name for name in syncd.__all__ if not re.search(rf"`{name}\b", PAGE)] == []
