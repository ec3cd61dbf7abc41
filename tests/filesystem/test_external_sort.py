import pytest
from hypothesis import given
from hypothesis import strategies as st

from syncd.filesystem import external_sort


@given(st.lists(st.text("ab\t", max_size=4)))
def test_spilled_lines_are_sorted_and_distinct(lines):
    with pytest.MonkeyPatch.context() as patched, external_sort.ExternalSorter() as sorter:
        patched.setattr(external_sort, "RUN_SIZE", 200)
        for line in lines:
            sorter.add(line)
        assert list(sorter) == list(sorter) == sorted(set(lines))


@given(
    st.lists(st.tuples(st.text("abc", max_size=3), st.sampled_from("123"))),
    st.sets(st.text("abc", max_size=3)),
    st.integers(1, 4),
)
def test_aligned_batches_keep_a_line_and_its_tags_together(pairs, lines, batch_size):
    left, right = sorted(map("\t".join, pairs)), sorted(lines)
    with pytest.MonkeyPatch.context() as patched:
        patched.setattr(external_sort, "BATCH_SIZE", batch_size)
        batches = list(external_sort.align_batches(left, right, is_left_tagged=True))
        assert list(external_sort.merge_lines(left, right)) == sorted(left + right)
        assert list(external_sort.select_last_tags(left)) == list(dict(sorted(pairs)).items())
    assert [line for batch, _ in batches for line in batch] == left
    assert [line for _, batch in batches for line in batch] == right
    keys = [sorted({*external_sort.map_last_tags(tagged), *plain}) for tagged, plain in batches]
    assert [key for batch in keys for key in batch] == sorted({*dict(pairs), *lines})


def test_long_lines_are_split_into_short_batches():
    lines = ["a" * 2**19] * 100
    batches = list(external_sort.split_line_batches(lines))
    assert sum(map(len, batches)) == len(lines) and max(map(len, batches)) <= 3
