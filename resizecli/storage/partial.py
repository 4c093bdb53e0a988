"""Temporary files and folders: the one that an output is written to, and a run's scratch folder.

The first belongs to one run at a time. Its name follows from the output's, so a later run finds a killed run's file
without listing the folder. A lock, which the system drops when a process dies, tells such a leftover from a live one.
"""

import os
import re
import shutil
import sys
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from io import BufferedRandom
from itertools import count
from pathlib import Path

from resizecli.frozen import cached_property
from resizecli.messages import ResizeError, ResumableError
from resizecli.paths import AnyPath

if sys.platform != "win32":
    import fcntl

_REMOVAL_TRIES = 40
_REMOVAL_PAUSE_SECONDS = 0.05
_UNWANTED = "unwanted"
_STAND_IN = re.compile(r"copy\d+")  # A folder named by a number alone would let the name above it call a file a mask.


def partial_name(path: AnyPath, role: str = "") -> str:
    """Return the temporary name for `path`. It is short, so that it fits wherever the final name does."""
    folder, separator, name = str(path).rpartition(os.sep)
    key = os.fsencode(name)
    return f"{folder}{separator}.resizecli-{zlib.crc32(key):08x}{zlib.crc32(key[::-1]):08x}{role}.part"


def partial_path(path: AnyPath, role: str = "") -> Path:
    return Path(partial_name(path, role))


def _try(call: Callable[..., object], *arguments: object) -> None:
    """Make a system call whose failure does no harm."""
    try:
        call(*arguments)
    except OSError:
        return


class OutputBusyError(ResizeError):
    def __init__(self, path: AnyPath) -> None:
        super().__init__(f"another run is writing {path}; let it finish, or choose another output")


class PosixPartial:
    """Locks the file itself, which can be renamed and removed while it is open."""

    def __init__(self, final: str) -> None:
        self.final, self.path, self._is_renamed = final, partial_name(final), False
        while True:
            try:
                self.file: BufferedRandom = open(self.path, "x+b")  # noqa: SIM115
            except FileExistsError:
                self.remove_leftover(final)
                continue
            self._lock = os.dup(self.file.fileno())  # outlives the file's closing, which may report an error
            _try(fcntl.flock, self._lock, fcntl.LOCK_EX)  # some network disks have no locks
            if _is_named(self._lock, self.path):
                return
            self.close()  # before it was locked, another run took it for a leftover

    @staticmethod
    def remove_leftover(final: AnyPath) -> None:
        """Remove what a killed run left. Raise OutputBusyError if its run is alive."""
        path = partial_name(final)
        try:
            # NFS locks only files that are open for writing.
            lock = os.open(path, os.O_NOFOLLOW | os.O_NONBLOCK | (os.O_RDWR if os.access(path, os.W_OK) else 0))
        except FileNotFoundError:
            return
        try:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise OutputBusyError(final) from None
            except OSError:
                pass  # on a disk without locks the later run wins, and `rename` tells the earlier one
            if _is_named(lock, path):
                os.unlink(path)
        finally:
            os.close(lock)

    def copy_mode(self, mode: int) -> None:
        _try(os.fchmod, self._lock, mode)  # some disks keep no modes

    def rename(self, replace: bool) -> None:
        """Give the closed file its final name. Without `replace`, raise FileExistsError if that is taken."""
        if not _is_named(self._lock, self.path):
            raise OutputBusyError(self.final)
        if not replace:
            try:
                os.link(self.path, self.final)  # unlike renaming, this never replaces a file
            except OSError:
                if os.path.lexists(self.final):  # and otherwise the disk has no hard links
                    raise FileExistsError from None
            else:
                _try(os.unlink, self.path)  # the output is done, and a later run tidies up
                self._is_renamed = True
                return
        os.replace(self.path, self.final)
        self._is_renamed = True

    def remove(self) -> None:
        """Remove the file, unless it has its final name."""
        if not self._is_renamed:
            with suppress(OSError):
                if _is_named(self._lock, self.path):
                    os.unlink(self.path)

    def close(self) -> None:
        _try(self.file.close)
        _try(os.close, self._lock)


def _is_named(descriptor: int, path: str) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), os.lstat(path))
    except FileNotFoundError:
        return False


class WindowsPartial:
    """Keeps a second file open as the lock, since Windows neither renames nor removes a file that is open."""

    def __init__(self, final: str) -> None:
        self.final, self.path, self._is_renamed = final, partial_path(final), False
        self._lock = self._take_lock(final)
        try:
            self.path.unlink(missing_ok=True)
            self.file: BufferedRandom = self.path.open("x+b")
        except OSError:
            self._drop_lock()
            raise

    @staticmethod
    def _take_lock(final: str) -> BufferedRandom:
        path = partial_path(final, ".lock")
        with suppress(FileNotFoundError, PermissionError):
            path.unlink()
        try:
            return path.open("x+b")
        except FileExistsError:
            raise OutputBusyError(final) from None

    def _drop_lock(self) -> None:
        self._lock.close()
        _try(os.unlink, self._lock.name)  # the next run may hold it already

    @classmethod
    def remove_leftover(cls, final: AnyPath) -> None:
        """Remove what a killed run left. Raise OutputBusyError if its run is alive."""
        if os.path.lexists(partial_path(final, ".lock")) or os.path.lexists(partial_path(final)):
            partial = cls(str(final))
            partial.remove()
            partial.close()

    def copy_mode(self, mode: int) -> None:
        """Do nothing. The only mode is read-only, and such a file cannot be replaced."""

    def rename(self, replace: bool) -> None:
        """Give the closed file its final name. Without `replace`, raise FileExistsError if that is taken."""
        (os.replace if replace else os.rename)(self.path, self.final)
        self._is_renamed = True

    def remove(self) -> None:
        if self._is_renamed:
            return
        _try(self.file.raw.close)  # beneath the buffer, whose lock a writing thread may hold
        # A codec may hold a handle of its own until its current write ends.
        for _ in range(_REMOVAL_TRIES):
            with suppress(OSError):
                self.path.unlink(missing_ok=True)
                return
            time.sleep(_REMOVAL_PAUSE_SECONDS)

    def close(self) -> None:
        _try(self.file.close)
        self._drop_lock()


AnyPartial = PosixPartial | WindowsPartial
Partial: type[AnyPartial] = WindowsPartial if os.name == "nt" else PosixPartial


def work_folder(final: Path) -> Path:
    return partial_path(final, ".store")


class PartialFolder:
    """A store that is being written. Its user must hold the output's lock.

    `key` stands for the input and the settings. It is a part of the path, so that the tasks of an earlier run, which
    may still be running on a cluster, cannot write into a different store.
    """

    def __init__(self, final: Path, key: str | None) -> None:
        self._final, self._can_resume = final, key is not None
        self.records = work_folder(final) / (key or "unkeyed")  # for the writer's notes on what is finished
        self.contents = self.records / "store"
        self.is_resumed = self._can_resume and self.contents.is_dir()
        if not self.is_resumed:
            remove_work(final)
            self.contents.mkdir(parents=True)

    def rename(self, replace: bool) -> None:
        """Give the store its final name. An old store is set aside first, since no folder can replace another."""
        old = self.records / "replaced"
        if replace and os.path.lexists(self._final):
            self._final.rename(old)
        try:
            self.contents.rename(self._final)
        except OSError:
            if os.path.lexists(old):
                old.rename(self._final)
            raise
        with suppress(OSError):  # the output is done, and a later run tidies up
            remove_work(self._final)

    def leave(self, error: BaseException | None) -> None:
        """Remove the unfinished store, unless the same command could continue it."""
        is_input_at_fault = isinstance(error, ResizeError) and not isinstance(error, ResumableError)
        if is_input_at_fault or not self._can_resume:
            with suppress(OSError):
                remove_work(self._final)


def remove_work(final: Path) -> None:
    """Remove any unfinished store of an output."""
    folder = work_folder(final)
    if folder.is_symlink():
        folder.unlink()
    elif folder.is_dir():
        # Renaming comes first, so that a kill cannot leave records of chunks that are gone.
        for entry in list(folder.iterdir()):
            if not entry.name.startswith(_UNWANTED):
                entry.rename(folder / f"{_UNWANTED}-{os.urandom(4).hex()}")
        shutil.rmtree(folder)


class Scratch(ExitStack):
    """A folder in which files stand for those of pipes, archives and buckets, since codecs need files on a disk.

    It is made when it is first needed, in `parent` or else in TMPDIR, and is removed at the end.
    """

    def __init__(self, parent: Path | None = None) -> None:
        super().__init__()
        self._parent, self._numbers = parent, count()
        self._stand_ins: dict[str, tuple[str, str]] = {}  # each path and what it stands for, by its own folder's name

    @cached_property
    def folder(self) -> Path:
        import tempfile

        folder = Path(tempfile.mkdtemp(prefix="resizecli-", dir=self._parent)).absolute()
        self.callback(self.remove)
        return folder

    def remove(self) -> None:
        # After Ctrl-C, another thread may still be adding files.
        for _ in range(_REMOVAL_TRIES):
            if "folder" in vars(self) and self.folder.exists():
                shutil.rmtree(self.folder, ignore_errors=True)

    def stand_in(self, name: str, path: str | None = None) -> Path:
        """Return a new path, in a folder that exists, for what the user knows as `name`.

        It ends as that name does, or else as `path`, since folders' names tell masks and are matched by patterns.
        """
        own = self.folder / f"copy{next(self._numbers)}"
        own.mkdir()
        parts = (re.sub('[:*?"<>|]', "_", part) for part in re.split(r"[/\\]", path or name))
        local = own.joinpath(*[part for part in parts if part.strip(".")] or ["_"])
        local.parent.mkdir(parents=True, exist_ok=True)
        self._stand_ins[own.name] = str(local), name
        return local

    def drop(self, stand_in: Path) -> None:
        own = stand_in.relative_to(self.folder).parts[0]
        shutil.rmtree(self.folder / own, ignore_errors=True)
        del self._stand_ins[own]

    def shown(self, text: str) -> str:
        """Return a path or a message with the names that the user knows."""
        for own in _STAND_IN.findall(text) if self._stand_ins else ():
            if names := self._stand_ins.get(own):
                text = text.replace(*names)
        return text

    @contextmanager
    def showing(self) -> Iterator[None]:
        """Give any error the names that the user knows."""
        try:
            yield
        except ResizeError as error:
            error.args = tuple(self.shown(part) if isinstance(part, str) else part for part in error.args)
            raise
