"""Storing the regions of a new array. TensorStore encodes each chunk, and we put the chunks of a shard together.

Left to write a shard itself, TensorStore needs all of its samples at once, and rewrites it for each further region.
"""

import math
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from resizecli import buckets
from resizecli.arrays import Array, Region, count_of, cut, extent_of, index_of, rounded_out
from resizecli.formats.zarr import chunks
from resizecli.formats.zarr.location import Json
from resizecli.formats.zarr.nodes import StoredArray, sharding_of
from resizecli.messages import ResumableError


@contextmanager
def writing(
    array: StoredArray, fields: Json, threads: int, on_disk: Callable[[Region], object]
) -> Iterator[Callable[[Region, Array], None]]:
    """Give a function that starts to write a region of whole chunks, which is stored while the next is made.

    `fields` is the array's metadata. `on_disk` hears of each region or shard once its files are safe.
    Chunks that hold only the fill value are left out.
    """
    pending: list[Future[list[Region]]] = []

    def finish() -> None:
        for region in pending.pop().result() if pending else ():
            on_disk(region)

    def write(region: Region, samples: Array) -> None:
        finish()
        pending.append(pool.submit(store.write, region, samples))

    with tempfile.TemporaryDirectory(prefix="resizecli-") as scratch, ThreadPoolExecutor(1) as pool:
        store = _Store(array, fields, threads, Path(scratch))
        try:
            yield write
        except BaseException:
            with suppress(ResumableError, OSError):  # no file may appear after the caller has tidied up
                finish()
            raise
        finish()


class _Store:
    def __init__(self, array: StoredArray, fields: Json, threads: int, scratch: Path) -> None:
        self._array, self._scratch, self._sharding = array, scratch, sharding_of(fields)
        self._shards: dict[Region, _Shard] = {}  # those that are begun
        self._is_direct = not (self._sharding or array.location.is_remote)
        with _failing_to_write():
            if self._is_direct:
                self._encoder = _on_disk(array, threads)
            else:
                self._encoder = chunks.in_memory(array, chunks.without_shards(fields), threads)

    def write(self, region: Region, samples: Array) -> list[Region]:
        """Store a region, and return those whose files are now finished."""
        with _failing_to_write():
            self._encoder[index_of(region)].write(samples, can_reference_source_data_indefinitely=True).result()
        if self._sharding:
            return [shard for chunk in cut(region, self._array.chunk) for shard in self._add(chunk, self._sharding)]
        if not self._is_direct:
            buckets.each(self._upload, cut(region, self._array.chunk))
        return [region]

    def _take(self, chunk: Region) -> bytes:
        """Take an encoded chunk out of memory."""
        key, held = self._array._replace(file_extent=self._array.chunk).file_of(chunk), self._encoder.kvstore
        data: bytes = held.read(key).result().value
        del held[key]
        return data

    def _upload(self, chunk: Region) -> None:
        if data := self._take(chunk):
            self._array.location.write(self._array.file_of(chunk), data)

    def _add(self, chunk: Region, sharding: Json) -> Iterator[Region]:
        """Put a chunk in its shard. If that is then whole, write it and yield its region."""
        array = self._array
        region, name = rounded_out(chunk, array.file_extent, array.shape), array.file_of(chunk)
        if region not in self._shards:
            self._shards[region] = _Shard(array, region, self._scratch / name.replace("/", "."))
        self._shards[region].add(chunk, self._take(chunk))
        if not self._shards[region].lacking:
            if file := self._shards.pop(region).finished(*chunks.index_in_memory(array, sharding)):
                array.location.write(name, file)
                file.unlink()
            yield region


class _Shard:
    """The chunks of a shard, which wait in a file as they come."""

    def __init__(self, array: StoredArray, region: Region, path: Path) -> None:
        self._array, self._path = array, path
        self._index = np.full((*array.chunks_in_a_file, 2), chunks.ABSENT, np.uint64)  # offsets and lengths
        self.lacking = count_of(extent_of(region), array.chunk)

    def add(self, chunk: Region, data: bytes) -> None:
        self.lacking -= 1
        if data:
            sides = zip(chunk, self._array.chunk, self._array.file_extent, strict=True)
            with self._path.open("ab") as file:
                self._index[tuple(span.start % side // step for span, step, side in sides)] = file.tell(), len(data)
                file.write(data)

    def finished(self, encoder: Any, key: str) -> Path | None:
        """Return the shard's file, unless it has no chunk. They are in C order, whichever way the work was cut."""
        if not self._path.exists():
            return None
        rows, path = self._index.reshape(math.prod(self._array.chunks_in_a_file), 2), self._path.with_name("finished")
        with self._path.open("rb") as waiting, path.open("wb") as file:
            for row in (row for row in rows if row[0] != chunks.ABSENT):
                waiting.seek(int(row[0]))
                row[0] = file.tell()
                file.write(waiting.read(int(row[1])))
            encoder.write(self._index).result()
            file.write(encoder.kvstore[key])
        self._path.unlink()
        return path


def _on_disk(array: StoredArray, threads: int) -> Any:
    import tensorstore

    folder = Path(array.location.root).resolve() / array.location.key
    spec = {"driver": array.driver, "kvstore": {"driver": "file", "path": f"{folder}/"}}
    limits = {"data_copy_concurrency": threads, "file_io_concurrency": chunks.requests_at_once(array, threads)}
    context = tensorstore.Context({name: {"limit": limit} for name, limit in limits.items()})
    return tensorstore.open(spec, context=context).result()


@contextmanager
def _failing_to_write() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        cause = f"cannot write a chunk ({chunks.cause_of(error)})"
        raise ResumableError(f"{cause}; check the disk, then run again") from error
