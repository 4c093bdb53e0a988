"""Small stores that are written as the specification says, with no library."""

import json
from pathlib import Path

import numpy as np

from tests.support import noise

PLANE = noise((16, 24), "uint8")
SIDE = 8


def write_json(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value))


def array(path, samples=PLANE, encode=bytes, **fields):
    """An array of Zarr 2, whose chunks are called 0/0, 0/1 and so on."""
    usual = {"zarr_format": 2, "shape": samples.shape, "chunks": [SIDE, SIDE], "dtype": "|u1", "order": "C"}
    usual |= {"compressor": None, "filters": None, "fill_value": 0, "dimension_separator": "/"}
    write_json(Path(path, ".zarray"), usual | fields)
    for y, x in np.ndindex(*(length // SIDE for length in samples.shape)):
        Path(path, str(y)).mkdir(exist_ok=True)
        Path(path, f"{y}/{x}").write_bytes(encode(samples[y * SIDE :, x * SIDE :][:SIDE, :SIDE].tobytes()))
    return Path(path)


def group(path, **attributes):
    write_json(Path(path, ".zgroup"), {"zarr_format": 2})
    write_json(Path(path, ".zattrs"), attributes)
    return Path(path)


def image(path, samples=PLANE, **attributes):
    """An OME-Zarr 0.4 image, whose one level is called s0."""
    array(Path(path, "s0"), samples)
    level = {"path": "s0", "coordinateTransformations": [{"type": "scale", "scale": [1, 1]}]}
    axes = [{"name": name, "type": "space"} for name in "yx"]
    return group(path, multiscales=[{"version": "0.4", "axes": axes, "datasets": [level]}], **attributes)


def sharded(path, chunks, codecs=(), index=None, index_location="end"):
    """An array of Zarr 3 with one shard, of a row of chunks. A chunk that is None is left out."""
    plain = {"name": "bytes", "configuration": {"endian": "little"}}
    shape = [SIDE, SIDE * len(chunks)]
    sharding = {"chunk_shape": [SIDE, SIDE], "codecs": [plain, *codecs], "index_codecs": [plain]}
    fields = {"zarr_format": 3, "node_type": "array", "shape": shape, "data_type": "uint8", "fill_value": 7}
    fields["chunk_grid"] = {"name": "regular", "configuration": {"chunk_shape": shape}}
    fields["chunk_key_encoding"] = {"name": "v2"}
    fields["codecs"] = [{"name": "sharding_indexed", "configuration": sharding | {"index_location": index_location}}]
    write_json(Path(path, "zarr.json"), fields)
    data, rows, start = b"", [], 16 * len(chunks) if index_location == "start" else 0
    for chunk in chunks:
        rows.append((2**64 - 1,) * 2 if chunk is None else (start + len(data), len(chunk)))
        data += chunk or b""
    table = np.array(index or rows, "<u8").tobytes()
    Path(path, "0.0").write_bytes(table + data if start else data + table)
    return Path(path)
