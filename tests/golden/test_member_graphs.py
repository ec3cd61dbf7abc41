"""With `version-graph`, the graphs in which format 1 saw a member still count."""

import pytest

from tests.support import build_patch
from tests.transforms.helpers import TYPE

MEMBER = "https://shop.example/product/kettle"
TYPED = f"<{MEMBER}> {TYPE} <https://schema.org/Product>"


def count_quads(version):
    return len(version["nquads"].splitlines())


@pytest.mark.parametrize("is_index_lost", [False, True])
def test_history_ends_in_a_tombstone_only_when_the_last_graph_is_left(
    restore_scenario, is_index_lost
):
    scenario = restore_scenario("versions_dated")

    def read_state():
        return scenario.run_command("history", MEMBER, "--at", "9999-01-01")[0]["versions"]

    def apply_patch(number, notation):
        (scenario.directory / f"log/patch-{number}").write_text(build_patch(notation))
        scenario.run_command("sync")

    if is_index_lost:
        (scenario.state_directory / "index.sqlite").unlink()
    (original,) = read_state()
    apply_patch(4, f"[A {TYPED} G] [D {TYPED} G]")
    (current,) = read_state()
    assert count_quads(current) == count_quads(original) > 1
    apply_patch(5, f"[D {TYPED}] [A {TYPED} G] [D {TYPED} G]")
    assert read_state() == []
    assert scenario.run_command("verify")[0]["equal"]
