from concurrent.futures import ThreadPoolExecutor

import pytest

from syncd.errors import Unavailable
from syncd.filesystem import locks
from syncd.filesystem.locks import FairFileLock, acquire_lock
from tests.support import wait_until


@pytest.mark.parametrize("is_first_shared", [False, True])
@pytest.mark.parametrize("is_second_shared", [False, True])
def test_only_shared_locks_are_compatible(tmp_path, is_first_shared, is_second_shared):
    path = tmp_path / "lock"
    with acquire_lock(path, shared=is_first_shared, create=True):
        second_lock = acquire_lock(path, shared=is_second_shared)
        assert bool(second_lock) == (is_first_shared and is_second_shared)
        if second_lock:
            second_lock.close()
    assert acquire_lock(path)


def test_fair_lock_holder_detects_waiter(tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "MIN_HOLD_SECONDS", 0)
    holder, waiter = FairFileLock(tmp_path), FairFileLock(tmp_path)
    holder.acquire()
    assert not holder.should_yield()
    with ThreadPoolExecutor() as executor:
        acquisition = executor.submit(waiter.acquire)
        wait_until(holder.should_yield)
        holder.release()
        acquisition.result()
    assert acquire_lock(tmp_path) is None
    waiter.release()


def test_fair_lock_times_out(tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "LOCK_TIMEOUT_SECONDS", 0.01)
    with acquire_lock(tmp_path), pytest.raises(Unavailable, match="store-lock-timeout"):
        FairFileLock(tmp_path).acquire()
