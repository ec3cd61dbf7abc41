"""The manual's links resolve, its reference is complete, and its quick start works."""

import re
from dataclasses import fields
from pathlib import Path
from typing import get_args

import pytest

from syncd.config.sections import Section, get_key
from syncd.config.settings import Settings
from syncd.config.versioning_settings import VersioningSettings
from tests.support import run_cli

ROOT = Path(__file__).parents[2]
MANUAL_PAGES = sorted(ROOT.glob("docs/**/*.md"))
ALL_PAGES = [*MANUAL_PAGES, *ROOT.glob("*.md"), *ROOT.glob("examples/*/*.md")]


def read_prose(page):
    return re.sub(r"^```.*?^```$", "", page.read_text(), flags=re.M | re.S)


def list_anchors(page):
    headings = re.findall(r"^#+ (.+)", read_prose(page), re.M)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def list_links(page):
    """Yield the path and the anchor of each relative link in `page`."""
    for link in re.findall(r"\]\((?!\w+:)([^)]+)\)", read_prose(page)):
        path, _, anchor = link.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


def list_keys(annotation):
    """Yield the configuration keys of every model that `annotation` contains."""
    if isinstance(annotation, type) and issubclass(annotation, Section):
        for field in fields(annotation):
            yield get_key(field)
            yield from list_keys(field.type)
    for argument in get_args(annotation):
        yield from list_keys(argument)


def test_relative_links_and_anchors_resolve():
    broken_links = [
        f"{page.name}: {path.name}#{anchor}"
        for page in ALL_PAGES
        for path, anchor in list_links(page)
        if not path.exists() or (anchor and anchor not in list_anchors(path))
    ]
    assert broken_links == []


def test_readme_links_every_page():
    linked_paths = {path for path, _ in list_links(ROOT / "README.md")}
    assert [page.name for page in MANUAL_PAGES if page not in linked_paths] == []


def test_reference_names_every_configuration_key():
    pages = [*ROOT.glob("docs/reference/*.md"), ROOT / "docs/guides/versioning.md"]
    reference = "".join(map(read_prose, pages)).lower()
    keys = {*list_keys(Settings), *list_keys(VersioningSettings)}
    assert {"state-dir", "password-file", "retention", "member-type"} <= keys
    assert [
        key for key in keys if not re.search(rf"`([\w-]+\.)?{key.lower()}[`:]", reference)
    ] == []


def test_reference_names_every_command():
    reference = (ROOT / "docs/reference/commands.md").read_text()
    commands = re.findall(r"^  (\w+)", run_cli("--help").out.partition("Commands:")[2], re.M)
    assert "sync" in commands
    assert [name for name in commands if not re.search(rf"`syncd {name}\b", reference)] == []


@pytest.mark.slow
def test_quick_start_prints_what_it_shows(guide):
    guide.run_page("quick-start.md")
    assert (guide.directory / "patches" / "patch-4.rdfp").exists()
