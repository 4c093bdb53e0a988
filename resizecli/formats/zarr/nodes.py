"""The metadata of groups and arrays, in versions 2 and 3 of Zarr."""

import json
import math
import operator
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from resizecli.arrays import DType, Region, Shape
from resizecli.formats.zarr import codecs
from resizecli.formats.zarr.location import Json, Location
from resizecli.messages import ResizeError, one_line

_MOST_SAMPLES = 1 << 62
_MOST_CHUNK_BYTES = 16_000_000_000
MOST_CHUNKS_IN_A_SHARD = 1 << 22
_PLAIN, _CHECKSUM = {"name": "bytes", "configuration": {"endian": "little"}}, {"name": "crc32c"}
_TYPES = {
    *("bool", "float16", "float32", "float64", "complex64", "complex128"),
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
}


class Node(NamedTuple):
    """A group or an array."""

    location: Location
    version: int
    attributes: Json
    array: Json | None  # an array's own metadata

    def child(self, path: str) -> "Node | None":
        return read_node(self.location.child(path), (self.version,))

    def required_child(self, path: str) -> "Node":
        if node := self.child(path):
            return node
        raise ResizeError(f"its metadata names {self.location.key}{path}, which is missing; the store is incomplete")


@contextmanager
def parsing() -> Iterator[None]:
    """Refuse a store whose metadata lacks a field, or has one of the wrong type."""
    try:
        yield
    except ResizeError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError, SyntaxError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else one_line(error)
        raise ResizeError(f"its metadata is not valid ({cause}); the store is damaged") from error


def read_node(location: Location, versions: tuple[int, ...] = (3, 2)) -> Node | None:
    if 3 in versions and (found := location.read_json("zarr.json")) is not None:
        return Node(location, 3, found.get("attributes") or {}, found if found["node_type"] == "array" else None)
    if 2 in versions and (
        (array := location.read_json(".zarray")) is not None or location.read_json(".zgroup") is not None
    ):
        return Node(location, 2, location.read_json(".zattrs") or {}, array)
    return None


def group_files(version: int, attributes: Json) -> dict[str, Json]:
    """Return the contents of a group's files, by name. It can be opened only once the last is there."""
    if version == 2:
        return {".zattrs": attributes, ".zgroup": {"zarr_format": 2}}
    return {"zarr.json": {"zarr_format": 3, "node_type": "group", "attributes": attributes}}


class StoredArray(NamedTuple):
    location: Location
    version: int
    shape: Shape
    dtype: DType
    chunk: Shape  # what is decoded at once
    file_extent: Shape  # what one file holds: a chunk, or a shard of them
    prefix: tuple[str, ...] = ()  # the parts of a file's name that come before its indices
    separators: tuple[str, ...] = ("/",)  # either may join them, if the metadata does not say which
    working_bytes: int = 0  # for each sample of a chunk, to take off the codecs that TensorStore lacks

    @property
    def metadata_name(self) -> str:
        return "zarr.json" if self.version == 3 else ".zarray"

    @property
    def driver(self) -> str:
        """TensorStore's name for this version."""
        return "zarr3" if self.version == 3 else "zarr"

    @property
    def grid(self) -> Shape:
        """How many chunks lie along each axis."""
        return tuple(-(-length // side) for length, side in zip(self.shape, self.chunk, strict=True))

    @property
    def chunks_in_a_file(self) -> Shape:
        return tuple(extent // length for extent, length in zip(self.file_extent, self.chunk, strict=True))

    @property
    def file_pattern(self) -> re.Pattern[str]:
        """What the names of its chunks or shards match."""
        separator = f"[{re.escape(''.join(self.separators))}]"
        return re.compile(separator.join((*self.prefix, *["[0-9]+"] * len(self.shape))))

    def file_of(self, region: Region, separator: str | None = None) -> str:
        """Return the name of the file that holds a region's first sample."""
        indices = (str(span.start // length) for span, length in zip(region, self.file_extent, strict=True))
        return (separator or self.separators[0]).join((*self.prefix, *indices))


def stored_array(node: Node) -> StoredArray:
    fields, location = node.array, node.location
    if fields is None:
        raise ResizeError(f"{location.key} is a group where an array should be; the store is damaged")
    name = fields["dtype" if node.version == 2 else "data_type"]
    if isinstance(name, str) and node.version == 2:
        name = np.dtype(name).name
    if not isinstance(name, str) or name not in _TYPES:
        raise ResizeError(f"the array's type is {name}; save it as integers or floats of up to 64 bits")
    shape = _lengths(fields["shape"])
    if node.version == 2:
        chunk = extent = _lengths(fields["chunks"])
        # OME-Zarr has had nested chunks since 0.2, which is before Zarr had a field to say so.
        prefix, separator, sharding = list[str](), fields.get("dimension_separator"), None
    else:
        if (grid := fields["chunk_grid"])["name"] != "regular":
            raise ResizeError(f"its chunks are on a {grid['name']} grid, which is not read; give it regular chunks")
        chunk = extent = _lengths(grid["configuration"]["chunk_shape"])
        if sharding := sharding_of(fields):
            chunk = _lengths(sharding["chunk_shape"])
        encoding = fields["chunk_key_encoding"]
        prefix, separator = ([], ".") if encoding["name"] == "v2" else (["c"], "/")
        separator = encoding.get("configuration", {}).get("separator", separator)
    if not shape or not all(shape):
        raise ResizeError(f"there is nothing to resize in the shape {shape}")
    if not len(shape) == len(chunk) == len(extent) or 0 in chunk + extent or any(map(operator.mod, extent, chunk)):
        raise ResizeError(f"chunks of {chunk} do not suit the shape {shape}; the store is damaged")
    codecs.check(chain := codecs.chain_of(sharding or fields, node.version))
    naming = tuple(prefix), (separator,) if separator else (".", "/")
    working_bytes = codecs.working_bytes(chain, node.version, np.dtype(name).itemsize)
    array = StoredArray(location, node.version, shape, np.dtype(name), chunk, extent, *naming, working_bytes)
    if math.prod(chunk) * array.dtype.itemsize > _MOST_CHUNK_BYTES:
        raise ResizeError(f"its chunks of {chunk} hold over {_MOST_CHUNK_BYTES // 10**9} GB each; save smaller ones")
    if math.prod(array.chunks_in_a_file) > MOST_CHUNKS_IN_A_SHARD:
        raise ResizeError(f"its shards hold over {MOST_CHUNKS_IN_A_SHARD:,} chunks each; save smaller ones")
    return array


def sharding_of(fields: Json) -> Json | None:
    """Return the settings of an array's shards, if it has any."""
    chain = codecs.parse_list(fields.get("codecs", []))
    return chain[0].settings if [codec.name for codec in chain] == ["sharding_indexed"] else None


def _lengths(values: list[int]) -> Shape:
    lengths = tuple(map(operator.index, values))
    if not all(0 <= length < _MOST_SAMPLES for length in lengths):
        raise ResizeError(f"{lengths} are not the lengths of an array; the store is damaged")
    return lengths


def regular_grid(chunk: Shape) -> Json:
    return {"name": "regular", "configuration": {"chunk_shape": chunk}}


def _fill_value(dtype: DType, value: float) -> object:
    if dtype.kind in "biu":
        return dtype.type(value).item()
    number = float(value) if math.isfinite(value) else json.dumps(value)  # such as the text NaN
    return [number, 0.0] if dtype.kind == "c" else number


def array_files(array: StoredArray, axis_names: list[str], level: int, nodata: float | None) -> dict[str, Json]:
    """Return the contents of a new array's metadata files, by name. `level` is that of the compression."""
    fill = _fill_value(array.dtype, nodata or 0)
    blosc = {"cname": "zstd", "clevel": level, "blocksize": 0}
    if array.version == 2:
        fields = {
            "zarr_format": 2,
            "shape": array.shape,
            "chunks": array.chunk,
            "dtype": array.dtype.newbyteorder("<").str,
            "compressor": {"id": "blosc", "shuffle": 1, **blosc} if level else None,
            "fill_value": fill,
            "order": "C",
            "filters": None,
            "dimension_separator": "/",
        }
        return {".zarray": fields, ".zattrs": {"_ARRAY_DIMENSIONS": axis_names}}
    compressor = {"name": "blosc", "configuration": {"shuffle": "shuffle", "typesize": array.dtype.itemsize, **blosc}}
    chain: list[Json] = [_PLAIN, *([compressor] if level else []), _CHECKSUM]  # Blosc alone misses most changed bytes.
    if array.file_extent != array.chunk:
        sharding = {"chunk_shape": array.chunk, "codecs": chain, "index_codecs": [_PLAIN, _CHECKSUM]}
        chain = [{"name": "sharding_indexed", "configuration": sharding | {"index_location": "end"}}]
    fields = {
        "zarr_format": 3,
        "node_type": "array",
        "shape": array.shape,
        "data_type": array.dtype.name,
        "chunk_grid": regular_grid(array.file_extent),
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
        "fill_value": fill,
        "codecs": chain,
        "dimension_names": axis_names,
    }
    return {"zarr.json": fields}
