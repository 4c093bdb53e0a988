"""Small files that hold every kind of metadata, seeded mutations of them, and caps on what reading one may cost."""

import re
import signal
import struct
import sys
import zlib
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from random import Random

import imagecodecs
import nibabel
import numpy as np
import PIL.Image
import pytest
import tifffile
from PIL.ExifTags import GPS, IFD, Base

import resizecli
from resizecli import ResizeError
from tests.formats.pictures import segment, smooth

CPU_SECONDS, MEMORY = 30, 600 << 20
PIXELS = smooth(3, height=12, width=16)
VOXELS = np.arange(4 * 6 * 8, dtype="i2").reshape(4, 6, 8)

# Each way in which metadata can leave: how the image is resized, how it is saved, and whether in place.
HALF, WHOLE, KEEP = {"scale": 0.5}, {"fit": 9999}, {"keep_metadata": True}
JOBS = {
    "default": (HALF, {}, False),
    "keep": (HALF, KEEP, False),
    "all but the place": (HALF, KEEP | {"strip_location": True}, False),
    "strip": (HALF, {"strip": True}, False),
    "crop": ({"scale": 0.5, "canvas": 2}, KEEP, False),
    "copy": (WHOLE, {}, False),
    "copy without the place": (WHOLE, KEEP | {"strip_location": True}, False),
    "in place": (HALF, {}, True),
}


@contextmanager
def capped():
    """Fail on a hang, or on a great deal of memory. The caps are generous, and the second needs Linux."""
    import resource

    handler = signal.signal(signal.SIGPROF, lambda *_: pytest.fail("this takes too long"))
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
    limits = resource.getrlimit(resource.RLIMIT_DATA)
    if sys.platform == "linux":
        used = int(re.search(r"VmData:\s*(\d+)", Path("/proc/self/status").read_text())[1]) << 10
        resource.setrlimit(resource.RLIMIT_DATA, (used + MEMORY, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, limits)
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, handler)


def outcome(path, data, job="default", suffix=None):
    """Run a job on these bytes. Return its refusal, or else its notes, once the output has been read again."""
    resizing, saving, in_place = JOBS[job]
    output = path if in_place else path.with_name(f"out{suffix or ''.join(path.suffixes)}")
    path.write_bytes(data)
    with capped():
        try:
            image = resizecli.open(path).resize(**resizing)
            notes = image.save(output, overwrite=True, max_memory="300MB", **saving)
        except ResizeError as error:
            if re.search("internal error|out of memory", str(error)):
                raise
            return f"refused: {error}"
        np.asarray(resizecli.open(output))
    return "; ".join(f"{note.code}: {note.message}" for note in notes)


def chunk(kind, data):
    return len(data).to_bytes(4) + kind + data + zlib.crc32(kind + data).to_bytes(4)


def box(kind, data=b""):
    return (8 + len(data)).to_bytes(4) + kind + data


def saved(format, pixels=PIXELS, **options):
    file = BytesIO()
    PIL.Image.fromarray(pixels).save(file, format, **options)
    return file.getvalue()


def tiff(array=VOXELS, **options):
    file = BytesIO()
    tifffile.imwrite(file, array, **{"photometric": "minisblack"} | options)
    return file.getvalue()


def png(*chunks):
    plain = saved("PNG")
    return plain[:33] + b"".join(chunks) + plain[33:]


def jpeg(*segments, **options):
    plain = saved("JPEG", **options)
    return plain[:2] + b"".join(segments) + plain[2:]


def jpegxl(*boxes):
    start = box(b"JXL ", b"\r\n\x87\n") + box(b"ftyp", b"jxl \0\0\0\0jxl ")
    return start + b"".join(boxes) + box(b"jxlc", imagecodecs.jpegxl_encode(PIXELS, usecontainer=False, effort=1))


def nrrd(*lines):
    start = ["NRRD0005", "type: short", "dimension: 3", "sizes: 8 6 4", "endian: little", "encoding: raw"]
    return "\n".join([*start, *lines, "", ""]).encode() + VOXELS.tobytes()


def metaimage(*lines, data="LOCAL"):
    start = ["NDims = 3", "DimSize = 8 6 4", "ElementType = MET_SHORT"]
    return "\n".join([*start, *lines, f"ElementDataFile = {data}", ""]).encode() + VOXELS.tobytes()


def nifti(*extensions):
    header = nibabel.Nifti2Image(VOXELS, np.diag([1, 2, 3, 1])).header
    padded = [(code, data + bytes(-(len(data) + 8) % 16)) for code, data in extensions]
    rest = b"".join(struct.pack("<ii", len(data) + 8, code) + data for code, data in padded)
    header["vox_offset"] = 544 + len(rest)
    return header.binaryblock + b"\1\0\0\0" + rest + VOXELS.tobytes()


def mgh(tags):
    return nibabel.MGHImage(VOXELS, np.eye(4)).to_bytes() + tags


def ome(extra=""):
    return tiff(
        metadata=None,
        description='<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06">'
        '<Image ID="Image:0"><Pixels ID="Pixels:0" DimensionOrder="XYZCT" Type="int16" SizeX="8" SizeY="6" SizeZ="4"'
        ' SizeC="1" SizeT="1" PhysicalSizeX="0.5"><Channel ID="Channel:0" SamplesPerPixel="1" Color="255"/>'
        '<TiffData IFD="0" FirstZ="0" PlaneCount="4"/><Plane TheZ="0" TheC="0" TheT="0" PositionX="1"/></Pixels>'
        f"</Image>{extra}</OME>",
    )


def xmp(properties):
    return (
        '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
        f"<rdf:Description>{properties}</rdf:Description></rdf:RDF></x:xmpmeta>"
    ).encode()


XMP = xmp(
    "<dc:title>A</dc:title><photoshop:City>B</photoshop:City><exif:PixelXDimension>16</exif:PixelXDimension>"
    "<exif:PixelYDimension>12</exif:PixelYDimension><exif:FocalPlaneXResolution>9/2</exif:FocalPlaneXResolution>"
    "<GPano:FullPanoWidthPixels>32</GPano:FullPanoWidthPixels>"
    "<exif:SubjectArea><rdf:Seq><rdf:li>8</rdf:li><rdf:li>6</rdf:li></rdf:Seq></exif:SubjectArea>"
    '<mwg-rs:Regions><mwg-rs:AppliedToDimensions stDim:w="16" stDim:h="12"/><mwg-rs:RegionList><rdf:Bag><rdf:li>'
    '<mwg-rs:Area stArea:x="0.5" stArea:y="0.5" stArea:w="0.2" stArea:h="0.2"/></rdf:li></rdf:Bag></mwg-rs:RegionList>'
    "</mwg-rs:Regions>"
)
IPTC = b"\x1c\x02\x78\0\1A\x1c\x02\x5a\0\1B"
RESOURCES = b"8BIM\4\4\0\0" + len(IPTC).to_bytes(4) + IPTC + b"8BIM\4\6\0\0\0\0\0\2ab"


def exif():
    tags = PIL.Image.Exif()
    tags.update({Base.Make: "Nikon", Base.Orientation: 1, Base.XResolution: 72.0, Base.YResolution: 72.0})
    tags[IFD.Exif] = {Base.ExifImageWidth: 16, Base.ExifImageHeight: 12, Base.MakerNote: b"note", 0x9214: (8, 6, 2)}
    tags[IFD.Exif] |= {Base.FocalPlaneXResolution: 4.5, Base.FocalPlaneYResolution: 4.5}
    tags[IFD.GPSInfo] = {GPS.GPSLatitudeRef: "N", GPS.GPSLatitude: (1.0, 2.0, 3.0)}
    return tags.tobytes().removeprefix(b"Exif\0\0")


def originals():
    """Return a file of each kind, by its name."""
    tags, icc = exif(), imagecodecs.cms_profile("adobergb")
    every = {"exif": b"Exif\0\0" + tags, "xmp": XMP, "icc_profile": icc}
    film = {"save_all": True, "append_images": [PIL.Image.fromarray(~PIXELS)], "duration": 50, "loop": 2}
    listing = b"MPF\0MM\0*\0\0\0\x08\0\1" + struct.pack(">HHII4x", 0xB002, 7, 32, 26) + bytes(20) + b"\0\0\0\4" * 3
    raw = f"\n8bim\n{len(RESOURCES)}\n{RESOURCES.hex()}\n".encode()
    uuids = [b"JpgTiffExif->JP2" + tags, bytes.fromhex("be7acfcb97a942e89c71999491e3afac") + XMP]
    gdal = '<GDALMetadata><Item name="SCALE" sample="0" role="scale">2</Item></GDALMetadata>'
    return {
        "a.jpg": jpeg(segment(0xED, b"Photoshop 3.0\0" + RESOURCES), segment(0xE2, listing), comment="A", **every)
        + b"\xff\xd8\xff\xd9",
        "progressive.jpg": jpeg(progressive=True, restart_marker_rows=1, exif=every["exif"]),
        "a.png": png(
            chunk(b"eXIf", tags),
            chunk(b"iTXt", b"XML:com.adobe.xmp" + bytes(5) + XMP),
            chunk(b"tEXt", b"Raw profile type 8bim\0" + raw),
            chunk(b"zTXt", b"Title\0\0" + zlib.compress(b"A")),
            chunk(b"pHYs", struct.pack(">IIB", 3000, 6000, 1)),
            chunk(b"gAMA", (50000).to_bytes(4)),
            chunk(b"prVt", b"A"),
        ),
        "profile.png": png(chunk(b"cICP", b"\x09\x10\0\1"), chunk(b"iCCP", b"A\0\0" + zlib.compress(icc, 0))),
        "film.png": saved("PNG", **film),
        "a.gif": saved("GIF", PIXELS // 128, comment="A", **film),
        "a.webp": saved("WEBP", **every),
        "film.webp": saved("WEBP", **film, exif=tags),
        "a.avif": saved("AVIF", speed=10, **every),
        "film.avif": saved("AVIF", speed=10, **film, exif=tags),
        "a.jxl": jpegxl(box(b"Exif", bytes(4) + tags), box(b"brob", b"xml " + imagecodecs.brotli_encode(XMP))),
        "a.jp2": saved("JPEG2000") + b"".join(box(b"uuid", data) for data in uuids),
        "a.tif": saved("TIFF", exif=tags, icc_profile=icc),
        "a.ome.tif": ome('<ROI ID="ROI:0"/>'),
        "imagej.tif": tiff(imagej=True, metadata={"axes": "ZYX", "unit": "um", "spacing": 2, "min": 0, "max": 9}),
        "map.tif": tiff(
            VOXELS[0], extratags=[(33550, 12, 3, (1, 1, 0)), (33922, 12, 6, (0,) * 6), (42112, 2, 0, gdal)]
        ),
        "a.nrrd": nrrd(
            *("space: RAS", "space directions: (1,0,0) (0,2,0) (0,0,3)", "space origin: (1,2,3)", "# A"),
            *("kinds: domain domain domain", 'space units: "mm" "mm" "mm"', "Segment0_Extent:=0 7 0 5 0 3"),
            *("byte skip: 0", "line skip: 0", "resizecli_nodata:=5"),
        ),
        "list.nhdr": nrrd("spacings: 1 2 3", "data file: list.nhd%d 1 4 1 2")[: -VOXELS.nbytes],
        "a.mha": metaimage("ElementSpacing = 1 2 3", "Offset = 1 2 3", "TransformMatrix = 1 0 0 0 1 0 0 0 1"),
        "a.nii": nifti((44, b'{"EchoTime": 1}'), (4, b"NIfTI_nums"), (6, b"resizecli_nodata=5")),
        "a.mgh": mgh(struct.pack(">4i2s3i2s4iiq4s", 1, -2, 1, 2, b"a", 1, 0, 2, b"b", 1, 2, 3, 0, 41, 4, b"ROW")),
    }


_NUMBERS = [b"0", b"-1", b"1", b"65536", b"4294967296", b"1e308", b"1e-320", b"nan", b"inf", b"", b"9" * 400]


def mutated(data, random: Random):
    """Change a field to a number at the edge of its range, or repeat, cut or pad a part."""
    data = bytearray(data)
    for _ in range(random.choice([1, 1, 2, 3])):
        # Lengths, counts and offsets are small numbers, so they lie beside zeros.
        fields = [found.start() for found in re.finditer(rb"\0[^\0]|[^\0]\0", data)] or [0]
        digits = list(re.finditer(rb"(?<=[ =\">(,/])\d[\d.]*", data))
        at, kind = random.choice([random.choice(fields), random.randrange(len(data) + 1)]), random.random()
        if kind < min(len(digits) / 50, 0.6):
            data[slice(*random.choice(digits).span())] = random.choice(_NUMBERS)
        elif kind < 0.85:
            width, order = random.choice([1, 2, 4]), random.choice(["big", "little"])
            at = max(0, at - random.randrange(width))
            old = int.from_bytes(data[at : at + width], order)
            new = random.choice([0, 1, 8, -1, 256**width // 2, old + 1, old - 1, 2 * old, at, len(data)])
            data[at : at + width] = (new % 256**width).to_bytes(width, order)
        else:
            part = data[at : at + random.choice([1, 4, 12, 40])]
            data[at : at + len(part)] = random.choice([b"", part * 2, part * 300, part + b" " * 5000])
    return _with_right_checksums(data) if data.startswith(b"\x89PNG") else bytes(data)


def _with_right_checksums(data):
    at = 8
    while (end := at + 8 + int.from_bytes(data[at : at + 4])) + 4 <= len(data):
        data[end : end + 4] = zlib.crc32(data[at + 4 : end]).to_bytes(4)
        at = end + 4
    return bytes(data)


def trial(folder, name, original, seed):
    """Run one job on one mutation. Half of the pictures that may change their format do so."""
    random = Random(f"{name} {seed}")
    others = [".nii", ".nrrd", ".mha"] if name.endswith(("nrrd", "nhdr", "mha", "nii", "mgh")) else [".jpg", ".png"]
    suffix = random.choice([None, random.choice([*others, ".tif"])])
    return outcome(folder / name, mutated(original, random), list(JOBS)[seed % len(JOBS)], suffix)


def write_data_files(folder):
    for number, plane in enumerate(VOXELS, 1):
        (folder / f"list.nhd{number}").write_bytes(plane.tobytes())
