"""Stores of every kind, from folders and from a server on loopback, whole and damaged."""

import http.server
import json
import shutil
import subprocess
import sys
import threading
from contextlib import suppress
from functools import partial

import numpy as np
import pytest

import resizecli
from resizecli import ResizeError
from tests.formats.damage import spoilt
from tests.formats.zarr_stores.stores import add_image, add_labels, blocks, levels, ome_zarr, resized, set_ome, zarr
from tests.support import noise

VOLUME = noise((9, 14, 19), "uint16")


@pytest.mark.parametrize(
    "options",
    [
        {"zarr_format": 2},
        {"zarr_format": 2, "order": "F", "dtype": ">u2", "chunk_key_encoding": {"name": "v2", "separator": "/"}},
        {"shards": (8, 8, 16)},
        {"compressors": None, "chunk_key_encoding": {"name": "default", "separator": "."}},
    ],
)
def test_plain_arrays_with_missing_chunks(tmp_path, options):
    array = zarr.create_array(
        tmp_path / "a.zarr", shape=VOLUME.shape, chunks=(4, 4, 8), fill_value=7, **{"dtype": "u2"} | options
    )
    array[:4] = VOLUME[:4]
    image = resizecli.open(tmp_path / "a.zarr")
    assert (image.axes, [note.code for note in image.notes]) == ("ZYX", ["unnamed-axes"])
    np.testing.assert_array_equal(image, np.concatenate([VOLUME[:4], np.full((5, 14, 19), 7)]))


def test_axes_spacing_and_position(tmp_path):
    path = ome_zarr(tmp_path / "a.zarr", VOLUME[None], "czyx", (1, 2, 0.5, 0.25), (0, 30, 20, 10))
    group = zarr.open_group(path)
    ome = group.attrs["ome"]
    ome["multiscales"][0]["coordinateTransformations"] = [{"type": "scale", "scale": [1, 2, 2, 2]}]
    group.attrs["ome"] = ome
    image = resizecli.open(path)
    assert image.axes == "CZYX"
    np.testing.assert_allclose(image.spacing, [0.0005, 0.001, 0.004])
    np.testing.assert_allclose(image.affine[:3, 3], [-0.02, -0.04, 0.06])  # LPS


@pytest.mark.parametrize("name", ["a.nii.gz", "a.nrrd", "a.mha", "a.ome.tif", "a.npy"])
def test_to_other_formats(tmp_path, name):
    path = ome_zarr(tmp_path / "a.zarr", VOLUME, scale=(2, 1, 1))
    add_labels(path, "cells", blocks(VOLUME.shape), scale=(2, 1, 1))
    assert "metadata-dropped" in resized(path, tmp_path / name, scale=0.5)
    result = np.asarray(resizecli.open(tmp_path / name))
    expected = resizecli.imresize3(VOLUME, 0.5)
    np.testing.assert_array_equal(result if name.endswith(("tif", "npy")) else result.T, expected)


def test_draft_starts_from_a_stored_level(tmp_path):
    ramp = np.add.outer(np.arange(64.0), np.arange(64.0) * 3)
    resized(ramp, tmp_path / "a.zarr", {"pyramid": True, "chunks": 16})
    shutil.rmtree(tmp_path / "a.zarr/0/c")
    small = np.asarray(resizecli.open(tmp_path / "a.zarr").resize(scale="1/4", draft=True))
    np.testing.assert_allclose(small[3:-3, 3:-3], resizecli.imresize(ramp, 1 / 4)[3:-3, 3:-3])


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"plate": {"wells": [{"path": "B/3"}]}}, "a plate.*B/3/0"),
        ({"well": {"images": [{"path": "0"}]}}, "a well"),
        ({"bioformats2raw.layout": 3}, "several images"),
        ({}, "no image.*such as 0, 1"),
        ({"version": "0.6", "multiscales": []}, "OME-Zarr 0.6"),
        ({"multiscales": [{"datasets": [{"path": "../b.zarr"}]}]}, "no path inside"),
        ({"multiscales": [{"datasets": [{"path": "gone"}]}]}, "gone, which is missing"),
    ],
)
def test_groups_that_are_no_image(tmp_path, attributes, message):
    group = zarr.open_group(tmp_path / "a.zarr", mode="w")
    for name in "01":
        group.create_group(name)
    set_ome(group, attributes)
    with pytest.raises(ResizeError, match=message):
        resizecli.open(tmp_path / "a.zarr")


def test_the_only_image_of_a_converted_file(tmp_path):
    group = zarr.open_group(tmp_path / "a.zarr", mode="w", zarr_format=2)
    set_ome(group, {"bioformats2raw.layout": 3})
    add_image(group.create_group("0"), VOLUME)
    np.testing.assert_array_equal(resizecli.open(tmp_path / "a.zarr"), VOLUME)


@pytest.fixture
def server(tmp_path):
    """The address of a server of `tmp_path`, with ranges, and the list of what it was asked for."""
    asked = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            path = tmp_path / self.path.partition("?")[0].lstrip("/")
            data = path.read_bytes() if path.is_file() else b""
            status, headers = 200 if path.is_file() else 404, {}
            if "moved" in self.path:
                status, headers = 302, {"Location": "/elsewhere"}
            elif data == b"forbidden":
                status = 403
            elif data and "whole" not in self.path and (span := self.headers["Range"]):
                first, last = span.removeprefix("bytes=").split("-")
                start, stop = (int(first), int(last or len(data)) + 1) if first else (len(data) - int(last), len(data))
                headers = {"Content-Range": f"bytes {start}-{min(stop, len(data)) - 1}/{len(data)}"}
                status, data = 206, data[start:stop]
            self.send_response(status)
            for name, value in (headers | {"Content-Length": len(data)}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(data)

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler, bind_and_activate=False) as served:
        served.request_queue_size = 64
        served.server_bind()
        served.server_activate()
        threading.Thread(target=partial(served.serve_forever, 0.01), daemon=True).start()
        yield f"http://127.0.0.1:{served.server_port}", asked
        served.shutdown()


def test_urls(tmp_path, server):
    address, asked = server
    path = ome_zarr(tmp_path / "a.zarr", VOLUME, version=2)
    add_labels(path, "cells", blocks(VOLUME.shape))
    resized(f"{address}/a.zarr/?token=1", tmp_path / "out.zarr", scale=0.5)
    np.testing.assert_array_equal(levels(tmp_path / "out.zarr")[0], resizecli.imresize3(VOLUME, 0.5))
    assert levels(tmp_path / "out.zarr/labels/cells")[0].any()
    assert all(name.startswith("/a.zarr/") and name.endswith("?token=1") for name in asked)

    zarr.create_array(tmp_path / "sharded", data=VOLUME, chunks=(8, 8, 8), shards=(8, 16, 16))
    np.testing.assert_array_equal(resizecli.open(f"{address}/sharded"), VOLUME)
    with pytest.raises(ResizeError, match="range requests"):
        np.asarray(resizecli.open(f"{address}/sharded?whole"))

    (path / "s0/0.1.2").write_bytes(b"forbidden")
    for name, message in (("a.zarr", "cannot fetch s0/0.1.2"), ("no.zarr", "no Zarr store"), ("moved.zarr", "302")):
        with pytest.raises(ResizeError, match=message):
            np.asarray(resizecli.open(f"{address}/{name}"))
    assert "/elsewhere" not in asked


def test_every_damaged_chunk_of_ours_is_named(tmp_path):
    resized(ome_zarr(tmp_path / "in.zarr", VOLUME), tmp_path / "a.zarr", {"chunks": 8})
    chunk = tmp_path / "a.zarr/0/c/0/1/2"
    whole = chunk.read_bytes()
    for data in (*list(spoilt(whole))[:30], whole[:-5], b""):
        chunk.write_bytes(data)
        with pytest.raises(ResizeError, match="its chunk 0/c/0/1/2 is damaged"):
            np.asarray(resizecli.open(tmp_path / "a.zarr"))


@pytest.mark.parametrize(
    ("options", "file", "kind"), [({"zarr_format": 2}, "0.1.1", "chunk"), ({"shards": (8, 8, 16)}, "c/0/1/0", "shard")]
)
def test_a_short_chunk_leaves_no_output(tmp_path, options, file, kind):
    zarr.create_array(tmp_path / "a.zarr", data=VOLUME, chunks=(8, 8, 8), **options)
    (tmp_path / "a.zarr" / file).write_bytes((tmp_path / "a.zarr" / file).read_bytes()[:-9])
    with pytest.raises(ResizeError, match=f"its {kind} {file} is damaged"):
        resized(tmp_path / "a.zarr", tmp_path / "out/b.zarr", scale=(2, 2, 2))
    assert list(tmp_path.glob("out/*")) == []


@pytest.mark.parametrize(
    ("version", "name"), [(3, "zarr.json"), (3, "s0/zarr.json"), (2, ".zattrs"), (2, "s0/.zarray")]
)
def test_damaged_metadata_gives_a_result_or_a_refusal(tmp_path, version, name):
    path = ome_zarr(tmp_path / "a.zarr", VOLUME[:2, :3, :4], translation=(1, 2, 3), version=version)
    whole = json.dumps(json.loads((path / name).read_text()), separators=(",", ":")).encode()
    others = [json.dumps(value).encode() for value in changed(json.loads(whole))]
    cases, read = [*list(spoilt(whole))[:25], *others[version % 2 :: 2]], 0
    for data in cases:
        (path / name).write_bytes(data)
        with suppress(ResizeError):
            read += np.asarray(resizecli.open(path)).size > 0
    assert 0 < read < len(cases)


def changed(value):
    """Copies of a JSON value, each with one part of another type."""
    yield from (None, -1, "a", [], {})
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        for part in changed(value[key]):
            copy = value.copy()
            copy[key] = part
            yield copy


def test_a_dry_run_of_ten_terabytes_reads_only_json(tmp_path):
    zarr.create_array(tmp_path / "a.zarr", shape=(5000, 32000, 32000), chunks=(128, 128, 128), dtype="u2")
    arguments = [
        "resize",
        "a.zarr",
        "-o",
        "b.zarr",
        "--scale",
        "0.7x0.7x0.7",
        "--pyramid",
        "--dry-run",
        "--max-memory",
        "500MB",
    ]
    command = [sys.executable, "-X", "importtime", "-m", "resizecli", *arguments]
    messages = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stderr
    assert "to 22400x22400x3500" in messages
    assert "tensorstore" not in messages
    assert [path.name for path in tmp_path.iterdir()] == ["a.zarr"]
