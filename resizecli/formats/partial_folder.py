"""The hidden folder that a store is built in. It outlives a killed run, so that the same command can continue."""

import os
from contextlib import suppress
from pathlib import Path

from resizecli.errors import ResizeError
from resizecli.formats.partial import partial_path

_UNWANTED = "unwanted"


class ResumableError(ResizeError):
    """A failure of the disk, the network or the cluster. What was finished before it is worth keeping."""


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
    import shutil

    folder = work_folder(final)
    if folder.is_symlink():
        folder.unlink()
    elif folder.is_dir():
        # Renaming comes first, so that a kill cannot leave records of chunks that are gone.
        for entry in list(folder.iterdir()):
            if not entry.name.startswith(_UNWANTED):
                entry.rename(folder / f"{_UNWANTED}-{os.urandom(4).hex()}")
        shutil.rmtree(folder)
