"""Reports changes to a log's files through inotify. Without it, polling detects them."""

import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from syncd import event_log
from syncd.errors import SyncdError
from syncd.sources.base import Subscription
from syncd.sources.files.file_index import FileIndex

if sys.platform == "linux":
    from inotify_simple import INotify, flags

    _DIRECTORY_ENTRY_MASK = int(flags.CREATE | flags.DELETE | flags.MOVED_FROM | flags.MOVED_TO)
    _WATCH_MASK = int(_DIRECTORY_ENTRY_MASK | flags.MODIFY | flags.CLOSE_WRITE | flags.ONLYDIR)


class InotifyListener:
    """Dispatches the events of one inotify instance from a thread that runs until exit."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._inotify: Any = None
        self._watches: dict[int, dict[DirectoryWatch, str]] = {}

    def add_watch(self, watch: "DirectoryWatch", directory: str) -> int:
        """Register `watch` for `directory`, and return the directory's watch descriptor."""
        with self._lock:
            if self._inotify is None:
                self._inotify = INotify()
                threading.Thread(
                    target=self._dispatch_events, name="syncd-watcher", daemon=True
                ).start()
            descriptor: int = self._inotify.add_watch(directory, _WATCH_MASK)
            self._watches.setdefault(descriptor, {})[watch] = directory
        return descriptor

    def remove_watch(self, watch: "DirectoryWatch", descriptor: int) -> None:
        """Unregister `watch` from the directory with the watch `descriptor`."""
        with self._lock:
            del self._watches[descriptor][watch]
            if not self._watches[descriptor]:
                del self._watches[descriptor]
                with suppress(OSError):  # The kernel removes the watch of a deleted directory.
                    self._inotify.rm_watch(descriptor)

    def _dispatch_events(self) -> None:
        while True:
            events = self._inotify.read()
            changed_paths: dict[DirectoryWatch, list[str]] = {}
            with self._lock:
                for event in events:
                    if event.mask & flags.Q_OVERFLOW:
                        for watch in {
                            watch for watches in self._watches.values() for watch in watches
                        }:
                            watch.missed_events = True
                            watch.file_index.unclosed_paths.clear()
                            changed_paths.setdefault(watch, [])
                    for watch, directory in self._watches.get(event.wd, {}).items():
                        paths = changed_paths.setdefault(watch, [])
                        path = os.path.join(directory, event.name)
                        if event.mask & _DIRECTORY_ENTRY_MASK:
                            paths.append(path)
                        _record_event(watch.file_index, path, event.mask)
            for watch, paths in changed_paths.items():
                watch.file_index.record_events(paths)
                watch.on_change()


def _record_event(file_index: FileIndex, path: str, mask: int) -> None:
    if mask & flags.MODIFY:
        file_index.unclosed_paths.add(path)
    elif not mask & flags.CREATE:
        file_index.unclosed_paths.discard(path)
    if mask & (flags.DELETE | flags.MOVED_FROM):
        file_index.modified_paths.discard(path)
    else:
        file_index.modified_paths.add(path)


_LISTENER = InotifyListener()


class DirectoryWatch(Subscription):
    """Forwards file events to `file_index`, and calls `on_change` for each batch of them."""

    def __init__(self, file_index: FileIndex, on_change: Callable[[], None]) -> None:
        self.file_index = file_index
        self.on_change = on_change
        self.missed_events = False
        self._descriptors: set[int] = set()
        self._has_warned = False

    def renew_subscription(self) -> bool:
        """Watch the current root directory, and the newest directory of a recursive glob.

        Returns whether events may have been missed.
        """
        if sys.platform != "linux":
            return False
        file_index, descriptors = self.file_index, set()
        directories = {file_index.root}
        if file_index.is_recursive and file_index.base_names:
            directories.add(os.path.dirname(file_index.get_path(file_index.base_names[-1])))
        for directory in directories:
            try:
                descriptors.add(_LISTENER.add_watch(self, directory))
            except OSError as error:
                if not self._has_warned and os.path.isdir(directory):
                    self._has_warned = True
                    event_log.warning("watch_failed", where=directory, cause=error.strerror)
        was_unwatched = descriptors - self._descriptors and file_index.generation
        self._replace_descriptors(descriptors)
        if not (was_unwatched or self.missed_events):
            return False
        self.missed_events = False
        with suppress(SyncdError):  # The next step reports it.
            file_index.rescan_directory()
        return True

    def drain_events(self) -> None:
        """Apply the queued events to the file index, so that the queue stays bounded."""
        with suppress(SyncdError):
            self.file_index.refresh_entries()

    def close(self) -> None:
        """Remove all watches."""
        self._replace_descriptors(set())

    def _replace_descriptors(self, descriptors: set[int]) -> None:
        for descriptor in self._descriptors - descriptors:
            _LISTENER.remove_watch(self, descriptor)
        self._descriptors = descriptors
