"""Whatever a file holds, a job ends soon and in little memory, with an output that can be read or with our refusal."""

import gzip
import re
import struct
import sys
import zlib

import imagecodecs
import numpy as np
import pytest

from tests.formats import fuzzing
from tests.formats.fuzzing import box, chunk, jpeg, jpegxl, metaimage, mgh, nifti, nrrd, ome, outcome, png, saved, xmp
from tests.formats.pictures import segment
from tests.support import run

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no caps on time and memory")

ORIGINALS = fuzzing.originals()
MUTATIONS = 8
MANY, LONG = 100_000, 1_000_000
PAST_LIMIT, LEFT_OUT = "refused: .*past the limit", "metadata-dropped: .*too long"
READ = "(?!refused)"


@pytest.mark.parametrize("name", ORIGINALS)
def test_mutations(name, tmp_path):
    fuzzing.write_data_files(tmp_path)
    assert not outcome(tmp_path / name, ORIGINALS[name]).startswith("refused")
    for seed in range(MUTATIONS):
        fuzzing.trial(tmp_path, name, ORIGINALS[name], seed)


def inflating(keyword, length):
    return chunk(b"zTXt", keyword + b"\0\0" + zlib.compress(b" " * length, 1))


def tangled_exif(count=5000, length=LONG):
    """Every tag has all the bytes for its value, in the main directory and in EXIF's own, which are one."""
    entries = [struct.pack(">HHII", tag, 7, length - 8, 8) for tag in range(40100, 40100 + count)]
    start = struct.pack(">4sIHHHII", b"MM\0*", 8, count + 1, 0x8769, 4, 1, 8)
    return (start + b"".join(entries)).ljust(length, b"\0")


def tiff_with_tangled_exif():
    plain = fuzzing.tiff(fuzzing.PIXELS[..., 0], byteorder=">", extratags=[(0x8768, 4, 1, 0x12345678)])
    pointer = struct.pack(">HHII", 0x8769, 4, 1, len(plain) + 8)
    return plain.replace(struct.pack(">HHII", 0x8768, 4, 1, 0x12345678), pointer) + tangled_exif()


def avif_with_tangled_exif():
    harmless = b"MM\0*\0\0\0\x08".ljust(LONG, b"\0")
    return saved("AVIF", speed=10, exif=harmless).replace(harmless, tangled_exif())


def with_longer_meta(avif, more):
    at = avif.index(b"meta") - 4
    end = at + int.from_bytes(avif[at : at + 4])
    return avif[:at] + box(b"meta", avif[at + 8 : end] + more) + avif[end:]


def jpeg_with_scans(count):
    plain = jpeg(progressive=True)
    last = plain[plain.rindex(b"\xff\xda") : -2]
    return plain[:-2] + last * count + plain[-2:]


def with_riff_length(webp):
    return webp[:4] + (len(webp) - 8).to_bytes(4, "little") + webp[8:]


def jpeg2000_with_tiny_tiles():
    plain = saved("JPEG2000", np.zeros((255, 255, 4), "u1"), no_jp2=True)
    return plain[:24] + struct.pack(">II", 1, 1) + plain[32:]


def nested(depth):
    return "<a>" * depth + "</a>" * depth


EXPANDING = '<!DOCTYPE a [<!ENTITY a "<b/><b/>">]><a>&a;</a>'
EXIF_STARTS = (b"II*\0\x08\0\0\0" + b"\xff\x03" * 2) * 100

# Each has the name of a file, what makes its bytes, and a pattern for the start of the outcome.
WORST_CASES = {
    "text that inflates": ("a.png", lambda: png(inflating(b"A", 7 << 20) * 120), LEFT_OUT),
    "one keyword again and again": ("a.png", lambda: png(chunk(b"tEXt", b"A\0" + b"a" * 100) * 9000), READ),
    "PNG chunks": ("a.png", lambda: png(chunk(b"prVt", b"") * MANY), PAST_LIMIT),
    "empty chunks of pixels": ("a.png", lambda: png(chunk(b"IDAT", b"") * 3 * MANY), PAST_LIMIT),
    "starts of EXIF": ("a.png", lambda: png(chunk(b"prVt", EXIF_STARTS + b"\1" * 12000) * 200), READ),
    "tangled EXIF to TIFF": ("a.png", lambda: png(chunk(b"eXIf", tangled_exif())), READ, ".tif"),
    "tangled EXIF in TIFF": ("a.tif", tiff_with_tangled_exif, READ),
    "tangled EXIF in AVIF": ("a.avif", avif_with_tangled_exif, READ),
    "JPEG segments": ("a.jpg", lambda: jpeg(segment(0xFE, b"a") * MANY), PAST_LIMIT),
    "JPEG segments behind the scan": ("a.jpg", lambda: jpeg()[:-2] + segment(0xE5, b"") * MANY, PAST_LIMIT),
    "JPEG scans": ("a.jpg", lambda: jpeg_with_scans(600), PAST_LIMIT),
    "fill before a marker": ("a.jpg", lambda: jpeg(b"\xff" * LONG), READ),
    "deep XMP": ("a.jpg", lambda: jpeg(xmp=xmp(nested(5000))), "metadata-dropped"),
    "entities in XMP": ("a.jpg", lambda: jpeg(xmp=EXPANDING.encode("utf-16-le")), "metadata-dropped"),
    "an infinite size in XMP": ("a.jpg", lambda: jpeg(xmp=fuzzing.XMP.replace(b'h="12"', b'h="inf"')), READ),
    "IPTC datasets": (
        "a.tif",
        lambda: fuzzing.tiff(fuzzing.VOXELS[0], extratags=[(33723, 7, LONG, b"\x1c\2\x19\0\0" * 2 * MANY)]),
        READ,
    ),
    "AVIF boxes": ("a.avif", lambda: with_longer_meta(ORIGINALS["a.avif"], box(b"free") * MANY), PAST_LIMIT),
    "AVIF items": ("a.avif", lambda: with_longer_meta(ORIGINALS["a.avif"], box(b"iref", bytes(LONG))), PAST_LIMIT),
    "JPEG XL boxes": ("a.jxl", lambda: jpegxl(box(b"free") * MANY), PAST_LIMIT),
    "boxes that inflate": (
        "a.jxl",
        lambda: jpegxl(box(b"brob", b"xml " + imagecodecs.brotli_encode(bytes(33 << 20), 1)) * 100),
        LEFT_OUT,
    ),
    "JPEG 2000 tiles": ("a.j2k", jpeg2000_with_tiny_tiles, "refused: .*more tiles than it holds"),
    "WebP chunks": ("a.webp", lambda: with_riff_length(ORIGINALS["a.webp"] + b"abcd\0\0\0\0" * 20_000), PAST_LIMIT),
    "GIF comments": ("a.gif", lambda: saved("GIF")[:-1] + b"!\xfe\0" * MANY, PAST_LIMIT),
    "spaces in NRRD": ("a.nrrd", lambda: nrrd(f"content: a{' ' * LONG}b"), READ),
    "brackets in NRRD": ("a.nrrd", lambda: nrrd(f"kinds: {'( ' * MANY}"), PAST_LIMIT),
    "NRRD axes": ("a.nrrd", lambda: nrrd("dimension: 4000", f"sizes: {'1 ' * 4000}"), PAST_LIMIT),
    "NRRD lines": ("a.nrrd", lambda: b"NRRD0005\n" + b"#" * (33 << 20), PAST_LIMIT),
    "a wide number in a pattern": ("a.nhdr", lambda: nrrd("data file: %999999999d 1 4 1"), "refused: .*missing"),
    "a long run of data files": ("a.nhdr", lambda: nrrd("data file: %d 1 1000000 1"), PAST_LIMIT),
    "spaces in MetaImage": ("a.mha", lambda: metaimage(f"a{' ' * MANY}b", f"c = d{' ' * MANY}e"), READ),
    "spaces in a pattern": ("a.mhd", lambda: metaimage(data=f"%d{' ' * MANY}a"), PAST_LIMIT),
    "a zero in a data file's name": ("a.nhdr", lambda: nrrd("data file: a\0b"), "refused: .*zero byte"),
    "a vast spacing": ("a.nrrd", lambda: nrrd("spacings: 1e38 1 1"), "refused: .*directions", ".mgh"),
    "a tiny spacing": ("a.nrrd", lambda: nrrd("spacings: 1e-15 1 1"), "refused: .*beyond what TIFF", ".tif"),
    "NIfTI extensions": ("a.nii", lambda: nifti(*[(6, b"")] * 20_000), PAST_LIMIT),
    "an extension that inflates": ("a.nii.gz", lambda: gzip.compress(nifti((6, bytes(33 << 20))), 1), LEFT_OUT),
    "marks in NIfTI": ("a.nii", lambda: nifti((6, b"resizecli_" * MANY)), READ),
    "a footer that inflates": ("a.mgz", lambda: gzip.compress(mgh(bytes(33 << 20)), 1), PAST_LIMIT),
    "deep OME-XML": ("a.ome.tif", lambda: ome(nested(5000)), PAST_LIMIT),
    "planes that OME claims": (
        "a.ome.tif",
        lambda: ome().replace(b'FirstZ="0" PlaneCount="4"', b'PlaneCount="999999999999"'),
        "refused",
    ),
    "OME inside OME": ("a.ome.tif", lambda: ome("<OME/>"), READ),
    "a long number from ImageJ": (
        "a.tif",
        lambda: fuzzing.tiff(imagej=True, metadata={"min": 0, "max": 10**400}),
        READ,
    ),
}


@pytest.mark.parametrize("case", WORST_CASES)
def test_worst_cases(case, tmp_path):
    name, make, expected, *suffix = WORST_CASES[case]
    found = outcome(tmp_path / name, make(), "all but the place", *suffix)
    assert re.match(expected, found), found


def test_a_picture_is_not_erased_with_the_box_that_it_lies_in(tmp_path):
    assert re.match(
        "refused: .*overlap", outcome(tmp_path / "a.avif", ORIGINALS["a.avif"].replace(b"mdat", b"abcd"), "copy")
    )


def test_text_past_the_limit_is_not_taken_to_name_no_place(tmp_path):
    path = tmp_path / "a.png"
    path.write_bytes(png(inflating(b"XML:com.adobe.xmp", 33 << 20)))
    result = run("resize", path, "-o", path, "--overwrite", "--strip-location", status=1)
    assert "too long" in result.stderr
