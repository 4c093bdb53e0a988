"""Reading and writing an array's chunks, through TensorStore."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from resizecli.arrays import Array, Region, Shape, cut, index_of
from resizecli.errors import ResizeError, one_line
from resizecli.formats.partial_folder import ResumableError
from resizecli.formats.zarr.nodes import StoredArray
from resizecli.sources.cache import ChunkCache, Filler, overlap, rounded_out
from resizecli.sources.planner import Cost, Demand
from resizecli.sources.source import Reader, Resources
from resizecli.sources.stored import Chunked

_COPIES_OF_A_CHUNK = 2  # compressed and decoded
_REQUESTS_PER_THREAD = 2
_REMOTE_REQUESTS = 8  # at least, to hide the network's delay
_DECODING_WORK = 2
_FILE_WORK = 64 << 10


class ZarrSamples(Chunked):
    """An array's samples. A missing chunk is the fill value.

    TensorStore can give part of a chunk. So whole chunks are kept only along the axis that regions move on, and the
    cache is no wider than a region.
    """

    def __init__(self, array: StoredArray) -> None:
        super().__init__(array.shape, array.dtype, array.chunk, lambda given: _reading(array, given.threads))
        self._array = array

    def _moving_axis(self, extent: Shape) -> int:
        return max((axis for axis, length in enumerate(self.shape) if extent[axis] < length), default=0)

    def _direct_cost(self, demand: Demand) -> Cost:
        extent, moving = demand.extent, self._moving_axis(demand.extent)
        touched: list[float] = list(map(_chunks_touched, extent, self._chunk, self.shape))
        busy = min(_requests(self._array, demand.threads), math.prod(touched))
        length = min(touched[moving] * self._chunk[moving], self.shape[moving])
        held = self.bytes_in(extent) * length / extent[moving] * (1 if extent == self.shape else 1.5)
        if extent != self.shape:  # the cache saves decoding a chunk twice along this axis
            touched[moving] = extent[moving] / min(self._chunk[moving], self.shape[moving])
        chunk_bytes = self.bytes_in(self._chunk)
        work = demand.regions * math.prod(touched) * (_DECODING_WORK * chunk_bytes + _FILE_WORK)
        return Cost(int(held + busy * _COPIES_OF_A_CHUNK * chunk_bytes), work)

    @contextmanager
    def _open_directly(self, demand: Demand, resources: Resources) -> Iterator[Reader]:
        moving = self._moving_axis(demand.extent)
        unit = tuple(length if axis == moving else 1 for axis, length in enumerate(self._chunk))
        with self._opener(resources) as fill:
            yield ChunkCache(fill, unit, self.shape, self.dtype).read


def _chunks_touched(part: int, chunk: int, length: int) -> int:
    """Return how many chunks a span touches. One of whole chunks has no filter's margin, and so is likely aligned."""
    straddling = -(-(part - 1) // chunk) + 1
    return min(part // chunk if part % chunk == 0 else straddling, -(-length // chunk))


def _requests(array: StoredArray, threads: int) -> int:
    return max(_REQUESTS_PER_THREAD * threads, _REMOTE_REQUESTS if array.location.is_remote else 0)


def _open(array: StoredArray, threads: int) -> Any:
    import tensorstore

    limit = {"limit": _requests(array, threads)}
    context = {  # without a cache pool, nothing is cached
        "data_copy_concurrency": {"limit": threads},
        "http_request_concurrency" if array.location.is_remote else "file_io_concurrency": limit,
    }
    spec = {"driver": "zarr3" if array.version == 3 else "zarr", "kvstore": array.location.kvstore()}
    try:
        store = tensorstore.open(spec, context=tensorstore.Context(context)).result()
    except ValueError as error:
        array.location.read("zarr.json" if array.version == 3 else ".zarray")  # raises if it is out of reach
        cause = _cause(error)
        raise ResizeError(f"TensorStore cannot open the array ({cause}); save it with Blosc, zstd or gzip") from error
    if (store.shape, store.dtype.numpy_dtype) != (array.shape, array.dtype):
        raise ResizeError("the store changed while it was being read; run again")
    return store


def _cause(error: ValueError) -> str:
    """Return the end of TensorStore's message, which has the cause. Paths come before it, and source lines after."""
    return one_line(ValueError(": ".join(str(error).partition(" [")[0].split(": ")[-3:])))


@contextmanager
def _reading(array: StoredArray, threads: int) -> Iterator[Filler]:
    import tensorstore

    store = _open(array, threads)

    def fill(region: Region, into: Array) -> None:
        # Asking chunk by chunk bounds the memory, and tells which chunk is damaged.
        target = tensorstore.array(into, copy=False, write=True)
        pending: deque[tuple[Region, Any]] = deque()
        for chunk in cut(rounded_out(region, array.chunk, array.shape), array.chunk):
            if len(pending) == _requests(array, threads):
                _await_chunk(array, *pending.popleft())
            part = overlap(chunk, region)
            copying = target[index_of(part, region)].translate_to[0].write(store[index_of(part)].translate_to[0])
            pending.append((chunk, copying.commit))
        for chunk, future in pending:
            _await_chunk(array, chunk, future)

    yield fill


def _await_chunk(array: StoredArray, chunk: Region, future: Any) -> None:
    try:
        future.result()
    except ValueError as error:
        name = array.file_of(chunk)
        array.location.read(name)  # raises if the fault is the disk's or the network's
        kind = "chunk" if array.chunk == array.file_extent else "shard"
        if kind == "shard" and array.location.is_remote:
            cause = f"its shard {array.location.key}{name} is damaged, or the server does not answer range requests"
            raise ResumableError(f"{cause}; download the store, or use another server") from error
        raise ResizeError(f"its {kind} {array.location.key}{name} is damaged; get a fresh copy") from error


@contextmanager
def writing(
    array: StoredArray, threads: int, on_disk: Callable[[Region], object]
) -> Iterator[Callable[[Region, Array], None]]:
    """Give a function that starts to write a region of whole chunks, which is encoded while the next is made.

    `on_disk` hears of each region once its files have been synced. Chunks that hold only the fill value get no file.
    """
    store = _open(array, threads)
    pending: deque[tuple[Region, Any]] = deque()

    def finish() -> None:
        while pending:
            region, future = pending.popleft()
            try:
                future.result()
            except ValueError as error:
                cause = _cause(error)
                raise ResumableError(f"cannot write a chunk ({cause}); check the disk, then run again") from error
            on_disk(region)

    def write(region: Region, samples: Array) -> None:
        finish()
        copying = store[index_of(region)].write(samples, can_reference_source_data_indefinitely=True)
        pending.append((region, copying.commit))
        copying.commit.force()

    try:
        yield write
    except BaseException:
        with suppress(ResumableError):  # no file may appear after the caller has tidied up
            finish()
        raise
    finish()
