"""A damaged file gives a result or an exception: no crash, no hang, and nothing printed by a C library."""

import numpy as np
import PIL.Image
import pytest

from resizecli.errors import ResizeError
from resizecli.imaging import exif
from resizecli.imaging.image import Metadata
from tests.formats.pictures import film, load, noise, picture, save, smooth, values

TAGGED = Metadata(exif=exif.holding_dpi((72, 72)), xmp=b"<x/>", dpi=(72, 72), gamma=0.5, text={"Comment": "é"})
SOURCES = {
    **{
        f"still.{suffix}": picture(smooth(), metadata=TAGGED)
        for suffix in ("png", "jpg", "webp", "avif", "gif", "bmp", "ppm", "pbm", "pfm", "jp2", "j2k")
    },
    **{f"film.{suffix}": film(4) for suffix in ("png", "webp", "avif", "gif")},
    **{f"deep.{suffix}": picture(smooth(4, np.uint16)) for suffix in ("png", "avif", "jp2")},
    "lossy.webp": picture(smooth(4), lossless=False),
    "icon.ico": None,
}


def make(name, folder):
    if SOURCES[name]:
        save(SOURCES[name], folder / name)
    else:
        PIL.Image.fromarray(smooth(4)).save(folder / name, sizes=[(32, 32)], bitmap_format="bmp")
    return folder / name


def fails(path):
    try:
        image = load(path)
        if image.samples.nbytes > 1 << 24:  # the memory budget's business
            return True
        array = save(image, path.with_name("out.pfm")).samples.read()
    except Exception:
        return True
    assert array.size
    return False


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", SOURCES)
def test_truncations_and_bit_flips(name, tmp_path, capfd):
    path = make(name, tmp_path)
    whole, random = path.read_bytes(), np.random.default_rng(1)
    assert not fails(path)
    for length in random.integers(1, len(whole) - 2, 25):
        path.write_bytes(whole[:length])
        assert fails(path), length
    for position in [*random.integers(0, len(whole), 40), *random.integers(0, min(len(whole), 300), 60)]:
        flipped = bytearray(whole)
        flipped[position] ^= 1 << random.integers(8)
        path.write_bytes(flipped)
        fails(path)
    assert capfd.readouterr() == ("", "")


def test_png_notices_every_flip_in_its_pixels(tmp_path):
    path = make("still.png", tmp_path)
    whole = path.read_bytes()
    for position in range(whole.index(b"IDAT") + 4, len(whole) - 12, 7):
        path.write_bytes(whole[:position] + bytes([whole[position] ^ 4]) + whole[position + 1 :])
        with pytest.raises(ResizeError, match="damaged"):
            values(path)


@pytest.mark.parametrize("options", [{}, {"restart_marker_rows": 1}])
def test_jpeg_with_a_piece_missing(options, tmp_path):
    path = tmp_path / "a.jpg"
    PIL.Image.fromarray(noise((96, 96, 3))).save(path, **options)
    whole = path.read_bytes()
    path.write_bytes(whole[:1500] + whole[4000:])
    with pytest.raises(ResizeError, match=r"truncated|damaged"):
        values(path)
    with pytest.raises(ResizeError, match=r"truncated|damaged"):
        load(path).reduced(2).read()


def test_jpeg_that_is_really_grey_at_the_end(tmp_path):
    PIL.Image.new("RGB", (50, 50), (128, 128, 128)).save(tmp_path / "a.jpg")
    assert (values(tmp_path / "a.jpg") == 128).all()
