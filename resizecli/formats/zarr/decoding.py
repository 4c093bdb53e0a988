"""Decoding one chunk at a time. We fetch its bytes and check them, and TensorStore decodes them from memory.

Left to read a store itself, TensorStore takes any file that it cannot find for the fill value, reads a file of any
size, and gives Blosc whatever room a chunk claims. Its other codecs stop at the chunk's true size.
"""

import json
import math
import threading
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from resizecli.arrays import Array, Region, index_of
from resizecli.errors import ResizeError, one_line
from resizecli.formats.zarr.location import Files, Json, changed
from resizecli.formats.zarr.nodes import (
    CODECS_OF_FIXED_SIZE,
    Node,
    StoredArray,
    codec_names,
    parsing,
    sharding_of,
    stored_array,
)
from resizecli.sources.cache import overlap, rounded_out

_SPARE_BYTES = 64 << 10  # for a codec's headers
_BLOSC_SIZE = slice(4, 8)  # where its header gives the decoded size
_ENTRY_BYTES = 16  # of a shard's index: a chunk's offset and length
_CHECKSUM_BYTES = 4
_COPIES_OF_AN_INDEX = 3
_ABSENT = (1 << 64) - 1
_CACHED_INDEX_BYTES, _MOST_CACHED_INDEXES = 4 << 20, 1024


class ChunkReader:
    """Reads the chunks of an array, from any thread."""

    def __init__(self, array: StoredArray, files: Files, threads: int) -> None:
        self._array, self._files = array, files
        self._fields = fields = _current_fields(array)
        self._nbytes = math.prod(array.chunk) * array.dtype.itemsize
        self._most = self._nbytes + self._nbytes // 16 + _SPARE_BYTES  # compressing noise makes it larger
        with parsing():
            sharding = sharding_of(fields)
            self._shards = _Shards(array, files, sharding) if sharding else None
            if sharding:
                fields = fields | {"chunk_grid": _grid(array.chunk), "codecs": sharding["codecs"]}
            names = codec_names(fields["codecs"]) if array.version == 3 else [(fields["compressor"] or {}).get("id")]
        self._is_blosc = "blosc" in names
        self._unsharded = array._replace(file_extent=array.chunk)
        self._store = _in_memory(array, fields, threads)

    def check_unchanged(self) -> None:
        if json.dumps(_current_fields(self._array)) != json.dumps(self._fields):  # as text, since NaN equals nothing
            raise changed()

    def copier(self, region: Region, into: Array) -> Callable[[Region], bool]:
        """Return a function that puts a chunk's part of `region` in `into`, and tells whether the store has it."""
        import tensorstore

        target, held = tensorstore.array(into, copy=False, write=True), self._store.kvstore

        def copy(chunk: Region) -> bool:
            key, part = self._unsharded.file_of(chunk), overlap(chunk, region)
            if is_found := (data := self._fetch(chunk, key)) is not None:
                held[key] = data
            del data
            try:
                target[index_of(part, region)].write(self._store[index_of(part)]).result()
            except ValueError as error:
                raise _damaged(self._array, chunk) from error
            if is_found:
                del held[key]
            return is_found

        return copy

    def _fetch(self, chunk: Region, name: str) -> bytes | None:
        if self._shards:
            data = self._shards.read(chunk, self._most)
        else:
            data = self._files.read(self._array.location.key + name, self._most)
        if data and self._is_blosc and int.from_bytes(data[_BLOSC_SIZE], "little") > self._nbytes + _SPARE_BYTES:
            raise _damaged(self._array, chunk)
        return data


class _Shards:
    """Finds chunks in shards. A shard's index is itself a chunk, of an array with a row for each of the others."""

    def __init__(self, array: StoredArray, files: Files, sharding: Json) -> None:
        self._array, self._files = array, files
        names = codec_names(sharding["index_codecs"])
        if not set(names) <= CODECS_OF_FIXED_SIZE:
            raise ValueError("the index of a shard cannot be compressed")
        self._index_bytes = _ENTRY_BYTES * math.prod(array.chunks_in_a_file) + _CHECKSUM_BYTES * names.count("crc32c")
        self._index_start = 0 if sharding.get("index_location") == "start" else -self._index_bytes
        shape = (*array.chunks_in_a_file, 2)
        index = {"shape": shape, "chunk_grid": _grid(shape), "data_type": "uint64", "fill_value": 0}
        index |= {"chunk_key_encoding": {"name": "v2"}, "codecs": sharding["index_codecs"]}
        self._store = _in_memory(array, {"zarr_format": 3, "node_type": "array", **index}, threads=1)
        self._store_key, self._decoding = ".".join("0" * len(shape)), threading.Lock()
        count = min(max(1, _CACHED_INDEX_BYTES // self._index_bytes), _MOST_CACHED_INDEXES)
        self._index = lru_cache(count)(self._read_index)

    def read(self, chunk: Region, most: int) -> bytes | None:
        sides = list(zip(chunk, self._array.chunk, self._array.file_extent, strict=True))
        index = self._index(rounded_out(chunk, self._array.file_extent, self._array.shape))
        if index is None:
            return None
        start, length = index[tuple(span.start % side // step for span, step, side in sides)].tolist()
        if start == length == _ABSENT:
            return None
        data = self._files.read(_key(self._array, chunk), length, start) if 0 < length <= most else b""
        if data is None:
            raise changed()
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


def index_memory(array: StoredArray) -> int:
    """Return what reading the index of one shard takes."""
    return _COPIES_OF_AN_INDEX * _ENTRY_BYTES * math.prod(array.chunks_in_a_file)


def driver_of(array: StoredArray) -> str:
    return "zarr3" if array.version == 3 else "zarr"


def cause_of(error: ValueError) -> str:
    """Return the end of TensorStore's message, which has the cause. Paths come before it, and source lines after."""
    return one_line(ValueError(": ".join(str(error).partition(" [")[0].split(": ")[-3:])))


def _current_fields(array: StoredArray) -> Json:
    """Read an array's metadata again, without its attributes, and check that it is still that array."""
    fields = array.location.read_json(array.metadata_name)
    if fields is None and array.location.is_remote:
        raise array.location.damaged(f"its {array.location.key}{array.metadata_name} is gone since it was opened")
    with parsing():
        if fields is None or stored_array(Node(array.location, array.version, {}, fields)) != array:
            raise changed()
    return {name: value for name, value in fields.items() if name != "attributes"}


def _in_memory(array: StoredArray, fields: Json, threads: int) -> Any:
    """Return a TensorStore array with this metadata, and with no chunks yet."""
    import tensorstore

    context = tensorstore.Context({"data_copy_concurrency": {"limit": threads}})  # it caches nothing
    tensorstore.KvStore.open("memory://", context=context).result()[array.metadata_name] = json.dumps(fields)
    try:
        return tensorstore.open({"driver": driver_of(array), "kvstore": "memory://"}, context=context).result()
    except ValueError as error:
        cause = cause_of(error)
        raise ResizeError(f"TensorStore cannot open the array ({cause}); save it with Blosc, zstd or gzip") from error


def _grid(chunk: tuple[int, ...]) -> Json:
    return {"name": "regular", "configuration": {"chunk_shape": chunk}}


def _key(array: StoredArray, chunk: Region) -> str:
    return array.location.key + array.file_of(chunk)


def _damaged(array: StoredArray, chunk: Region) -> ResizeError:
    kind = "chunk" if array.chunk == array.file_extent else "shard"
    return array.location.damaged(f"its {kind} {_key(array, chunk)} is damaged")
