"""Writing beside the destination and renaming, so that a final name never holds half a file."""

import os
import stat
import threading
import zlib
from contextlib import nullcontext, suppress
from functools import lru_cache
from pathlib import Path
from types import TracebackType
from typing import BinaryIO, Self

from resizecli.errors import ResizeError

_unfinished: set[Path] = set()
_naming = threading.RLock()  # a signal handler may take it on the thread that holds it


@lru_cache(maxsize=64)
def partial_path(path: Path) -> Path:
    """The same for every run, so that resuming takes over what a killed run left; short, so any name fits."""
    name = os.fsencode(path.name)
    return path.with_name(f".resizecli-{zlib.crc32(name):08x}{zlib.crc32(name[::-1]):08x}.part")


def discard_unfinished() -> None:
    """Remove every file that this process is still writing, and let it start no more: it is about to exit."""
    _naming.acquire()
    for partial in list(_unfinished):
        with suppress(OSError):
            partial.unlink()


class Destination:
    """The files of one output. They get their names when the `with` block ends without an error."""

    def __init__(self, path: Path, overwrite: bool = True) -> None:
        self.path = path
        self._overwrite = overwrite
        self._files: dict[Path, BinaryIO] = {}

    def open(self, name: str | None = None) -> BinaryIO:
        """A seekable file that becomes the output, or the data file `name` beside it. Leave it open."""
        path = self.path if name is None else self.path.with_name(name)
        # A data file without its header is what a killed run left.
        if not self._overwrite and path == self.path and os.path.lexists(path):
            raise ResizeError(f"{path} exists; add --overwrite or --skip-existing")
        if not os.path.isdir(path.parent):
            path.parent.mkdir(parents=True, exist_ok=True)
        partial = partial_path(path)
        with _naming:
            partial.unlink(missing_ok=True)
            _unfinished.add(partial)
            self._files[path] = partial.open("x+b")
        return self._files[path]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, error: object, trace: TracebackType | None) -> None:
        try:
            if kind is None:
                self._commit()
        finally:
            for path, file in self._files.items():
                with suppress(OSError):
                    file.close()
                if partial_path(path) in _unfinished:
                    partial_path(path).unlink(missing_ok=True)
                    _unfinished.discard(partial_path(path))

    def _commit(self) -> None:
        for path, file in self._files.items():
            file.flush()
            if not os.path.samestat(os.fstat(file.fileno()), partial_path(path).stat()):
                _unfinished.discard(partial_path(path))
                raise ResizeError(f"another run is writing {path}")
            if path.exists():
                partial_path(path).chmod(stat.S_IMODE(path.stat().st_mode))
                os.fsync(file.fileno())  # a power cut must not lose both the old file and the new
            file.close()
        # The output's own name comes last: it is what tells a resumed run that the job is done.
        # The lock keeps Ctrl-C from parting a header and its data.
        with _naming if len(self._files) > 1 else nullcontext():
            for path in sorted(self._files, key=lambda path: path == self.path):
                partial_path(path).replace(path)
                _unfinished.discard(partial_path(path))
