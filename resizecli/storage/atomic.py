"""Writing beside the destination and renaming, so that a final name only ever holds one run's whole file."""

import os
import stat
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from itertools import chain, count, takewhile
from pathlib import Path
from typing import BinaryIO, Self

import numpy as np

from resizecli import __version__, forks
from resizecli.formats import companions, registry
from resizecli.formats.files import module_of
from resizecli.formats.interface import Folder, RegionMaker
from resizecli.frozen import cached_property
from resizecli.messages import ResizeError
from resizecli.model.raster import Companion
from resizecli.paths import AnyPath, is_bucket
from resizecli.storage import partial
from resizecli.storage.partial import AnyPartial, PartialFolder, partial_path
from resizecli.storage.write_rule import OutputExistsError, WriteRule, file_stamps, is_orphan, journal_path, stamp

_unfinished: "set[Output]" = set()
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
    with suppress(OSError, partial.OutputBusyError):
        for file in files:
            partial.Partial.remove_leftover(file)
        if os.path.lexists(journal_path(files[0])) and os.path.lexists(files[0]):
            _remove_journal(files)
        if registry.is_store_name(output.name):
            partial.remove_work(output)


def _set_aside_path(path: AnyPath) -> Path:
    return partial_path(path, ".old")


def _companion_path(header: Path, role: str, number: int) -> Path:
    """Return a temporary name for a companion. It follows from the header's, whose lock guards it."""
    return partial_path(header, f".{role}{number}")


def _remove_journal(files: list[Path]) -> None:
    """Remove what was kept in case the renaming of an output's files did not finish."""
    for role in ("new", "old"):
        numbered = (_companion_path(files[0], role, number) for number in count())
        for path in reversed(list(takewhile(os.path.lexists, numbered))):
            path.unlink()
    for path in (*map(_set_aside_path, files), journal_path(files[0])):
        with suppress(OSError):
            path.unlink()


class Output:
    """The `Destination` of one output on a disk. Its files get their names when the `with` block ends without error."""

    def __init__(
        self, path: AnyPath, rule: WriteRule, beside: Sequence[Companion] = (), region_maker: RegionMaker | None = None
    ) -> None:
        self._location, self.region_maker = str(path), region_maker
        self._companions, self._keeps_image = beside, False
        self._rule = rule
        self._partials: list[AnyPartial] = []  # the header's first
        self._folder: PartialFolder | None = None
        self._changing = threading.RLock()  # keeps Ctrl-C from missing a file, or parting a header and its data

    @cached_property
    def path(self) -> Path:
        return Path(self._location)

    @cached_property
    def _files(self) -> list[Path]:
        return companions.output_files(self.path)

    def __enter__(self) -> Self:
        self._rule.check(self._location)
        self._changes = self._rule.check_companions(self._location, self._companions)
        self._inputs = self._rule.watch_source()
        with _naming:
            _unfinished.add(self)
        return self

    def open(self, name: str | None = None) -> BinaryIO:
        """Start a file. The header is opened first and renamed last, so its lock keeps other runs from the output."""
        assert name is None or self.path.with_name(name) in (self._files[1:] if self._partials else self._files[:1])
        folder, separator, own_name = self._location.rpartition(os.sep)
        final = folder + separator + (name or own_name)
        with self._changing:
            try:
                self._partials.append(partial.Partial(final))
            except (FileNotFoundError, NotADirectoryError):
                Path(folder).mkdir(parents=True, exist_ok=True)
                self._partials.append(partial.Partial(final))
            return self._partials[-1].file

    def keep_image(self) -> None:
        if any(self._changes):
            self.open()  # this file stays empty, and is only the lock
        self._keeps_image = True

    def open_folder(self, description: str) -> Folder:
        self.open()  # Unless the store is to be zipped, this file stays empty, and is only the lock.
        self._folder = PartialFolder(self.path, fingerprint(self._rule, description))
        return Folder(self._folder.contents, self._folder.records, self._folder.is_resumed)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            if kind is None:
                self._commit()
            elif self._folder:
                self._folder.leave(error)
        finally:
            with self._changing:
                for written in self._partials:
                    written.remove()
                    written.close()
                self._partials.clear()
            with _naming:
                _unfinished.discard(self)

    def abandon(self) -> None:
        """Remove the unfinished files from any thread, and keep the writing thread from going on."""
        self._changing.acquire()
        for written in self._partials:
            written.remove()
            if isinstance(written, partial.WindowsPartial):  # its lock is a file too
                written.close()

    def _commit(self) -> None:
        try:
            self._inputs.check_unchanged()  # or the output could be a mixture, or replace a newer input
        except ResizeError as error:
            if self._folder:
                self._folder.leave(error)
            raise
        if self._companions or self._changes.old:  # another output may have made a companion that they share
            self._changes = self._rule.check_companions(self.path, self._companions)
        if self._folder and not registry.is_store_name(self.path.name):
            module_of(registry.stores()).pack(self._folder.contents, self._partials[0].file)
            partial.remove_work(self.path)
        elif folder := self._folder:
            self._rule.check(self.path)  # hours may have passed
            self._rename_together([], lambda: folder.rename(self._rule.overwrite))
            return
        if self._keeps_image:
            self._rename_together([], lambda: None)
            return
        for written in self._partials:
            written.file.flush()
            if self._rule.overwrite and os.path.exists(written.final):
                written.copy_mode(stat.S_IMODE(os.stat(written.final).st_mode))
                os.fsync(written.file.fileno())  # a power cut must not lose both the old file and the new
            written.file.close()
        header, *data = self._partials
        if not (data or any(self._changes)):
            with self._changing:
                self._rename(header, self._rule.overwrite)
            return
        for file in self._files:
            if all(str(file) != written.final for written in self._partials):
                partial.Partial.remove_leftover(file)
        self._rule.check(self.path)
        self._rename_together(self._partials, lambda: self._rename(header, replace=False))

    def _rename_together(self, files: Sequence[AnyPartial], name_header: Callable[[], None]) -> None:
        """Set the old files aside, name the data and the companions, and then the header, which `files` starts with.

        So no header is ever beside the wrong data or companions, and an error puts everything back.
        """
        if not (files or any(self._changes)):
            name_header()
            return
        header = self._files[0]
        old = {Path(each.final): _set_aside_path(each.final) for each in files if os.path.lexists(each.final)}
        old |= {file: _companion_path(header, "old", number) for number, file in enumerate(self._changes.old)}
        # They are named from the last, so that those which a kill leaves are always the first few.
        new = {file: _companion_path(header, "new", number) for number, file in enumerate(self._changes.new)}
        with self._changing, ExitStack() as undo:
            if not any(is_orphan(file, self.path) for file in old):
                undo.callback(journal_path(header).unlink, missing_ok=True)
            for file, temporary in new.items():
                undo.callback(temporary.unlink, missing_ok=True)
                _write_companion(temporary, self._changes.new[file], replaced=file if file in old else None)
            unnamed = (*(Path(data.path) for data in files[1:]), *new.values())
            journal_path(header).write_text(" ".join(stamp(file.lstat()) for file in (*unnamed, *old)))
            for file, aside in old.items():
                file.replace(aside)
                undo.callback(aside.replace, file)
            for data in files[1:]:
                self._rename(data, replace=False)
                undo.callback(os.unlink, data.final)
            for file, temporary in reversed(new.items()):
                temporary.replace(file)
                undo.callback(file.unlink)
            name_header()
            undo.pop_all()
        with suppress(OSError):  # the output is done, and a later run tidies up
            _remove_journal(self._files)

    def _rename(self, written: AnyPartial, replace: bool) -> None:
        try:
            written.rename(replace)
        except FileExistsError:
            raise OutputExistsError(Path(written.final)) from None


class ScratchFile:
    """The `Destination` of one file in a scratch folder, which no one else writes to or reads before it is done."""

    region_maker: RegionMaker | None = None

    def __init__(self, path: AnyPath, rule: WriteRule) -> None:
        self._location, self._inputs = path, rule.watch_source()

    @property
    def path(self) -> Path:
        return Path(self._location)

    def __enter__(self) -> Self:
        self._file = open(self._location, "x+b")
        return self

    def open(self, name: str | None = None) -> BinaryIO:
        return self._file

    def keep_image(self) -> None:
        raise AssertionError("nothing in an archive is resized in place")

    def open_folder(self, description: str) -> Folder:
        raise AssertionError("a store is no single file")

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._file.close()
        if kind is None:
            self._inputs.check_unchanged()


class ImageOfStore:
    """The `Destination` of one image in a store of several. That is still hidden, so this needs no lock or renaming."""

    def __init__(self, path: AnyPath, rule: WriteRule, store: Folder, region_maker: RegionMaker | None) -> None:
        self.path, self._rule, self._store, self.region_maker = Path(path), rule, store, region_maker
        self._part = rule.input.part if rule.input else ""
        self._records = store.records / f"{_hashed(self._part) % (1 << 64):x}"

    def __enter__(self) -> Self:
        self._inputs = self._rule.watch_source()
        return self

    def open(self, name: str | None = None) -> BinaryIO:
        raise AssertionError("a store is a folder")

    def keep_image(self) -> None:
        raise AssertionError("a store of several images is not resized in place")

    def open_folder(self, description: str) -> Folder:
        is_resumed, contents = self._records.is_dir(), self._store.contents
        self._records.mkdir(parents=True, exist_ok=True)
        own = contents / self._part if isinstance(contents, Path) else f"{contents}/{self._part}"
        return Folder(own, self._records, is_resumed)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        import shutil

        if kind is None:
            self._inputs.check_unchanged()
            shutil.rmtree(self._records)


def _write_companion(path: Path, companion: Companion, replaced: Path | None) -> None:
    assert companion.data is not None
    path.unlink(missing_ok=True)
    with path.open("xb") as file:
        file.write(companion.data)
        if replaced:
            with suppress(OSError):  # some disks keep no modes
                path.chmod(stat.S_IMODE(replaced.stat().st_mode))
            file.flush()
            os.fsync(file.fileno())  # a power cut must not lose both the old file and the new


def fingerprint(rule: WriteRule, description: str) -> str | None:
    """Return a short name for the work that `rule` guards, or None if its input or its settings are unknown."""
    if rule.input is None or rule.settings is None or (rule.input.is_url and not rule.input.address):
        return None
    url = rule.input.location if rule.input.is_url else ""  # A path may be spelt in many ways.
    with np.printoptions(floatmode="unique"):
        total = _hashed(f"{__version__} {rule.settings!r} {rule.input._replace(location=url, name='')} {description}")
    for number, path in enumerate(filter(None, (rule.source, *rule.other_inputs))):
        # A sum does not depend on the order of a listing, which for a large store is too long to sort.
        lines = chain([os.path.realpath(path)], file_stamps(path))
        total += sum(_hashed(f"{number} {line}") for line in lines)
    if is_bucket(url):
        from resizecli import buckets

        total += sum(_hashed(f"{found.url} {found.tag}") for found in buckets.under(url))
    return f"{total % (1 << 96):024x}"


def _hashed(text: str) -> int:
    import hashlib

    return int.from_bytes(hashlib.sha256(text.encode(errors="backslashreplace")).digest())
