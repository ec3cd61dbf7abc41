import random
from hashlib import sha256

import pytest

from syncd.diff.quad_diff import QuadDiff
from syncd.filesystem import external_sort


def generate_dataset(rng):
    """Return quad lines with chains, cycles, duplicate components and labels within literals."""
    node_count, has_rare_terms = rng.choice([2, 5, 12, 60]), rng.random() < 0.4

    def choose_node():
        return f"<_:n%{rng.randrange(node_count)}>" if rng.random() < 0.75 else "<urn:s>"

    def generate_line():
        graphs, objects = [""], [choose_node(), choose_node(), f'"{rng.randrange(3)}%d"']
        if has_rare_terms:
            graphs += ["", "<urn:g>", choose_node()]
            objects += [f'"\\" {choose_node()}"', f"<<( {choose_node()} <urn:p> {objects[0]} )>>"]
        predicate = rng.choice(["<urn:p>", "<urn:p>", "<urn:q%20>"])
        return "\t".join([rng.choice(graphs), choose_node(), predicate, rng.choice(objects)])

    return [generate_line() for _ in range(rng.randrange(30))]


def list_rows(old, new, **options):
    with QuadDiff(**options) as difference:
        difference.compare_quads(old, new)
        return list(difference.generate_rows())


@pytest.mark.parametrize("run_size", [2**24, 1000])
def test_labels_equal_those_of_the_first_release(run_size, monkeypatch):
    monkeypatch.setattr(external_sort, "RUN_SIZE", run_size)
    rng = random.Random(0)
    patches = [list_rows(generate_dataset(rng), generate_dataset(rng)) for _ in range(200)]
    assert sha256(repr(patches).encode()).hexdigest()[:16] == "56ebf7cf00ce0037"


def test_duplicate_components_keep_their_canonical_labels():
    def build_lines(count):
        return [f"\t<urn:s>\t<urn:p>\t<_:{index}>" for index in range(count)]

    options = {"keep_old_labels": True, "label_salt": "7"}
    rows = list_rows([], build_lines(13), **options)
    [last_row] = [row for row in rows if row[3].endswith("-12-0-7>")]
    all_lines = external_sort.encode_quad_lines(rows)
    fewer_lines = external_sort.encode_quad_lines(row for row in rows if row != last_row)
    assert list_rows(fewer_lines, build_lines(13), **options) == [last_row]
    assert list_rows(all_lines, build_lines(12), **options) == [("D", *last_row[1:])]
