"""One log as the event loop sees it: its head, its waiting clients and its lock."""

import asyncio
import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from syncd.errors import SyncdError
from syncd.log_store.patch_log import PatchLog
from syncd.log_store.patches import Head
from syncd.log_store.reader import POLL_INTERVAL_SECONDS
from syncd.server.locks import AdvisoryLock

_Result = TypeVar("_Result")


def run_in_thread(function: Callable[..., _Result], *arguments: Any) -> asyncio.Future[_Result]:
    """Run a call that may block on the disk or on a file lock outside the event loop."""
    return asyncio.get_running_loop().run_in_executor(None, function, *arguments)


class ServedLog:
    """A log and the name under which it is served."""

    def __init__(self, name: str, log: PatchLog) -> None:
        self.name = name
        self.log = log
        self.lock = AdvisoryLock()
        self.waiter_count = 0
        self.append_count = 0
        self.last_append_seconds = math.inf
        self._changed = asyncio.Event()
        self._poller: asyncio.Task[None] | None = None

    async def get_head(self) -> Head:
        """Return the head, including appends by other processes."""
        return self.log.get_cached_head() or await run_in_thread(self.log.get_head)

    async def wait_for_change(self, version: int, timeout: float) -> Head:
        """Return the head once it differs from `version`, or at the latest after `timeout`."""
        changed, head = self._changed, await self.get_head()
        if head.version != version:
            return head
        self.waiter_count += 1
        if self._poller is None:
            self._poller = asyncio.create_task(self._poll_directory(version))
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    await changed.wait()
        finally:
            self.waiter_count -= 1
        return await self.get_head()

    def notify_waiters(self) -> None:
        """End each `wait_for_change` in progress."""
        changed, self._changed = self._changed, asyncio.Event()
        changed.set()
        if self._poller:
            self._poller.cancel()
            self._poller = None

    def describe_data_source(self) -> dict[str, Any]:
        """Return Delta's description of a data source."""
        metadata = self.log.metadata
        uri = metadata.uri or f"delta:{self.name}"
        return {"id": f"id:{metadata.id}", "name": self.name, "uri": uri}

    def describe_versions(self, head: Head) -> dict[str, Any]:
        """Return Delta's log info. Its `syncd` object announces this server's extensions."""
        base, snapshot = self.log.metadata.base, self.log.metadata.snapshot
        head = max(head, base, key=lambda candidate: candidate.version)
        snapshot_fields = snapshot and {
            "id": base.id,
            "timestamp": base.timestamp and base.timestamp.isoformat(),
            "parts": snapshot.part_count,
            "quads": snapshot.quad_count,
            "has_unmatched_deletes": snapshot.has_unmatched_deletes,
        }
        return self.describe_data_source() | {
            "min_version": base.version + 1 if head.version else 0,
            "max_version": head.version,
            "latest": f"id:{head.id}" if head.id else "",
            "syncd": {"snapshot": snapshot_fields},
        }

    async def _poll_directory(self, version: int) -> None:
        """Detect appends by other processes, once for all waiters."""
        with suppress(SyncdError):  # Each waiter then gets the error from `get_head`.
            while self.waiter_count and (await self.get_head()).version == version:
                await asyncio.sleep(POLL_INTERVAL_SECONDS)
        self._poller = None
        self.notify_waiters()
