"""Whole commands on ten times as many of something, which should take ten times as long in level memory."""

import io
import tarfile
from collections.abc import Iterator
from pathlib import Path

import imagecodecs
import numpy as np
import tifffile

from benchmarks.commands import RESIZE, workspace
from benchmarks.dicom_series import write_series
from benchmarks.inputs import Array, ct, photo
from benchmarks.timing import OURS, Row, race


def _scan(depth: int) -> Array:
    return ct((128, 128, 50))[..., np.arange(depth) % 50]


def _tiff_slices(path: Path, count: int) -> None:
    tifffile.imwrite(path, _scan(count).T, photometric="minisblack", metadata={"axes": "ZYX"}, compression="zlib")


def _tiff_pages(path: Path, count: int) -> None:
    """Pages of different sizes are resized one by one."""
    with tifffile.TiffWriter(path) as file:
        for number in range(count):
            file.write(photo(128, 128)[number % 8 :], metadata=None)


def _dicom_slices(path: Path, count: int) -> None:
    write_series(path, _scan(count))


def _dicom_series(path: Path, count: int) -> None:
    for number in range(count):
        write_series(path, _scan(5), number=number + 1)


def _shard(path: Path, count: int) -> None:
    picture = imagecodecs.png_encode(photo(64, 64))
    with tarfile.open(path, "w") as shard:
        for number in range(count):
            member = tarfile.TarInfo(f"{number}.png")
            member.size = len(picture)
            shard.addfile(member, io.BytesIO(picture))


def _row(path: Path, count: int) -> None:
    np.save(path, np.random.default_rng(0).random((2, count), np.float32))


def _column(path: Path, count: int) -> None:
    np.save(path, np.random.default_rng(0).random((count, 2), np.float32))


CASES = (
    ("slices of a TIFF", _tiff_slices, ".tif", 1000),
    ("unequal pages of a TIFF", _tiff_pages, ".tif", 200),
    ("DICOM slices in a series", _dicom_slices, "", 400),
    ("DICOM series in a folder", _dicom_series, "", 60),
    ("members of a tar shard", _shard, ".tar", 10_000),
    ("samples along x", _row, ".npy", 1_000_000),
    ("samples along y", _column, ".npy", 1_000_000),
)


def growth(share: float = 1) -> Iterator[Row]:
    for what, write, suffix, usual in CASES:
        few = round(usual * share)
        with workspace() as (folder, contender):
            contenders = {}
            for name, count in ((OURS, 10 * few), ("a tenth as many", few)):
                write(folder / f"{count}{suffix}", count)
                output = "out/a.tar" if suffix == ".tar" else "out"
                contenders[name] = contender(f"{RESIZE} {count}{suffix} -o {output} --scale 1/2")
            yield from race(f"{10 * few:,} {what}", contenders, 2)
