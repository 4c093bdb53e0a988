"""Only listed metadata leaves with an output. Whatever must not leave says Secret, and whatever must says Kept."""

import base64
import gzip
import json
import re
import struct
import subprocess
import zlib
from io import BytesIO
from xml.etree import ElementTree

import mrcfile
import nibabel
import nrrd
import numpy as np
import PIL.Image
import PIL.PngImagePlugin
import pytest
import tifffile
from PIL.ExifTags import GPS, IFD, Base

import resizecli
from tests.formats.pictures import segment
from tests.formats.zarr_stores import by_hand
from tests.support import CORPUS, json_lines, needs_program, needs_shared, noise, run, save_picture

PIXELS = noise((48, 64, 3), "u1")
VOXELS = noise((6, 8, 10), "i2")
SUFFIXES = [".jpg", ".png", ".tif", ".webp", ".avif", ".jxl", ".jp2"]

PRIVATE = [
    "-GPSLatitude=48.85",
    "-GPSAreaInformation=Secret",
    *(f"-EXIF:{name}=Secret" for name in ("SerialNumber", "OwnerName", "LensSerialNumber", "ImageUniqueID")),
    *(f"-EXIF:{name}=Secret" for name in ("UserComment", "HostComputer", "XPComment", "DocumentName")),
    *(f"-XMP:{name}=Secret" for name in ("City", "PersonInImage", "SerialNumber", "RegionName", "CreatorWorkEmail")),
    *(f"-XMP:{name}=Secret" for name in ("PreservedFileName", "DocumentID", "PatientName", "XMPToolkit")),
    *(f"-IPTC:{name}=Secret" for name in ("City", "Contact", "SpecialInstructions")),
    "-Comment=Secret",
]
PUBLIC = {
    **dict.fromkeys(("IFD0:Copyright", "IFD0:Artist", "IFD0:Model", "ExifIFD:LensModel"), "Kept"),
    **dict.fromkeys(("XMP-dc:Description", "XMP-dc:Subject", "XMP-dc:Creator", "XMP-dc:Rights"), "Kept"),
    "ExifIFD:DateTimeOriginal": "2020:01:02 03:04:05",
    "ExifIFD:FNumber": 2.8,
}


def exiftool(*arguments):
    return subprocess.run(["exiftool", "-q", "-m", *map(str, arguments)], capture_output=True, check=True).stdout


def has_secret(path):
    """Search a file's bytes, in each spelling that formats use, and whatever a PNG has compressed."""
    data = path.read_bytes()
    for found in re.finditer(rb"zTXt[^\0]*\0\0", data):
        data += zlib.decompressobj().decompress(data[found.end() :]).replace(b"\n", b"")
    return any(word in data for word in (b"Secret", "Secret".encode("utf-16-le"), b"Secret".hex().encode()))


def resized(path, *options, suffix=None):
    output = path.with_name(f"out{suffix or ''.join(path.suffixes)}")
    run("resize", path, "-o", output, "--overwrite", *options)
    return output


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """A picture in each format, tagged by ExifTool."""
    folder = tmp_path_factory.mktemp("photos")
    for suffix in SUFFIXES:
        settings = {"quality": 80} if suffix not in (".png", ".tif") else {}
        resizecli.open(PIXELS).save(folder / f"a{suffix}", **settings)
    exiftool("-overwrite_original", *PRIVATE, *(f"-{name}={value}" for name, value in PUBLIC.items()), folder)
    assert all(map(has_secret, folder.iterdir()))
    return folder


@needs_program("exiftool")
@pytest.mark.parametrize("options", ["--scale 0.5", "--fit 1600", "--scale 0.5 --format jpg", "--scale 1 --format tif"])
def test_what_exiftool_finds(photos, tmp_path, options):
    for photo in photos.iterdir():
        run("resize", photo, "-o", tmp_path / photo.suffix[1:], *options.split())
    found = json.loads(exiftool("-json", "-G1", "-a", "-u", "-r", tmp_path))
    assert len(found) == len(SUFFIXES)
    for tags in found:
        assert {name: tags.get(name) for name in PUBLIC} == PUBLIC, tags["SourceFile"]
        assert [name for name, value in tags.items() if "GPS" in name or "Secret" in str(value)] == []
    assert [path for path in tmp_path.rglob("*.*") if has_secret(path)] == []


@needs_program("exiftool")
@pytest.mark.parametrize("target", ["--scale 0.5", "--fit 1600"])
def test_keeping_everything_or_all_but_the_place(photos, tmp_path, target):
    run("resize", photos, "-o", tmp_path / "all", *target.split(), "--keep-metadata")
    run("resize", photos, "-o", tmp_path / "most", *target.split(), "--keep-metadata", "--strip-location")
    before, every, most = (
        [{name for name, value in tags.items() if value == "Secret"} for tags in listed]
        for folder in (photos, tmp_path / "all", tmp_path / "most")
        for listed in [sorted(json.loads(exiftool("-json", "-G1", folder)), key=lambda tags: tags["SourceFile"])]
    )
    assert every == before
    places = {"GPS:GPSAreaInformation", "XMP-photoshop:City", "IPTC:City"}
    assert most == [names - places for names in before]


@needs_program("exiftool")
@pytest.mark.parametrize("target", [["--scale", "0.5"], []])
def test_stripping_leaves_no_text(photos, tmp_path, target):
    run("resize", photos, "-o", tmp_path, *target, "--strip")
    assert [path.name for path in tmp_path.iterdir() if has_secret(path) or b"Kept" in path.read_bytes()] == []


def tags_with_location():
    tags = PIL.Image.Exif()
    tags[Base.Copyright] = "Kept"
    tags[IFD.Exif] = {Base.BodySerialNumber: "Secret", Base.CameraOwnerName: "Secret", 0xBEEF: "Secret"}
    tags[IFD.GPSInfo] = {GPS.GPSLatitude: (48.0, 51.0, 29.0), GPS.GPSMapDatum: "Secret"}
    return tags


def test_one_note_for_the_run_tells_of_the_location(tmp_path):
    for name in "abc":
        save_picture(tmp_path / f"in/{name}.jpg", PIXELS, exif=tags_with_location())
    messages = run("resize", "in", "-o", "out", "--fit", 32, cwd=tmp_path).stderr
    assert messages.count("--keep-metadata") == 1
    for path in (tmp_path / "out").iterdir():
        with PIL.Image.open(path) as result:
            assert dict(result.getexif()) == {Base.Copyright: "Kept"}
        assert not has_secret(path)
    for chosen in ("--keep-metadata", "--strip", "--strip-location"):
        assert "note" not in run("resize", "in", "-o", chosen[2:], "--fit", 32, chosen, cwd=tmp_path).stderr
    assert [each["location"] for each in json_lines(run("info", tmp_path / "keep-metadata", "--json"))] == [True] * 3
    run("resize", "in", "-o", "both", "--fit", 32, "--strip", "--keep-metadata", cwd=tmp_path, status=2)


def test_python_follows_the_same_policy(tmp_path):
    image = resizecli.open(save_picture(tmp_path / "a.jpg", PIXELS, exif=tags_with_location())).resize(scale=0.5)
    assert [note.code for note in image.save(tmp_path / "b.png")] == ["location-dropped"]
    assert image.save(tmp_path / "c.png", keep_metadata=True) == ()
    assert [has_secret(tmp_path / name) for name in ("b.png", "c.png")] == [False, True]
    assert [b"Secret" in image.to_pillow(keep_metadata=keep).info["exif"] for keep in (False, True)] == [False, True]


@pytest.mark.parametrize("command", ["blocks split a.jpg -o out --block 2", "preview a.jpg -o out/a.png"])
def test_other_commands_are_private_too(tmp_path, command):
    save_picture(tmp_path / "a.jpg", PIXELS, exif=tags_with_location())
    run(*command.split(), cwd=tmp_path)
    assert {has_secret(path) for path in (tmp_path / "out").iterdir()} == {False}


def test_xmp_is_read_by_its_namespaces_and_nothing_hides_in_it(tmp_path):
    packet = b"""<?xpacket begin=""?><x:xmpmeta xmlns:x="adobe:ns:meta/" x:xmptk="Secret"><!-- Secret --><?Secret?>
    <rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">Secret
    <rdf:Description rdf:about="Secret" xmlns:a="http://purl.org/dc/elements/1.1/" xmlns:b="urn:Secret" b:c="Secret">
    <a:rights><rdf:Alt><rdf:li xml:lang="x-default" b:d="Secret">Kept &amp; \xc2\xa9</rdf:li></rdf:Alt></a:rights>Secret
    <a:source>Secret</a:source><b:wrapper><a:title>Secret</a:title></b:wrapper></rdf:Description></rdf:RDF>
    </x:xmpmeta><?xpacket end="w"?>\0\0Secret"""
    output = resized(save_picture(tmp_path / "a.jpg", PIXELS, xmp=packet), "--scale", 0.5)
    with PIL.Image.open(output) as result:
        assert "".join(ElementTree.fromstring(result.info["xmp"]).itertext()) == "Kept & ©"
    assert not has_secret(output)


@pytest.mark.parametrize(
    "record", ["PatientName=Secret", "[User]\nSecret", "Aperio 10|User = Secret", '{"a": "Secret"}', "A: b\nC: Secret"]
)
def test_a_programs_record_is_no_caption(tmp_path, record):
    tags = PIL.Image.Exif()
    tags[Base.ImageDescription] = record
    tifffile.imwrite(tmp_path / "a.tif", PIXELS, description=record, metadata=None)
    save_picture(tmp_path / "a.png", PIXELS, **in_png_text("Description", record))
    save_picture(tmp_path / "a.jpg", PIXELS, exif=tags)
    assert [has_secret(resized(tmp_path / f"a{suffix}", "--scale", 0.5)) for suffix in SUFFIXES[:3]] == [False] * 3


def test_a_location_in_a_programs_record(tmp_path):
    record = "<image><field>exif-ifd3-GPSLatitude</field><value>Secret</value></image>"
    tifffile.imwrite(path := tmp_path / "a.tif", PIXELS, description=record, metadata=None)
    assert not has_secret(resized(path, "--keep-metadata", "--strip-location"))


def test_the_credits_survive_any_conversion(tmp_path):
    text = PIL.PngImagePlugin.PngInfo()
    for key in ("Description", "Author", "Copyright"):
        text.add_text(key, f"The {key}: Zoë")
    path = save_picture(tmp_path / "a.png", PIXELS, pnginfo=text)
    for name in ("b.jpg", "c.tif", "d.webp", "e.avif", "f.jxl", "g.jp2", "h.png"):
        resizecli.open(path).save(path := tmp_path / name)
        assert [path.read_bytes().count(f"The {key}: Zoë".encode()) for key in ("Description", "Copyright")] == [1, 1]


@needs_program("convert")
@pytest.mark.parametrize("suffix", [".tif", ".webp", ".png"])
def test_the_credits_as_imagemagick_stores_them(tmp_path, suffix):
    datasets = b"\x1c\x02\x19\0\x03one\x1c\x02\x74\0\x04Kept"
    extra = segment(0xED, b"Photoshop 3.0\0" + as_resource(0x0404, datasets))
    xmp = {"xmp": b'<rdf:RDF><rdf:Description dc:rights="Kept"/></rdf:RDF>'} if suffix == ".webp" else {}
    subprocess.run(
        ["convert", save_picture(tmp_path / "a.jpg", PIXELS, extra=extra, **xmp), f"b{suffix}"],
        cwd=tmp_path,
        check=True,
    )
    assert b"Kept" in resized(tmp_path / f"b{suffix}", "--scale", 0.5, suffix=".jpg").read_bytes()


def test_latin_1_in_xmp(tmp_path):
    path = save_picture(tmp_path / "a.jpg", PIXELS, xmp='<rdf:Description dc:rights="© Müller"/>'.encode("latin-1"))
    assert "© Müller".encode() in resized(path, "--scale", 0.5).read_bytes()


def test_exif_keeps_no_slack(tmp_path):
    tags = PIL.Image.Exif()
    tags[Base.Artist] = "Kept\0Secret, which was there before"
    output = resized(save_picture(tmp_path / "a.jpg", PIXELS, exif=tags.tobytes() + b"Secret"), "--scale", 0.5)
    assert (b"Kept" in output.read_bytes(), has_secret(output)) == (True, False)


def test_a_copy_keeps_no_unknown_part(tmp_path):
    data = save_picture(tmp_path / "a.jpg", PIXELS, progressive=True).read_bytes()
    last_scan = data.rindex(b"\xff\xda")
    parts = data[:2], segment(0xE5, b"Secret"), data[2:last_scan], segment(0xFE, b"Secret"), data[last_scan:], b"Secret"
    (tmp_path / "a.jpg").write_bytes(b"".join(parts))
    assert resized(tmp_path / "a.jpg", "--fit", 1600).read_bytes() == data

    data = save_picture(tmp_path / "a.gif", PIXELS).read_bytes()
    (tmp_path / "a.gif").write_bytes(data[:-1] + b"!\xfe\6Secret\0!\xff\x0bSecretData1\0;Secret")
    assert resized(tmp_path / "a.gif", "--fit", 1600).read_bytes() == data

    assert not has_secret(resized(save_picture(tmp_path / "a.j2k", PIXELS, comment="Secret"), "--fit", 1600))


def preview():
    file = BytesIO()
    PIL.Image.fromarray(PIXELS[::2, ::2]).save(file, "JPEG")
    return file.getvalue()


def in_maker_note(picture):
    tags = PIL.Image.Exif()
    tags[Base.Make], tags[IFD.Exif] = "OLYMPUS", {Base.MakerNote: b"Settings" + picture + b"Settings"}
    return {"exif": tags}


def in_xmp(name):
    return {"xmp": f'<rdf:Description {name}="{base64.b64encode(preview()).decode()}"/>'.encode()}


def in_png_text(key, value):
    text = PIL.PngImagePlugin.PngInfo()
    text.add_text(key, value)
    return {"pnginfo": text}


def in_raw_profile(name, data):
    return in_png_text(f"Raw profile type {name}", f"\n{name}\n{len(data)}\n{data.hex()}\n")


def as_resource(number, data):
    return b"8BIM" + struct.pack(">HxxI", number, len(data)) + data + bytes(len(data) % 2)


@pytest.mark.parametrize("options", [[], ["--keep-metadata"]], ids=["by default", "keeping metadata"])
@pytest.mark.parametrize(
    ("name", "metadata"),
    [
        ("a.jpg", in_maker_note(preview())),
        ("a.jpg", in_maker_note(b"\0" + preview()[1:2] + preview()[20:])),  # as Minolta spoils its start
        ("a.jpg", in_xmp("xmpGImg:image")),
        ("a.jpg", in_xmp("Maker:Original")),
        ("a.jpg", {"extra": segment(0xE3, preview())}),
        ("a.jpg", {"extra": segment(0xED, b"Photoshop 3.0\0" + as_resource(0x040C, preview()))}),
        ("a.png", in_raw_profile("8bim", as_resource(0x040C, preview()))),
        ("a.png", in_raw_profile("app3", preview())),
        ("a.png", in_png_text("Workflow", f"data:image/jpeg;base64,{base64.b64encode(preview()).decode()}")),
    ],
    ids=range(9),
)
def test_no_embedded_picture_outlives_a_crop(tmp_path, name, metadata, options):
    output = resized(save_picture(tmp_path / name, PIXELS, **metadata), "--region", "8x8+20+20", *options)
    assert len(output.read_bytes()) < 1000 + len(preview()) * ("exif" in metadata and bool(options))
    assert preview()[-200:] not in output.read_bytes()
    assert output.read_bytes().count(b"Settings") == 2 * ("exif" in metadata and bool(options))


@needs_shared
def test_a_thumbnail_is_not_mostly_the_makers_data(tmp_path):
    run("resize", CORPUS / "photos/dog_exif_extended_xmp_icc.jpg", "-o", tmp_path / "a.jpg", "--fit", 200)
    assert (tmp_path / "a.jpg").stat().st_size < 16_000


@needs_program("exiftool")
def test_long_xmp_is_split_and_joined(tmp_path):
    spaces = 'xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#" xmlns:dc="http://purl.org/dc/elements/1.1/"'
    long = "0123456789" * 15_000
    text = PIL.PngImagePlugin.PngInfo()
    text.add_itxt(
        "XML:com.adobe.xmp", f'<rdf:RDF {spaces}><rdf:Description dc:source="a{long}" dc:format="b"/></rdf:RDF>'
    )
    path = save_picture(tmp_path / "a.png", PIXELS, pnginfo=text)
    for name in ("b.jpg", "c.jpg", "d.webp"):
        resizecli.open(path).resize(scale=0.9).save(path := tmp_path / name, keep_metadata=True)
    found = json.loads(exiftool("-json", "-Source", "-Format", "-Warning", *sorted(tmp_path.iterdir())))
    assert [list(tags.values())[1:] for tags in found] == [[f"a{long}", "b"]] * 4


@pytest.mark.parametrize(
    "packet",
    [
        b"<xmp:Thumbnails>" * 100_000,
        b"<a>" + b"<exif:GPSLatitude a='Secret'" * 100_000,
        b"<a>" + b"<b/>" * 600_000 + b"</a>",
        b'<!DOCTYPE a [<!ENTITY b "Secret">]><dc:title>&b;</dc:title>',
    ],
    ids=["unclosed", "unfinished", "too many", "entities"],
)
@pytest.mark.parametrize("options", [[], ["--keep-metadata", "--strip-location"]])
def test_xmp_that_cannot_be_read_is_dropped(tmp_path, packet, options):
    path = save_picture(tmp_path / "a.png", PIXELS, **in_png_text("XML:com.adobe.xmp", packet.decode()))
    result = run("resize", path, "-o", tmp_path / "b.png", "--scale", 0.5, *options)
    assert "XMP" in result.stderr
    assert b"XML" not in (tmp_path / "b.png").read_bytes()


DICOM_KEYS = {"0010|0010": "Secret", "0010|0020": "Secret", "0008|0080": "Secret", "0008|0020": "Secret"}
DICOM_KEYS |= {"ITK_FileNotes": "Secret", "Operator": "Secret", "0008|1090": "Kept", "Segment0_Name": "Kept"}


def write_nrrd(path):
    nrrd.write(str(path), VOXELS, DICOM_KEYS | {"encoding": "raw", "content": "Kept"})
    path.write_bytes(path.read_bytes().replace(b"# on ", b"# Secret ", 1))


def write_metaimage(path):
    lines = {"NDims": 3, "DimSize": "10 8 6", "ElementType": "MET_SHORT", **DICOM_KEYS, "ElementDataFile": "LOCAL"}
    path.write_bytes("".join(f"{key} = {value}\n" for key, value in lines.items()).encode() + VOXELS.tobytes())


def write_nifti(path):
    image = nibabel.Nifti1Image(VOXELS, np.eye(4))
    for name in ("aux_file", "db_name", "data_type"):
        image.header[name] = "Secret"
    image.header["descrip"], image.header["intent_name"] = "Kept\0Secret", "Kept"
    spectra = {"ResonantNucleus": ["Kept"], "PatientName": "Secret", "dim_5_header": {"PatientID": "Secret"}}
    for code, content in ((6, b"Secret"), (4, b"Secret"), (44, json.dumps(spectra).encode())):
        image.header.extensions.append(nibabel.nifti1.Nifti1Extension(code, content))
    image.to_filename(path)


def write_mgh(path):
    def tag(number, content):
        return struct.pack(">iq", number, len(content)) + content

    colours = struct.pack(">4i6s3i4s4i", 1, -2, 2, 6, b"Secret", 1, 1, 4, b"Kept", 9, 9, 9, 0)
    header_and_scan = nibabel.MGHImage(VOXELS, np.eye(4)).to_bytes()
    path.write_bytes(header_and_scan + tag(31, b"Secret") + tag(41, b"Kept") + colours + tag(3, b"Secret"))


def write_mrc(path):
    with mrcfile.new(path, VOXELS) as file:
        file.add_label("Secret")
        file.add_label("Tilt axis angle = 85.3, Kept")


def write_ome(path):
    tifffile.imwrite(path, VOXELS, metadata={"axes": "ZYX", "Name": "Kept", "Channel": {"Name": "Kept"}})
    more = """<!-- Secret --><Experimenter ID="Experimenter:0" LastName="Secret"/>
    <Project ID="Project:0" Name="Secret"/>
    <Instrument ID="Instrument:0"><Microscope Model="Kept" SerialNumber="Secret"/></Instrument><Image """
    notes = """<StructuredAnnotations><MapAnnotation ID="Annotation:0"><Value><M K="Patient">Secret</M></Value>
    </MapAnnotation></StructuredAnnotations></OME>"""
    tifffile.tiffcomment(path, tifffile.tiffcomment(path).replace("<Image ", more).replace("</OME>", notes))


def write_imagej(path):
    extras = {"Info": "Secret", "Properties": {"a": "Secret"}, "Labels": ["Kept\nPatient's Name: Secret"] * 6}
    tifffile.imwrite(path, VOXELS, imagej=True, metadata={"axes": "ZYX", "donor": "Secret", **extras})


def write_shaped(path):
    tifffile.imwrite(path, VOXELS, metadata={"axes": "ZYX", "donor": "Secret"}, extratags=[(315, "s", 0, "Kept", True)])


def write_geotiff(path):
    items = """<GDALMetadata><Item name="EXIF_GPSLatitude">Secret</Item><Item name="OWNER">Secret</Item>
    <Item name="DESCRIPTION" sample="0" role="description">Kept</Item></GDALMetadata>"""
    tags = [(42112, "s", 0, items), (33550, "d", 3, (1, 1, 0)), (33922, "d", 6, (0, 0, 0, 5, 6, 0))]
    tifffile.imwrite(path, VOXELS[0], extratags=tags, metadata=None)


WRITERS = {
    "a.nrrd": write_nrrd,
    "a.mha": write_metaimage,
    "a.nii": write_nifti,
    "a.mgh": write_mgh,
    "a.mrc": write_mrc,
    "a.ome.tif": write_ome,
    "imagej.tif": write_imagej,
    "shaped.tif": write_shaped,
    "map.tif": write_geotiff,
}


@pytest.mark.parametrize("name", WRITERS)
def test_the_headers_of_volumes_and_stacks(tmp_path, name):
    def counts(path):
        return [sum(path.read_bytes().count(word.encode(code)) for code in ("ascii", "utf-16-le")) for word in words]

    path, words = tmp_path / name, ("Secret", "Kept")
    WRITERS[name](path)
    secrets, kept = counts(path)
    scale = ["--scale", "0.5" if name == "map.tif" else "0.5x0.5x1"]
    assert counts(resized(path, *scale)) == [0, kept]
    assert counts(resized(path, *scale, "--strip")) == [0, 0]
    assert counts(resized(path, *scale, "--keep-metadata")) == [secrets, kept]
    run("resize", path, "-o", path, *scale, "--overwrite")
    assert counts(path) == [secrets, kept]


def test_a_store(tmp_path):
    pytest.importorskip("tensorstore")
    channel = {"label": "Kept", "color": "FF0000", "window": {"start": 0, "end": 9}, "operator": "Secret"}
    store = by_hand.image(
        tmp_path / "a.zarr", omero={"channels": [channel], "rdefs": {"donor": "Secret"}}, donor="Secret"
    )
    for options, expected in (([], [False, True]), (["--strip"], [False, False]), (["--keep-metadata"], [True, True])):
        text = (resized(store, "--scale", 0.5, *options) / ".zattrs").read_text()
        assert [word in text for word in ("Secret", "Kept")] == expected


def test_a_maps_coordinates_are_geometry(tmp_path):
    write_geotiff(tmp_path / "a.tif")
    for options, is_placed in (([], True), (["--strip-location"], False)):
        with tifffile.TiffFile(resized(tmp_path / "a.tif", "--scale", 0.5, *options)) as result:
            assert (33922 in result.pages.first.tags) == is_placed


def test_a_gzip_header_names_no_file(tmp_path):
    write_nifti(tmp_path / "a.nii")
    with gzip.open(tmp_path / "Secret.nii.gz", "wb") as file:
        file.write((tmp_path / "a.nii").read_bytes())
    assert not has_secret(resized(tmp_path / "Secret.nii.gz", "--scale", 0.5))
