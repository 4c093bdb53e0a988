"""Reading an array's chunks. We fetch a chunk's bytes and check them, and TensorStore decodes them.

Left to read a store itself, TensorStore takes any file that it cannot find for the fill value, reads a file of any
size, and gives Blosc whatever room a chunk claims. Its other codecs stop at the chunk's true size.
"""

import json
import math
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing, contextmanager
from functools import lru_cache, partial
from typing import Any

from resizecli.arrays import Array, Region, cut, index_of, overlap, rounded_out
from resizecli.formats.zarr import codecs
from resizecli.formats.zarr.location import Files, Json, store_changed
from resizecli.formats.zarr.nodes import Node, StoredArray, parsing, regular_grid, sharding_of, stored_array
from resizecli.messages import Note, ResizeError, one_line
from resizecli.sources.planner import Cost, Demand, moving_axis
from resizecli.sources.source import Reader, Resources
from resizecli.sources.stored import ChunkCache, Chunked, Filler

_REQUESTS_PER_THREAD = 2
_FEWEST_REMOTE_REQUESTS, _MOST_REMOTE_REQUESTS = 8, 32  # several at once hide the network's delay
_DECODING_WORK = 2
_FILE_WORK = 64 << 10
_NONE_SERVED = Note("absent-data", "the server gives none of the chunks that were read, so they are the fill value")
_SPARE_BYTES = 64 << 10  # for a codec's headers
_WIDEST_SAMPLE = 16  # in bytes
_BLOSC_SIZE = slice(4, 8)  # where its header gives the decoded size
_ENTRY_BYTES = 16  # of a shard's index: a chunk's offset and length
_CHECKSUM_BYTES = 4
_COPIES_OF_A_CHUNK = 2  # compressed and decoded
_COPIES_OF_AN_INDEX = 3
ABSENT = (1 << 64) - 1
_CACHED_INDEX_BYTES, _MOST_CACHED_INDEXES = 4 << 20, 1024


class ZarrSamples(Chunked):
    """An array's samples. A chunk that the store lacks is the fill value.

    TensorStore can give part of a chunk. So whole chunks are kept only along the axis that regions move on, and the
    cache is no wider than a region.
    """

    def __init__(self, array: StoredArray) -> None:
        super().__init__(array.shape, array.dtype, array.chunk, partial(_reading, array))
        self._array = array

    def _direct_cost(self, demand: Demand) -> Cost:
        extent, moving = demand.extent, moving_axis(self.shape, demand.extent)
        touched: list[float] = list(map(_chunks_touched, extent, self._chunk, self._array.grid))
        busy = min(requests_at_once(self._array, demand.threads), math.prod(touched))
        length = min(touched[moving] * self._chunk[moving], self.shape[moving])
        held = self.bytes_in(extent) * length / extent[moving] * (1 if extent == self.shape else 1.5)
        if extent != self.shape:  # the cache saves decoding a chunk twice along this axis
            touched[moving] = extent[moving] / min(self._chunk[moving], self.shape[moving])
        work = demand.regions * math.prod(touched) * (_DECODING_WORK * self.bytes_in(self._chunk) + _FILE_WORK)
        return Cost(int(held + busy * _chunk_memory(self._array)), work)

    @contextmanager
    def _open_directly(self, demand: Demand, resources: Resources) -> Iterator[Reader]:
        moving = moving_axis(self.shape, demand.extent)
        unit = tuple(length if axis == moving else 1 for axis, length in enumerate(self._chunk))
        with self._opener(resources) as fill:
            yield ChunkCache(fill, unit, self.shape, self.dtype).read


def _chunks_touched(part: int, chunk: int, count: int) -> int:
    """Return how many of `count` chunks a span touches. One of whole chunks has no margin, and is likely aligned."""
    straddling = -(-(part - 1) // chunk) + 1
    return min(part // chunk if part % chunk == 0 else straddling, count)


def requests_at_once(array: StoredArray, threads: int) -> int:
    requests = _REQUESTS_PER_THREAD * threads
    return min(max(requests, _FEWEST_REMOTE_REQUESTS), _MOST_REMOTE_REQUESTS) if array.location.is_remote else requests


def notes_on_chunks(array: StoredArray) -> tuple[Note, ...]:
    """Note that an array has no chunk. A server cannot be asked, so there only reading tells."""
    with closing(array.location.files()) as files:
        if array.location.is_served or any(map(array.file_pattern.fullmatch, files.names(array.location.key))):
            return ()
    return (Note("absent-data", "the store holds no chunk of this image, so every sample is its fill value"),)


@contextmanager
def _reading(array: StoredArray, resources: Resources) -> Iterator[Filler]:
    requests = requests_at_once(array, resources.threads)
    were_found: set[bool] = set()
    absent: set[Region] = set()  # until one is found
    # These threads wait for the disk, the network or TensorStore, so they are not those of the shared pool.
    # The files are closed first, which ends any pause that a server has asked for.
    with ThreadPoolExecutor(requests) as pool, closing(array.location.files()) as files:
        reader = _ChunkReader(array, files, resources.threads)

        def fill(region: Region, into: Array) -> None:
            # Asking chunk by chunk bounds the memory, and tells which chunk is damaged.
            wanted = list(cut(rounded_out(region, array.chunk, array.shape), array.chunk))
            chunks = deque(wanted)
            work = partial(_copy_all, reader.copier(region, into), chunks)
            try:
                futures = [pool.submit(work) for _ in range(min(requests, len(chunks)))]
                found = {answer for future in as_completed(futures) for answer in future.result()}
            finally:
                chunks.clear()
            if False in found:  # a store that is gone lacks every chunk
                reader.check_unchanged()
            were_found.update(found)
            if were_found == {False} and files.forbids_absent_files:
                absent.update(wanted)
                if len(absent) == math.prod(array.grid):
                    raise ResizeError("the server answers 403 Forbidden for every chunk; check any login")

        yield fill
    if array.location.is_served and were_found == {False}:
        resources.note(_NONE_SERVED)


def _copy_all(copy: Callable[[Region], bool], chunks: deque[Region]) -> set[bool]:
    """Copy chunks until other threads have taken the rest, and return whether they were found."""
    found: set[bool] = set()
    while True:
        try:
            chunk = chunks.popleft()
        except IndexError:
            return found
        found.add(copy(chunk))


class _ChunkReader:
    """Reads the chunks of an array, from any thread."""

    def __init__(self, array: StoredArray, files: Files, threads: int) -> None:
        self._array, self._files = array, files
        self._fields = fields = _current_fields(array)
        self._separators = array.separators
        with parsing():
            sharding = sharding_of(fields)
            self._shards = _Shards(array, files, sharding) if sharding else None
            fields = without_shards(fields)
            self._is_blosc = any(codec.name == "blosc" for codec in codecs.chain_of(fields, array.version))
            fields, self._codecs = codecs.split_chain(fields, array.version)
            widest = max([array.dtype.itemsize, *(codec.stored_type.itemsize for codec in self._codecs)])
        self._room = math.prod(array.chunk) * min(widest, _WIDEST_SAMPLE) + _SPARE_BYTES
        self._most = self._room + self._room // 16  # compressing noise makes it larger
        self._unsharded = array._replace(file_extent=array.chunk)
        self._store = in_memory(array, fields, threads)

    def check_unchanged(self) -> None:
        if _current_fields(self._array) != self._fields:
            raise store_changed()

    def copier(self, region: Region, into: Array) -> Callable[[Region], bool]:
        """Return a function that puts a chunk's part of `region` in `into`, and tells whether the store has it."""
        import tensorstore

        target, held = tensorstore.array(into, copy=False, write=True), self._store.kvstore

        def copy(chunk: Region) -> bool:
            key, part = self._unsharded.file_of(chunk), overlap(chunk, region)
            if is_found := (data := self._fetch(chunk)) is not None:
                held[key] = data
            del data
            try:
                target[index_of(part, region)].write(self._store[index_of(part)]).result()
            except ValueError as error:
                raise self._damaged(chunk) from error
            if is_found:
                del held[key]
            return is_found

        return copy

    def _fetch(self, chunk: Region) -> bytes | None:
        """Return a chunk as TensorStore is given it."""
        data = self._shards.read(chunk, self._most) if self._shards else self._read_file(chunk)
        if data and self._codecs:
            try:
                return codecs.decode(self._codecs, data, self._room)
            except codecs.ERRORS as error:
                raise self._damaged(chunk) from error
        if data and self._is_blosc and int.from_bytes(data[_BLOSC_SIZE], "little") > self._room:
            raise self._damaged(chunk)
        return data

    def _read_file(self, chunk: Region) -> bytes | None:
        for separator in self._separators:
            if (data := self._files.read(_key(self._array, chunk, separator), self._most)) is not None:
                self._separators = (separator,)  # the other chunks are named in the same way
                return data
        return None

    def _damaged(self, chunk: Region) -> ResizeError:
        return _damaged(self._array._replace(separators=self._separators), chunk)


class _Shards:
    """Finds chunks in shards. A shard's index is itself a chunk, of an array with a row for each of the others."""

    def __init__(self, array: StoredArray, files: Files, sharding: Json) -> None:
        self._array, self._files = array, files
        names = [codec.name for codec in codecs.parse_list(sharding["index_codecs"])]
        if not set(names) <= codecs.OF_FIXED_SIZE:
            raise ValueError("the index of a shard cannot be compressed")
        self._index_bytes = _ENTRY_BYTES * math.prod(array.chunks_in_a_file) + _CHECKSUM_BYTES * names.count("crc32c")
        self._index_start = 0 if sharding.get("index_location") == "start" else -self._index_bytes
        self._store, self._store_key = index_in_memory(array, sharding)
        self._decoding = threading.Lock()
        count = min(max(1, _CACHED_INDEX_BYTES // self._index_bytes), _MOST_CACHED_INDEXES)
        self._index = lru_cache(count)(self._read_index)

    def read(self, chunk: Region, most: int) -> bytes | None:
        sides = list(zip(chunk, self._array.chunk, self._array.file_extent, strict=True))
        index = self._index(rounded_out(chunk, self._array.file_extent, self._array.shape))
        if index is None:
            return None
        start, length = index[tuple(span.start % side // step for span, step, side in sides)].tolist()
        if start == length == ABSENT:
            return None
        data = self._files.read(_key(self._array, chunk), length, start) if 0 < length <= most else b""
        if data is None:
            raise store_changed()
        if not data or len(data) != length:
            raise _damaged(self._array, chunk)
        return data

    def _read_index(self, shard: Region) -> Array | None:
        if (data := self._files.read(_key(self._array, shard), self._index_bytes, self._index_start)) is None:
            return None
        with self._decoding:
            self._store.kvstore[self._store_key] = data
            try:
                index: Array = self._store.read().result()
            except ValueError as error:
                raise _damaged(self._array, shard) from error
        return index


def without_shards(fields: Json) -> Json:
    """Return an array's metadata as it would be if each chunk were a file."""
    if not (sharding := sharding_of(fields)):
        return fields
    return fields | {"chunk_grid": regular_grid(sharding["chunk_shape"]), "codecs": sharding["codecs"]}


def index_in_memory(array: StoredArray, sharding: Json) -> tuple[Any, str]:
    """Return a TensorStore array that holds the index of one shard, and the key of its only chunk."""
    shape = (*array.chunks_in_a_file, 2)
    index = {"shape": shape, "chunk_grid": regular_grid(shape), "data_type": "uint64", "fill_value": 0}
    index |= {"chunk_key_encoding": {"name": "v2"}, "codecs": sharding["index_codecs"]}
    return in_memory(array, {"zarr_format": 3, "node_type": "array", **index}, threads=1), ".".join("0" * len(shape))


def _chunk_memory(array: StoredArray) -> int:
    """Return what reading one chunk takes, with the index of its shard."""
    for_a_sample = _COPIES_OF_A_CHUNK * array.dtype.itemsize + array.working_bytes
    index = _COPIES_OF_AN_INDEX * _ENTRY_BYTES * math.prod(array.chunks_in_a_file)
    return for_a_sample * math.prod(array.chunk) + index


def cause_of(error: ValueError) -> str:
    """Return the end of TensorStore's message, which has the cause. Paths come before it, and source lines after."""
    return one_line(ValueError(": ".join(str(error).partition(" [")[0].split(": ")[-3:])))


def _current_fields(array: StoredArray) -> Json:
    """Read an array's metadata again, without its attributes and names, and check that it is still that array."""
    fields = array.location.read_json(array.metadata_name)
    if fields is None and array.location.is_served:
        raise array.location.damaged(f"its {array.location.key}{array.metadata_name} is gone since it was opened")
    with parsing():
        if fields is None or stored_array(Node(array.location, array.version, {}, fields)) != array:
            raise store_changed()
    return {name: value for name, value in fields.items() if name not in ("attributes", "dimension_names")}


def in_memory(array: StoredArray, fields: Json, threads: int) -> Any:
    """Return a TensorStore array with this metadata, and with no chunks yet."""
    import tensorstore

    context = tensorstore.Context({"data_copy_concurrency": {"limit": threads}})  # it caches nothing
    tensorstore.KvStore.open("memory://", context=context).result()[array.metadata_name] = json.dumps(fields)
    try:
        return tensorstore.open({"driver": array.driver, "kvstore": "memory://"}, context=context).result()
    except ValueError as error:
        cause = cause_of(error)
        raise ResizeError(f"TensorStore cannot open the array ({cause}); save it with Blosc, zstd or gzip") from error


def _key(array: StoredArray, chunk: Region, separator: str | None = None) -> str:
    return array.location.key + array.file_of(chunk, separator)


def _damaged(array: StoredArray, chunk: Region) -> ResizeError:
    kind = "chunk" if array.chunk == array.file_extent else "shard"
    return array.location.damaged(f"its {kind} {_key(array, chunk)} is damaged")
