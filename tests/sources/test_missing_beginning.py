"""A log whose earliest patches were deleted."""

import pytest

from tests.support import build_patch, read_integer_objects, run_cli

CLEAR = ("--clear", "default", "--yes")


def write_patches(log, versions, has_prev=True):
    for version in versions:
        prev = f"H prev <urn:id:{version - 1}> .\n" if has_prev and version > 1 else ""
        headers = f"H id <urn:id:{version}> .\n{prev}"
        (log / f"patch-{version}").write_text(headers + build_patch(f"[A S P {version}]"))


@pytest.fixture
def run_command(log, store):
    return lambda command, *options: run_cli(command, log, "--to", store, *options)


@pytest.mark.parametrize("command", ["sync", "check"])
def test_new_store_is_refused(log, run_command, command):
    write_patches(log, [2, 3])
    result = run_command(command)
    assert result.code == 65 and "first patch follows urn:id:1" in result.err


def test_start_at_is_accepted_and_recorded(log, store, run_command):
    write_patches(log, [2, 3])
    assert (run_command("sync").code, read_integer_objects(store)) == (65, [])
    assert (run_command("sync", "--start-at", "start").code, read_integer_objects(store)) == (
        0,
        [2, 3],
    )
    assert run_command("verify").code == 0


def test_snapshot_is_accepted(log, store, run_command, tmp_path):
    write_patches(log, [2, 3])
    (dump := tmp_path / "dump.ttl").write_text("<urn:s> <urn:p> 1 .")
    assert (run_command("sync", "--snapshot", dump).code, read_integer_objects(store)) == (
        0,
        [1, 2, 3],
    )
    assert run_command("reset", *CLEAR).code == 65
    assert run_command("reset", *CLEAR, "--snapshot", tmp_path / "typo.ttl").code == 78
    assert read_integer_objects(store) == [1, 2, 3]
    assert (run_command("reset", *CLEAR, "--snapshot", dump).code, read_integer_objects(store)) == (
        0,
        [],
    )


def test_single_patch_without_a_cursor_is_applied(log, store):
    write_patches(log, [2])
    assert run_cli("sync", "-", "--to", store, stdin=(log / "patch-2").read_bytes()).code == 0
    assert read_integer_objects(store) == [2]


@pytest.mark.parametrize("has_prev", [True, False])
def test_trimmed_log_is_followed_but_not_replayed(log, store, run_command, has_prev):
    write_patches(log, [1, 2, 3], has_prev)
    run_command("sync")
    (log / "patch-1").unlink()
    write_patches(log, [4], has_prev)
    assert (run_command("sync").code, run_command("verify").code) == (0, 65)
    result = run_command("reset", *CLEAR)
    assert result.code == 65 and "beginning of the log is missing" in result.err
    assert read_integer_objects(store) == [1, 2, 3, 4]
    assert run_command("sync", "--json").json["transactions"] == 0
    assert (
        run_command("reset", *CLEAR, "--start-at", "start").code,
        read_integer_objects(store),
    ) == (0, [])


def test_trimmed_delta_log_is_not_cleared(fake_delta, store):
    pipeline = (fake_delta.create_log("ds"), "--to", store)
    for number in (1, 2):
        fake_delta.append("ds", build_patch(f"[A S P {number}]"))
    run_cli("sync", *pipeline)
    fake_delta.logs["ds"].oldest = 2
    assert run_cli("verify", *pipeline).code == run_cli("reset", *pipeline, *CLEAR).code == 65
    assert read_integer_objects(store) == [1, 2]


@pytest.mark.parametrize(
    ("name", "exit_code"),
    [("patch-0006.rdfp", 65), ("patch-0001.rdfp", 0), ("2027.rdfp", 0), ("20270105.rdfp", 0)],
)
def test_first_sequence_number_above_one_is_refused(log, store, run_command, name, exit_code):
    (log / name).write_text(build_patch("[A S P 1]"))
    assert run_command("sync").code == exit_code
    assert run_command("sync", "--start-at", "start").code == 0
    assert read_integer_objects(store) == [1]


def test_numbered_file_that_is_named_as_the_source_is_applied(log, store):
    write_patches(log, [6], has_prev=False)
    assert run_cli("sync", log / "patch-6", "--to", store).code == 0
    assert read_integer_objects(store) == [6]
