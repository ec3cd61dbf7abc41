import random
import subprocess
from contextlib import closing

import pytest

from syncd.replication.cursor import StoreCursor
from syncd.stores.registry import open_store
from tests.stores.fault_run import ModelLog
from tests.support import SYNCD, read_quads, run_cli


@pytest.mark.interop
def test_embedded_store_equals_the_log_after_each_kill(log, store):
    rng = random.Random(1)
    model = ModelLog(log, rng, "")
    command = [SYNCD, "sync", log, "--to", store, "--batch-size", "25", "--verbose"]
    for _ in range(20):
        model.append_patch(100)
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as writer:
            for _ in range(rng.randint(1, 20)):
                assert b"batch_applied" in writer.stderr.readline()
            writer.kill()
        with closing(open_store(store)) as opened:
            (record,) = StoreCursor(opened, log.name).read_records()
        assert read_quads(store) == model.states[record.position.display_name]
    assert run_cli("sync", log, "--to", store).code == 0
    assert read_quads(store) == model.head
