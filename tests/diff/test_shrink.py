import pytest

from syncd.diff.shrink_limit import check_shrink
from syncd.errors import DataError
from tests.support import run_cli


@pytest.mark.parametrize(("old_count", "new_count"), [(1000, 750), (100, 1), (0, 0), (5, 500)])
def test_counts_within_max_shrink_are_accepted(old_count, new_count):
    assert check_shrink(old_count, new_count, 25, "dump") is None


@pytest.mark.parametrize(("old_count", "new_count"), [(1000, 749), (101, 1), (1, 0)])
def test_counts_beyond_max_shrink_are_refused(old_count, new_count):
    with pytest.raises(DataError):
        check_shrink(old_count, new_count, 25, "dump")


def test_append_refuses_a_truncated_dump(log, tmp_path):
    def append_dump(values, *options):
        dump = tmp_path / "dump.nt"
        dump.write_text("".join(f'<urn:s> <urn:p> "{value}" .\n' for value in values))
        return run_cli("diff", "--append", log, dump, *options)

    append_dump(range(1000))
    result = append_dump(range(120))
    assert result.code == 65 and "from 1,000 to 120 quads" in result.err
    assert len(list(log.glob("patch-*"))) == 1
    assert append_dump(range(1000, 2000)).code == 0  # Replaced, but no smaller.
    assert append_dump(range(500), "--max-shrink", "0.5").code == 2
    assert append_dump(range(500), "--max-shrink", "50%").code == 0
    assert append_dump(range(120), "--force").code == 0
