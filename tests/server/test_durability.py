"""No acknowledged patch is lost when a real process is killed or runs out of space."""

import random
import resource
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count

import httpx
import pytest

from syncd.log_store.patch_log import PatchLog
from tests.log_store.log_helpers import append_numbers, replay_numbers
from tests.server.server_helpers import ServerClient, build_body, read_server_url, run_process
from tests.support import SYNCD, read_integer_objects, run_cli, wait_until

COMPACTION_LOOP = """
import sys
from syncd.log_store.compaction import compact_log
from syncd.log_store.patch_log import PatchLog
log = PatchLog(sys.argv[1])
print(flush=True)
while True:
    compact_log(log, log.wait_for_append(log.metadata.base.version + 3, 1).version - 2)
"""


@pytest.mark.slow
def test_killed_server_and_compaction_lose_no_acknowledged_patch(logs_directory, store):
    rng, numbers, acknowledged = random.Random(1), count(1), {}
    directory = logs_directory / "ds"
    PatchLog.open_or_create(directory).close()

    def append_until_disconnected(url):
        with ServerClient(base_url=url, verify=False) as client, suppress(httpx.TransportError):
            for number in numbers:
                body = build_body(f"[A S P {number}]", client.get_head_id())
                response = client.post("/ds", content=body).json()
                if response.get("error") != "patch-conflict":
                    assert acknowledged.setdefault(response["version"], number) == number

    for round_number in range(1, 4):
        compaction_command = [sys.executable, "-c", COMPACTION_LOOP, directory]
        with (
            ThreadPoolExecutor(3) as executor,
            subprocess.Popen(compaction_command, stdout=subprocess.PIPE) as compactor,
            run_process(SYNCD, "serve", logs_directory, "--listen", "0") as server,
        ):
            try:
                url = read_server_url(server)
                compactor.stdout.readline()
                writers = [executor.submit(append_until_disconnected, url) for _ in range(3)]
                minimum_count = len(acknowledged) + 10 + round_number
                wait_until(lambda minimum=minimum_count: len(acknowledged) > minimum)
                for process in rng.sample([server, compactor], 2):
                    time.sleep(rng.random() / 50)
                    process.kill()
            finally:
                compactor.kill()
        assert [writer.result() for writer in writers] == [None] * 3
        assert compactor.returncode == server.returncode == -signal.SIGKILL
        stored_numbers = replay_numbers(directory)
        assert set(acknowledged.values()) <= set(stored_numbers)
    with PatchLog(directory) as log:
        assert log.metadata.snapshot and log.get_head().version == len(stored_numbers)
    assert run_cli("sync", directory, "--to", store).code == 0
    assert read_integer_objects(store) == stored_numbers


def test_full_disk_rejects_a_patch_atomically_and_the_server_recovers(logs_directory):
    with PatchLog.open_or_create(logs_directory / "ds") as log:
        head = append_numbers(log, 1)
    size = (logs_directory / "ds" / "segment-000000000001.rdfp").stat().st_size
    with (
        run_process(SYNCD, "serve", logs_directory, "--listen", "0") as server,
        ServerClient(base_url=read_server_url(server), verify=False) as client,
    ):
        # The kernel then writes part of the patch and fails, as it does on a full disk.
        limits = resource.prlimit(server.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (size + 100, limits[1]))
        for padding in ("", "#\n" * 500_000):
            response = client.post("/ds", content=build_body("[A S P 2]", head.id) + padding)
            assert (response.status_code, response.json()["error"]) == (507, "log-disk-full")
        assert (client.get("/ds/1").status_code, client.get("/healthz").status_code) == (200, 503)
        resource.prlimit(server.pid, resource.RLIMIT_FSIZE, limits)
        assert (client.append("[A S P 3]"), client.get("/healthz").status_code) == (2, 200)
        server.terminate()
        assert server.wait(30) == 0
    assert replay_numbers(logs_directory / "ds") == [1, 3]
