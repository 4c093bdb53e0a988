"""Writing beside the destination and renaming, so that a final name only ever holds one run's whole file."""

import os
import stat
import threading
from contextlib import ExitStack, suppress
from pathlib import Path
from types import TracebackType
from typing import BinaryIO, Self

from resizecli import forks
from resizecli.errors import ResizeError
from resizecli.formats import companions, partial, registry
from resizecli.formats.partial import OutputBusyError, PosixPartial, WindowsPartial, partial_path
from resizecli.formats.partial_folder import PartialFolder, remove_work
from resizecli.formats.stamps import stamp
from resizecli.formats.write_rule import OutputExistsError, WriteRule, is_orphan, journal_path

_unfinished: "set[Destination]" = set()
_naming = threading.RLock()  # a signal handler may take it on the thread that holds it


def _forget_parents_outputs() -> None:
    global _naming
    _naming = threading.RLock()  # another thread may have held it
    _unfinished.clear()


forks.in_child(_forget_parents_outputs)


def discard_unfinished() -> None:
    """Remove every file that this process is still writing, and let it start no more: it is about to exit."""
    _naming.acquire()
    for destination in list(_unfinished):
        destination.abandon()


def remove_leftovers(output: Path) -> None:
    """Remove the temporary files that killed runs left beside a finished output. A live run's files stay."""
    files = companions.output_files(output)
    with suppress(OSError, OutputBusyError):
        for file in files:
            partial.Partial.remove_leftover(file)
        if len(files) > 1 and os.path.lexists(files[0]):
            _remove_journal(files)
        if registry.is_store_name(output.name):
            remove_work(output)


def _set_aside_path(path: Path) -> Path:
    return partial_path(path, ".old")


def _remove_journal(files: list[Path]) -> None:
    """Remove what was kept in case the renaming of a header and its data did not finish."""
    for path in (*map(_set_aside_path, files), journal_path(files[0])):
        with suppress(OSError):
            path.unlink()


class Destination:
    """The files of one output. They get their names when the `with` block ends without an error."""

    def __init__(self, path: Path, rule: WriteRule) -> None:
        self.path = path
        self._rule = rule
        self._files = companions.output_files(path)
        self._partials: dict[Path, PosixPartial | WindowsPartial] = {}
        self._folder: PartialFolder | None = None
        self._named: set[Path] = set()
        self._changing = threading.RLock()  # keeps Ctrl-C from missing a file, or parting a header and its data

    def __enter__(self) -> Self:
        self._rule.check(self.path)
        self._inputs = self._rule.snapshot
        with _naming:
            _unfinished.add(self)
        return self

    def open(self, name: str | None = None) -> BinaryIO:
        """Return a seekable file that becomes the output, or the file `name` beside it. Leave it open.

        Open a header before its data. It is also renamed last, so its lock keeps other runs from the whole output.
        """
        path = self.path if name is None else self.path.with_name(name)
        assert path in (self._files[1:] if self._partials else self._files[:1])
        if not os.path.isdir(path.parent):
            path.parent.mkdir(parents=True, exist_ok=True)
        with self._changing:
            self._partials[path] = partial.Partial(path)
            return self._partials[path].file

    def open_folder(self, description: str) -> PartialFolder:
        """Return the folder that becomes the output, with what a killed run of the same work had finished.

        `description` tells this output apart from others of the same input and settings.
        """
        from resizecli.formats.fingerprint import fingerprint

        self.open()  # this file stays empty, and is only the lock
        self._folder = PartialFolder(self.path, fingerprint(self._rule, description))
        return self._folder

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        try:
            if kind is None:
                self._commit()
            elif self._folder:
                self._folder.leave(error)
        finally:
            with self._changing:
                for path, written in self._partials.items():
                    if path not in self._named:
                        with suppress(OSError):
                            written.remove()
                    written.close()
                self._partials.clear()
            with _naming:
                _unfinished.discard(self)

    def abandon(self) -> None:
        """Remove the unfinished files from any thread, and keep the writing thread from going on."""
        self._changing.acquire()
        for path, written in self._partials.items():
            with suppress(OSError):
                if path not in self._named:
                    written.remove()
                if isinstance(written, WindowsPartial):  # its lock is a file too
                    written.close()

    def _commit(self) -> None:
        try:
            self._inputs.check_unchanged()  # or the output could be a mixture, or replace a newer input
        except ResizeError as error:
            if self._folder:
                self._folder.leave(error)
            raise
        if self._folder:
            self._rule.check(self.path)  # hours may have passed
            self._folder.rename(self._rule.overwrite)
            return
        for path, written in self._partials.items():
            written.file.flush()
            if self._rule.overwrite and os.path.exists(path):
                written.copy_mode(stat.S_IMODE(path.stat().st_mode))
                os.fsync(written.file.fileno())  # a power cut must not lose both the old file and the new
            written.file.close()
        with self._changing:
            if len(self._partials) == 1:
                self._rename(self._files[0], self._rule.overwrite)
            else:
                self._rename_pair()

    def _rename_pair(self) -> None:
        """Set the old files aside, then name the data, then the header. No header is ever beside the wrong data."""
        header, data = self._partials
        for file in self._files:
            if file not in self._partials:
                partial.Partial.remove_leftover(file)
        old = [file for file in (header, data) if os.path.lexists(file)]
        self._rule.check(self.path)
        stamps = [stamp(file.lstat()) for file in (self._partials[data].path, *old)]
        journal_path(header).write_text(" ".join(stamps))
        with ExitStack() as undo:
            if not any(is_orphan(file, self.path) for file in old):
                undo.callback(journal_path(header).unlink)
            for file in old:
                file.replace(_set_aside_path(file))
                undo.callback(_set_aside_path(file).replace, file)
            self._rename(data, replace=False)
            undo.callback(data.unlink)
            self._rename(header, replace=False)
            undo.pop_all()
        _remove_journal(self._files)

    def _rename(self, path: Path, replace: bool) -> None:
        try:
            self._partials[path].rename(replace)
        except FileExistsError:
            raise OutputExistsError(path) from None
        self._named.add(path)
