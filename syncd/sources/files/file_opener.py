"""Opens the files of a log while other processes rotate, compress or delete them."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

from syncd.errors import Unavailable, Waiting
from syncd.filesystem.completion import CompletionCheck
from syncd.filesystem.compression import open_file, translate_read_errors
from syncd.sources.documents import DocumentReader
from syncd.sources.files.continuity import check_variants
from syncd.sources.files.empty_poll_cache import EmptyPollCache
from syncd.sources.files.file_index import FileIndex
from syncd.sources.files.file_reader import PatchFileReader


class FilesMovedError(Waiting):
    """The file index is stale. The caller rescans the directory and retries."""

    code = "files-moved"

    def __init__(self) -> None:
        super().__init__("the log's files were moved while it was being read")


@dataclass
class FileOpener:
    """Opens the files of `file_index`, and registers each as a dependency of `poll_cache`."""

    file_index: FileIndex
    completion: CompletionCheck
    document_reader: DocumentReader
    poll_cache: EmptyPollCache = field(default_factory=lambda: EmptyPollCache(None, -1))
    """The outcome of the current or latest read."""

    def open_reader(self, base_name: str, stack: ExitStack) -> PatchFileReader:
        """Open `base_name` until `stack` exits. Raises `FilesMovedError` if it is missing."""
        if base_name not in self.file_index:
            raise FilesMovedError
        check_variants(self.file_index, base_name)
        path = self.file_index.get_path(base_name)
        self.poll_cache.add_dependency(path)
        try:
            stream = stack.enter_context(open_file(path))
            return PatchFileReader(stream, path, base_name, self.completion, self.document_reader)
        except Unavailable:
            if os.path.lexists(path):
                raise
            raise FilesMovedError from None

    @contextmanager
    def translate_os_errors(self) -> Iterator[None]:
        """Raise `FilesMovedError` if an indexed file is missing; name the log in other errors."""
        with translate_read_errors(self.file_index.root):
            try:
                yield
            except FileNotFoundError as error:
                if error.filename and os.path.lexists(error.filename):
                    raise Unavailable(
                        f"cannot read the target of the symbolic link: {error.strerror}",
                        code="dangling-link",
                        where=error.filename,
                    ) from None
                raise FilesMovedError from None
