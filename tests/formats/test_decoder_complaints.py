"""What the decoders of PNG, JPEG 2000 and BMP pass over is refused or noted, unless it only concerns metadata."""

import logging
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import resizecli
from tests.formats.fuzzing import box, chunk, saved, tiff
from tests.support import noise, run

GREYS = noise((150, 40), "u1")
STREAM = zlib.compress(np.pad(GREYS, ((0, 0), (1, 0))).tobytes())


def png(*streams, height=150, before=b""):
    header = chunk(b"IHDR", struct.pack(">IIB4x", 40, height, 8))
    return (
        b"\x89PNG\r\n\x1a\n"
        + header
        + before
        + b"".join(chunk(b"IDAT", each) for each in streams)
        + chunk(b"IEND", b"")
    )


def icon(picture, height):
    return struct.pack("<3H4B2H2I", 0, 1, 1, 40, height, 0, 0, 1, 8, len(picture), 22) + picture


def read(path, data):
    """Return the samples, and the codes of the notes."""
    path.write_bytes(data)
    image = resizecli.open(path).resize(scale=1)
    return np.asarray(image), [note.code for note in image.notes]


def test_png_with_more_rows_than_it_says(tmp_path):
    short = png(STREAM, height=100)
    in_tiff = tiff(iter([short]), shape=(100, 40), dtype="u1", compression="png", rowsperstrip=100)
    for name, data in {"a.png": short, "a.ico": icon(short, 100), "a.tif": in_tiff}.items():
        with pytest.raises(resizecli.ResizeError, match="Too much image data"):
            read(tmp_path / name, data)


def test_png_with_a_wrong_checksum_in_its_last_chunk(tmp_path):
    with pytest.raises(resizecli.ResizeError, match="damaged"):
        read(tmp_path / "a.png", png(STREAM[:-4], b"abcd"))


def test_png_with_stray_bytes_though_logging_is_off(tmp_path):
    (tmp_path / "a.png").write_bytes(png(STREAM + b"abcd"))
    result = run("resize", tmp_path / "a.png", "-o", tmp_path / "b.png", "--scale", "0.5", new_process=True)
    assert "the PNG data is followed by stray bytes" in result.stderr


def test_each_thread_hears_only_of_its_own_png(tmp_path):
    files = [png(STREAM + b"abcd" * (number % 2)) for number in range(40)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(read, (tmp_path / f"{number}.png" for number in range(40)), files))
    assert [codes for _, codes in results] == [[], ["irregular-data"]] * 20
    assert all(np.array_equal(samples, GREYS) for samples, _ in results)


def test_warnings_about_a_pngs_metadata_do_no_harm(tmp_path):
    odd = chunk(b"iCCP", b"A\0\0" + zlib.compress(bytes(200))) + chunk(b"PLTE", bytes(3)) + chunk(b"sBIT", b"\x20")
    samples, codes = read(tmp_path / "a.png", png(STREAM, before=odd))
    assert np.array_equal(samples, GREYS)
    assert codes == []


def test_a_programs_own_decodes_still_log(tmp_path, caplog):
    import imagecodecs

    read(tmp_path / "a.png", png(STREAM))
    with caplog.at_level(logging.WARNING):
        imagecodecs.png_decode(png(STREAM + b"abcd"))
    assert "Extra compressed data" in caplog.text


@pytest.mark.parametrize(("name", "after"), [("a.j2k", b""), ("a.jp2", b""), ("a.jp2", box(b"free", b"\xff\xd9"))])
def test_jpeg2000_with_a_zeroed_tail(tmp_path, name, after):
    whole = saved("JPEG2000", GREYS, no_jp2=name == "a.j2k")
    assert read(tmp_path / name, whole + after)[1] == []
    with pytest.raises(resizecli.ResizeError, match="ends in zeros"):
        read(tmp_path / name, whole[:-500] + bytes(500) + after)


def test_bitmap_with_zeros_among_its_runs(tmp_path):
    indices = noise((8, 400), "u1")
    runs = b"".join(np.dstack([np.ones_like(row), row]).tobytes() + b"\0\0" for row in indices[::-1]) + b"\0\1"
    palette = np.arange(256, dtype="u1").repeat(4).tobytes()
    start = struct.pack("<2sI4xIIiiHHII16x", b"BM", 1078 + len(runs), 1078, 40, 400, 8, 1, 8, 1, len(runs)) + palette
    assert np.array_equal(read(tmp_path / "a.bmp", start + runs + b"a profile may follow")[0], indices)
    with pytest.raises(resizecli.ResizeError, match="more rows than its header says"):
        read(tmp_path / "a.bmp", start + runs[:900] + bytes(256) + runs[1156:])
