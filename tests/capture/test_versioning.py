"""Mirrors with versioning."""

import shutil
from collections import Counter

import pytest

from syncd.capture import relay_log
from syncd.transforms.versioning.vocabulary import TOMBSTONE


def format_members(prices):
    return "".join(
        f"<urn:m:{member}> a <urn:Product>; <urn:offer> [ <urn:price> {price} ]; <urn:n> {price} ."
        for member, price in prices.items()
    )


def enable_versioning(mirror, **config):
    config = {"member-type": "urn:Product", **config}
    mirror.settings["transformers"] = [{"name": "Ldio:VersionObjectCreator", "config": config}]


def count_versions(mirror):
    """Return each member's number of versions, and the number of tombstones."""
    quads = mirror.read_quads()
    members = [int(o[7:-1]) for _, p, o, _ in quads if p.endswith("isVersionOf>")]
    return dict(Counter(members)), sum(quad[2] == TOMBSTONE for quad in quads)


@pytest.mark.usefixtures("small_parts")
def test_change_in_parts_gives_one_version_for_each_member(mirror, monkeypatch):
    enable_versioning(mirror)
    mirror.sync_text(format_members(dict.fromkeys(range(12), 1)))
    mirror.sync_text(format_members({0: 1, **dict.fromkeys(range(3, 13), 2)}), "--batch-size", 1)
    assert count_versions(mirror) == ({0: 1, **dict.fromkeys(range(1, 12), 2), 12: 1}, 2)
    assert not any(s.count("/") == 0 and s.startswith("<urn:m:") for s, *_ in mirror.read_quads())
    mirror.assert_verified()
    monkeypatch.setattr(relay_log, "MIN_COMPACTION_SIZE", 1)
    mirror.run_sync()
    (mirror.get_relay_directory().parent / "index.sqlite").unlink()
    mirror.sync_text(format_members({0: 1, **dict.fromkeys(range(3, 13), 3)}))
    assert count_versions(mirror) == (
        {0: 1, 1: 2, 2: 2, **dict.fromkeys(range(3, 12), 3), 12: 2},
        2,
    )
    mirror.assert_verified()


@pytest.mark.slow
@pytest.mark.parametrize("config", [{}, {"version-graph": "urn:versions"}, {"keep-state": True}])
def test_adoption_keeps_versions_and_adds_only_those_of_changes(mirror, config):
    enable_versioning(mirror, **config)
    mirror.sync_text(format_members({1: 1, 2: 1, 3: 1, 4: 1}))
    mirror.sync_text(format_members({1: 2, 2: 1, 3: 1}))
    old_versions = {quad for quad in mirror.read_quads() if "Z>" in quad[0] or "version" in quad[0]}
    shutil.rmtree(mirror.state_root)
    mirror.sync_text(format_members({1: 2, 2: 5}), "--adopt-target")
    assert count_versions(mirror) == ({1: 2, 2: 2, 3: 2, 4: 2}, 2)
    assert mirror.read_quads() >= old_versions
    mirror.assert_verified()
