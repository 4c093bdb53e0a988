"""A slide, halved and written as a pyramid of JPEG tiles, beside libvips."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import tifffile

from benchmarks.commands import PYTHON, RESIZE, workspace
from benchmarks.inputs import photo
from benchmarks.timing import OURS, Row, race

TILE, QUALITY = 256, 85
LIBVIPS = f"""
import pyvips
half = pyvips.Image.new_from_file("slide.tif", access="sequential").resize(0.5, kernel="cubic")
half.tiffsave("out/slide.tif", tile=True, tile_width={TILE}, tile_height={TILE}, pyramid=True,
              compression="jpeg", Q={QUALITY})
"""


def _write_slide(path: Path, side: int) -> None:
    """Mirror a photo again and again, so that the slide has no edges that a scanner's would lack."""
    picture = np.pad(photo(4 * TILE, 4 * TILE), ((0, 4 * TILE), (0, 4 * TILE), (0, 0)), "symmetric")
    corners = [start % len(picture) for start in range(0, side, TILE)]
    tiles = (picture[y : y + TILE, x : x + TILE] for y in corners for x in corners)
    tifffile.imwrite(
        path,
        tiles,
        shape=(side, side, 3),
        dtype=np.uint8,
        tile=(TILE, TILE),
        compression="jpeg",
        compressionargs={"level": QUALITY},
        metadata=None,
    )


def slides(side: int = 20000) -> Iterator[Row]:
    with workspace() as (folder, contender):
        _write_slide(folder / "slide.tif", side)
        contenders = {
            OURS: contender(f"{RESIZE} slide.tif -o out --scale 1/2 --pyramid --chunks {TILE} --quality {QUALITY}"),
            "libvips": contender(f"{PYTHON} -c '{LIBVIPS}'"),
        }
        sizes = []
        for run in contenders.values():
            run()
            sizes.append((folder / "out/slide.tif").stat().st_size)
        work = f"{side}x{side} JPEG TIFF, halved, to a pyramid ({sizes[0] / sizes[1]:.2f} of the peer's bytes)"
        yield from race(work, contenders, 3, targets={"libvips": 1.0})
