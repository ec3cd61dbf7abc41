"""The logs in the served directory. Each subdirectory is a log, served under its name."""

import os
import re
import threading
from collections.abc import Callable
from datetime import UTC, datetime

from syncd import event_log
from syncd.errors import SyncdError, truncate_text
from syncd.filesystem.atomic_write import sync_directory
from syncd.log_store.copy import copy_log
from syncd.log_store.detection import is_log_directory
from syncd.log_store.errors import LogNotFoundError, translate_storage_errors
from syncd.log_store.patch_log import PatchLog
from syncd.server.errors import RequestError
from syncd.server.served_log import ServedLog, run_in_thread
from syncd.sources.delta.protocol import parse_uuid

_LOG_NAME = re.compile(r"(?!\$$)[\w$][\w.$-]{0,127}", re.ASCII)


class Catalog:
    """Finds, creates and removes logs. Methods that are not coroutines block on the disk."""

    def __init__(self, directory: str) -> None:
        self.directory = os.path.abspath(directory)
        self.logs: dict[str, ServedLog] = {}
        """By name. It is replaced on each change, so it can be read without the mutex."""
        self.errors: dict[str, SyncdError] = {}
        """Why a log cannot be opened, by name."""
        self._mutex = threading.RLock()

    def scan_directory(self) -> list[ServedLog]:
        """Open logs that have appeared, drop those that were removed, and return all by name."""
        with self._mutex, translate_storage_errors(self.directory):
            logs, errors = {}, {}
            for name in sorted(filter(_LOG_NAME.fullmatch, os.listdir(self.directory))):
                try:
                    if served := self._open_log(name):
                        logs[name] = served
                except SyncdError as error:
                    errors[name] = error
                    if name not in self.errors:
                        event_log.error(
                            "log_unavailable", log=name, code=error.code, cause=error.what
                        )
            for name, served in self.logs.items():
                if logs.get(name) is not served:
                    served.log.close()
            self.logs, self.errors = logs, errors
            return list(logs.values())

    async def find_log(self, key: str) -> ServedLog | None:
        """Return the log with the name or the UUID `key`, with its head up to date."""
        served = self._match_log(key)
        if served is None or served.log.get_cached_head() is None:
            served = await run_in_thread(self._reload_log, key)
        return served

    async def get_log(self, key: str) -> ServedLog:
        """Like `find_log`, but raise 404 if there is no such log."""
        if served := await self.find_log(key):
            return served
        raise RequestError(404, "log-not-found", f"there is no log {truncate_text(key)!r}")

    def create_log(self, name: str, uri: str | None) -> ServedLog:
        """Create an empty log."""
        return self._add_log(name, lambda path: PatchLog.open_or_create(path, uri=uri).close())

    def copy_log(self, original: ServedLog, name: str) -> ServedLog:
        """Create a log with a new UUID and the patches of `original`."""
        return self._add_log(name, lambda path: copy_log(original.log, path, None))

    def rename_log(self, served: ServedLog, name: str) -> ServedLog:
        """Rename a log. It keeps its UUID, so its replicas continue."""
        return self._add_log(name, lambda path: self._move_directory(served, path))

    def remove_log(self, served: ServedLog) -> None:
        """Hide a log by renaming its directory. No data is deleted."""
        name = f".removed-{served.name}-{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}"
        with self._mutex, translate_storage_errors(self.directory):
            self._move_directory(served, os.path.join(self.directory, name))
            self.scan_directory()
        event_log.warning("log_removed", log=served.name, renamed_to=name)

    def close(self) -> None:
        """Close all logs."""
        for served in self.logs.values():
            served.log.close()

    def _open_log(self, name: str) -> ServedLog | None:
        if served := self.logs.get(name):
            try:
                served.log.get_head()
                return served
            except LogNotFoundError:
                pass
        path = os.path.join(self.directory, name)
        return ServedLog(name, PatchLog(path)) if is_log_directory(path) else None

    def _match_log(self, key: str) -> ServedLog | None:
        logs = self.logs
        if key in logs:
            return logs[key]
        log_id = parse_uuid(key)
        matches = [served for served in logs.values() if served.log.metadata.id == log_id]
        if len(matches) > 1:
            names = " and ".join(served.name for served in matches)
            message = f"the logs {names} have the same UUID; move the copy to another directory"
            raise RequestError(500, "log-id-ambiguous", message)
        return matches[0] if matches else None

    def _reload_log(self, key: str) -> ServedLog | None:
        if served := self._match_log(key):
            try:
                served.log.get_head()
                return served
            except LogNotFoundError:
                pass
        self.scan_directory()
        if error := self.errors.get(key):
            raise error.with_traceback(None)
        return self._match_log(key)

    def _add_log(self, name: str, create: Callable[[str], None]) -> ServedLog:
        if not _LOG_NAME.fullmatch(name):
            raise RequestError(
                400,
                "log-name-invalid",
                f"the log name {truncate_text(name)!r} is invalid: use up to 128 letters, digits "
                "and the characters _ . $ -, beginning with a letter or a digit",
            )
        path = os.path.join(self.directory, name)
        with self._mutex, translate_storage_errors(self.directory):
            if is_log_directory(path) or os.path.isfile(path):
                raise RequestError(400, "log-name-taken", f"the log name {name!r} is in use")
            create(path)
            self.scan_directory()
            event_log.info("log_created", log=name)
            return self.logs[name]

    def _move_directory(self, served: ServedLog, path: str) -> None:
        served.log.get_head()  # Raises if the name now belongs to another log.
        os.rename(served.log.directory, path)
        sync_directory(self.directory)
