"""Writing a store to a bucket, which has no renaming and no locks.

A new store is written where it will lie, and its root's metadata comes last. One that replaces another is built in a
hidden folder inside that, and copied once it is whole. While either is unfinished, a mark says whose work it is.
"""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, Self

from resizecli import buckets
from resizecli.formats import registry
from resizecli.formats.interface import Folder, RegionMaker
from resizecli.messages import ResizeError, ResumableError
from resizecli.model.raster import Companion
from resizecli.storage.atomic import fingerprint
from resizecli.storage.partial import OutputBusyError, Scratch
from resizecli.storage.remote import store_time
from resizecli.storage.write_rule import OutputExistsError, WriteRule

_MARK, _WORK = ".resizecli-mark.part", ".resizecli-store.part"
_LONGEST_MARK = 200
_CHUNK = re.compile(r"(^|/)(c[./])?\d+([./]\d+)*$")
_METADATA = re.compile(r"(^|/)(zarr\.json|\.z[a-z]+)$")


def check(url: str, rule: WriteRule) -> None:
    """Raise a ResizeError unless a store may be written at a URL."""
    with Scratch() as scratch:
        _checked(url, rule, scratch)


def _checked(url: str, rule: WriteRule, scratch: Scratch) -> Path:
    """Apply the write rule to a folder that has the old store's files but for its chunks, and return that folder."""
    outline = scratch.stand_in(url)
    if store_time(url) is None:
        if not buckets.head(f"{url}/{_MARK}") and next(_objects(url), None):
            raise ResizeError(f"{url} is a prefix that is no Zarr store; move it, or choose another output")
        return outline
    if not rule.overwrite:
        raise OutputExistsError(url)

    def copy(found: buckets.Object) -> None:
        (path := outline / found.url.removeprefix(url)[1:]).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(buckets.part_of(found, 0, found.size) if _METADATA.search(found.url) else b"")

    buckets.each(copy, (found for found in _objects(url) if found.size and not _CHUNK.search(found.url)))
    with scratch.showing():
        rule.check(outline)
    return outline


def _objects(url: str) -> Iterator[buckets.Object]:
    """Yield the objects under a URL, except an unfinished run's and the empty one that may mark the folder."""
    return (each for each in buckets.under(url) if each.url != url and not each.url.startswith(f"{url}/.resizecli-"))


def remove_leftovers(url: str) -> None:
    """Remove the mark and any copy that a killed run left in a finished store."""
    if buckets.head(mark := f"{url}/{_MARK}"):
        buckets.delete(found.url for found in buckets.under(f"{url}/{_WORK}"))
        buckets.delete([mark])


class BucketStore:
    """The `Destination` of a store in a bucket."""

    def __init__(
        self, url: str, rule: WriteRule, beside: Sequence[Companion] = (), region_maker: RegionMaker | None = None
    ) -> None:
        self._url, self._rule, self._companions, self.region_maker = url, rule, beside, region_maker
        self._scratch, self._mark = Scratch(), b""
        self._folder: Folder | None = None

    def __enter__(self) -> Self:
        with self._scratch:
            self.path = _checked(self._url, self._rule, self._scratch)
            self._cleanup = self._scratch.pop_all()
        self._is_replacing = self.path.exists()
        return self

    def open(self, name: str | None = None) -> BinaryIO:
        raise AssertionError("a file is made on this machine, and then uploaded")

    def keep_image(self) -> None:
        raise AssertionError("nothing in a bucket is resized in place")

    def open_folder(self, description: str) -> Folder:
        contents = f"{self._url}/{_WORK}" if self._is_replacing else self._url
        self._key = fingerprint(self._rule, f"{contents} {description}")
        key, _, run = self._read_mark().decode(errors="replace").partition(" ")
        if not (is_resumed := key == self._key and run.isalnum()):
            self._empty(contents)
            run = os.urandom(12).hex()
        self._mark = f"{self._key} {run}".encode()
        buckets.put(f"{self._url}/{_MARK}", self._mark)
        # The notes on finished chunks stay on this machine. Without them, those chunks are only written again.
        (records := Path(tempfile.gettempdir(), f"resizecli-{run}")).mkdir(0o700, exist_ok=True)
        self._folder = Folder(contents, records, is_resumed)
        if not self._is_replacing:
            self._put_companions()
        return self._folder

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with self._cleanup, self._scratch.showing():
            if folder := self._folder:
                is_input_at_fault = isinstance(error, ResizeError) and not isinstance(error, ResumableError)
                if kind is None:
                    self._commit(str(folder.contents))
                elif is_input_at_fault or not self._key:
                    with suppress(ResizeError):  # The next run tidies up.
                        self._empty(str(folder.contents))
                        buckets.delete([f"{self._url}/{_MARK}"])
                else:
                    return
                shutil.rmtree(folder.records, ignore_errors=True)
            if isinstance(error, ResizeError):
                raise error

    def _read_mark(self) -> bytes:
        return (buckets.read(f"{self._url}/{_MARK}", _LONGEST_MARK) or (b"",))[0]

    def _empty(self, prefix: str) -> None:
        buckets.delete(found.url for found in buckets.under(prefix) if not found.url.endswith(_MARK))

    def _put_companions(self) -> None:
        for companion in self._companions:
            url = f"{self._url.rpartition('/')[0]}/{companion.name}"
            try:
                buckets.put(url, companion.data or b"", replace=self._rule.overwrite)
            except buckets.TakenError:
                raise OutputExistsError(url) from None

    def _commit(self, contents: str) -> None:
        roots = [f"{self._url}/{marker}" for marker in registry.stores().folder_markers]
        if self._read_mark() != self._mark:  # Another run has written here too, so this store may be a mixture.
            buckets.delete(() if self._is_replacing else roots)
            raise OutputBusyError(self._url)
        if self._is_replacing:
            buckets.delete(roots)
            buckets.delete(found.url for found in _objects(self._url))
            self._put_companions()
            for are_roots in (False, True):
                for page in buckets.pages(contents):
                    moves = ((found.url, self._url + found.url.removeprefix(contents)) for found in page)
                    buckets.each(
                        lambda move: buckets.copy(*move), (move for move in moves if (move[1] in roots) == are_roots)
                    )
        remove_leftovers(self._url)
