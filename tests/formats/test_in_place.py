"""Work in place loses only resolution, and samples that do not change are not encoded again."""

import struct
from io import BytesIO

import imagecodecs
import nibabel
import numpy as np
import PIL.Image
import PIL.ImageOps
import PIL.PngImagePlugin
import pytest
import tifffile
from PIL.ExifTags import GPS, IFD, Base

import resizecli
from tests.batch.running import contents
from tests.formats.pictures import segment
from tests.support import CORPUS, json_lines, load_picture, needs_shared, noise, run, save_picture

PIXELS = noise((48, 64, 3), "u1")
LOSSY = [".jpg", ".webp", ".avif", ".jp2", ".jxl"]


def tags(orientation=1, located=True):
    made = PIL.Image.Exif()
    made[Base.Orientation], made[IFD.Exif] = orientation, {Base.BodySerialNumber: "Serial"}
    if located:
        made[IFD.GPSInfo] = {GPS.GPSMapDatum: "Place"}
    return made


def photo(path, pixels=PIXELS, **options):
    """Save a lossy picture with a serial number and a location."""
    source = save_picture(path.with_name("source.png"), pixels, exif=tags(**options))
    resizecli.open(source, auto_orient=False).save(path, quality=40, keep_metadata=True)
    source.unlink()
    return path


def decoded(path):
    return imagecodecs.jpegxl_decode(path.read_bytes()) if path.suffix == ".jxl" else load_picture(path)


def stamps(folder):
    return {path.name: (path.stat().st_ino, path.stat().st_mtime_ns) for path in folder.iterdir()}


def in_place(path, *options, status=0):
    return run("resize", path, "-o", path, "--overwrite", *options, status=status)


@pytest.mark.parametrize("suffix", LOSSY)
@pytest.mark.parametrize("options", ["--fit 1600", "--strip-location", "--strip", "--scale 1 --no-labels"])
def test_unchanged_samples_are_not_encoded_again(tmp_path, suffix, options):
    path, output = photo(tmp_path / f"a{suffix}"), tmp_path / f"b{suffix}"
    run("resize", path, "-o", output, *options.split())
    assert np.array_equal(decoded(output), decoded(path))
    assert output.stat().st_size <= path.stat().st_size
    assert b"Serial" not in output.read_bytes()


@pytest.mark.parametrize("options", ["--fit 1600 --quality 40", "--canvas 66", "--colour grey"])
def test_what_changes_is_encoded(tmp_path, options):
    path = photo(tmp_path / "a.jpg")
    run("resize", path, "-o", tmp_path / "b.jpg", *options.split())
    assert path.read_bytes()[-500:] != (tmp_path / "b.jpg").read_bytes()[-500:]


def test_each_of_several_outputs_is_copied_or_not_by_itself(tmp_path):
    path = photo(tmp_path / "a.jpg")
    run("resize", path, "-o", tmp_path / "out", "--fit", 32, "--fit", 99, "--name", "{width}{ext}")
    assert np.array_equal(decoded(tmp_path / "out/64.jpg"), decoded(path))
    assert decoded(tmp_path / "out/32.jpg").shape == (24, 32, 3)


@pytest.mark.parametrize("settings", [{"keep_rgb": True}, {"progressive": True}, {"restart_marker_blocks": 2}])
@pytest.mark.parametrize("mode", ["RGB", "CMYK"])
def test_a_copy_keeps_how_its_colours_are_coded(tmp_path, mode, settings):
    PIL.Image.fromarray(PIXELS).convert(mode).save(tmp_path / "a.jpg", **settings)
    resizecli.open(tmp_path / "a.jpg").save(tmp_path / "b.jpg")
    assert np.array_equal(decoded(tmp_path / "b.jpg"), decoded(tmp_path / "a.jpg"))


def test_alpha_and_frames_are_copied(tmp_path):
    first, *rest = (PIL.Image.fromarray(noise((24, 32, 4), "u1", seed)) for seed in range(3))
    for suffix in (".webp", ".avif", ".gif"):
        first.save(tmp_path / f"a{suffix}", save_all=True, append_images=rest, duration=50, exif=tags().tobytes())
        resizecli.open(tmp_path / f"a{suffix}").resize(fit=99).save(tmp_path / f"b{suffix}")
        before, after = (np.asarray(resizecli.open(tmp_path / f"{name}{suffix}")) for name in "ab")
        assert (before.shape, b"Place" in (tmp_path / f"b{suffix}").read_bytes()) == ((3, 24, 32, 4), False)
        assert np.array_equal(before, after)


def test_a_turned_photo_is_made_upright_only_among_the_outputs_of_a_target(tmp_path):
    path, output = photo(tmp_path / "a.jpg", orientation=6), tmp_path / "b.jpg"
    for options, is_copied in (("--strip-location", True), ("--fit 1600", False), ("--strip", False)):
        run("resize", path, "-o", output, "--overwrite", *options.split())
        with PIL.Image.open(output) as result:
            assert PIL.ImageOps.exif_transpose(result).size == (48, 64)
        assert np.array_equal(decoded(output), decoded(path)) == is_copied


def test_a_damaged_file_is_not_copied(tmp_path):
    path = photo(tmp_path / "a.jpg")
    path.write_bytes(path.read_bytes()[:-300])
    assert "truncated" in run("resize", path, "-o", tmp_path / "b.jpg", "--fit", 1600, status=1).stderr
    assert "truncated" in in_place(path, "--fit", 1600, status=1).stderr
    assert list(stamps(tmp_path)) == ["a.jpg"]


def test_only_the_large_uploads_are_touched(tmp_path):
    for suffix in LOSSY:
        photo(tmp_path / f"small{suffix}", orientation=6)
        photo(tmp_path / f"large{suffix}", noise((120, 160, 3), "u1"))
    for suffix in (".png", ".gif", ".tif", ".bmp", ".ppm"):
        save_picture(tmp_path / f"small{suffix}", PIXELS)
    nibabel.Nifti1Image(noise((8, 8, 8), "i2"), np.eye(4)).to_filename(tmp_path / "small.nii.gz")
    two_views(tmp_path / "small-stereo.jpg")
    alpha_named_jpeg(tmp_path / "small-misnamed.jpg")
    before = stamps(tmp_path)

    records = json_lines(in_place(tmp_path, "--fit", 80, "--json"))
    assert [(record["status"], record["notes"]) for record in records] == [("ok", [])] * len(before)
    assert {name for name, stamp in stamps(tmp_path).items() if stamp != before[name]} == {f"large{s}" for s in LOSSY}
    for path in tmp_path.glob("large*"):
        assert decoded(path).shape == (60, 80, 3)
        assert (b"Serial" in path.read_bytes(), b"Place" in path.read_bytes()) == (True, True)


def test_stripping_the_location_in_place_touches_only_what_has_one(tmp_path):
    for suffix in LOSSY:
        photo(tmp_path / f"located{suffix}", orientation=6)
        photo(tmp_path / f"other{suffix}", located=False)
    save_picture(tmp_path / "other.png", PIXELS)
    second_exif = segment(0xE1, tags().tobytes())
    save_picture(tmp_path / "located-twice.jpg", PIXELS, exif=tags(located=False), extra=second_exif)
    before, pixels = stamps(tmp_path), {path: decoded(path) for path in tmp_path.iterdir()}

    in_place(tmp_path, "--strip-location")
    for path in tmp_path.iterdir():
        assert (stamps(tmp_path)[path.name] == before[path.name]) == path.name.startswith("other")
        assert np.array_equal(decoded(path), pixels[path])
        assert b"Place" not in path.read_bytes()
        assert b"Serial" in path.read_bytes() or path.suffix == ".png" or "twice" in path.name


def two_views(path, **options):
    first, second = PIL.Image.fromarray(PIXELS), PIL.Image.fromarray(PIXELS[::-2, ::2])
    second.encoderinfo = {"exif": b""}
    first.save(path, "MPO", save_all=True, append_images=[second], **options)
    return path


def motion_photo(path):
    save_picture(path, PIXELS, xmp=b'<rdf:Description GCamera:MotionPhoto="1"/>')
    path.write_bytes(path.read_bytes() + b"\0\0\0\x18ftypmp42")


def unannounced_picture(path):
    path.write_bytes(save_picture(path, PIXELS).read_bytes() * 2)


def twelve_bits(path):
    path.write_bytes(imagecodecs.jpeg_encode(noise((48, 64), "u2") >> 4, bitspersample=12))


def with_layers(path):
    tifffile.imwrite(path, PIXELS, extratags=[(37724, 7, 6, b"Layers")])


def with_makers_tag(path):
    tifffile.imwrite(path, PIXELS, extratags=[(65001, "s", 0, "An instrument's record")])


def with_regions_of_interest(path):
    tifffile.imwrite(path, PIXELS[..., 0], imagej=True, metadata={"ROI": b"Iout" + bytes(60)})


def alpha_named_jpeg(path):
    save_picture(path, noise((48, 64, 4), "u1"), format="PNG")


def two_pictures(path):
    path.write_bytes(save_picture(path, PIXELS).read_bytes() * 2)


def avif_with_gain_map(path):
    """The item of the EXIF stands in for a gain map's."""
    path.write_bytes(save_picture(path, PIXELS, exif=tags()).read_bytes().replace(b"ExifExif", b"tmapExif"))


def with_preview(path):
    with PIL.Image.open(two_views(path)) as picture:
        _, second = picture.mpinfo[0xB002]
    entry = struct.pack("<II", second["Size"], second["DataOffset"])
    path.write_bytes(path.read_bytes().replace(bytes(4) + entry, struct.pack("<I", 0x010002) + entry))
    return path


def video_behind_preview(path):
    path.write_bytes(with_preview(path).read_bytes() + b"\0\0\0\x18ftypmp42")


def second_xmp(path):
    save_picture(path, PIXELS, xmp=b"<a>b</a>", extra=segment(0xE1, b"http://ns.adobe.com/xap/1.0/\0<c>d</c>"))


def with_trailer(path):
    path.write_bytes(save_picture(path, PIXELS).read_bytes() + b"An archive")


def with_comment(path):
    save_picture(path, PIXELS, comment="Mine")


def still_beside_animation(path):
    first, *rest = (PIL.Image.fromarray(np.roll(PIXELS, shift)) for shift in range(3))
    first.save(path, save_all=True, append_images=rest, default_image=True)


def pages_with_text(path):
    with tifffile.TiffWriter(path) as tiff:
        for text in ("One", "Two"):
            tiff.write(PIXELS, description=text, metadata=None, subfiletype=2)


def picture_below_page(path):
    with tifffile.TiffWriter(path) as tiff:
        tiff.write(PIXELS, subifds=1, metadata=None)
        tiff.write(PIXELS[::-1], metadata=None)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.jpg", video_behind_preview),
        ("a.jpg", second_xmp),
        *((f"a{suffix}", with_trailer) for suffix in (".png", ".gif", ".webp")),
        *((f"a{suffix}", with_comment) for suffix in (".jp2", ".j2k")),
        ("a.png", still_beside_animation),
        ("a.tif", pages_with_text),
        ("a.tif", picture_below_page),
        ("a.jpg", two_views),
        ("a.jpg", motion_photo),
        ("a.jpg", unannounced_picture),
        ("a.jpg", twelve_bits),
        ("a.jpg", alpha_named_jpeg),
        ("a.tif", with_layers),
        ("a.tif", with_makers_tag),
        ("a.tif", with_regions_of_interest),
        ("a.ppm", two_pictures),
        ("a.avif", avif_with_gain_map),
    ],
)
def test_what_would_be_lost_in_place_is_refused(tmp_path, name, write):
    write(path := tmp_path / name)
    before = contents(tmp_path)
    for options in ([], ["--dry-run"]):
        assert "--strip" in in_place(path, "--scale", 0.5, *options, status=1).stderr
    with pytest.raises(resizecli.ResizeError, match="strip=True"):
        resizecli.open(path).resize(scale=0.5).save(path, overwrite=True)
    assert contents(tmp_path) == before
    in_place(path, "--scale", 0.5, "--strip")
    assert resizecli.open(path).size == (32, 24)


@needs_shared
def test_a_gain_map_is_refused_or_carried_over(tmp_path):
    for name in ("apple_gainmap_new.jpg", "paris_exif_xmp_gainmap_littleendian.jpg"):
        (path := tmp_path / name).write_bytes(old := (CORPUS / "jpeg" / name).read_bytes())
        assert "gain map" in in_place(path, "--scale", 0.5, status=1).stderr
        assert path.read_bytes() == old
        in_place(path, "--strip-location")
        assert (path.read_bytes()[-2000:], json_lines(run("info", path, "--json"))[0]["location"]) == (
            old[-2000:],
            False,
        )


def test_further_pictures_stay_where_their_list_says(tmp_path):
    path = two_views(tmp_path / "a.jpg", xmp=b'<rdf:Description exif:GPSLatitude="Place" dc:format="Kept"/>')
    second = path.read_bytes()[path.read_bytes().rindex(b"\xff\xd8\xff") :]
    path.write_bytes(
        path.read_bytes().removesuffix(second) + second.replace(b'GPSLatitude="Place', b'Somethingxx="Other')
    )
    with PIL.Image.open(BytesIO(path.read_bytes())) as old:
        in_place(path, "--strip-location")
        with PIL.Image.open(path) as new:
            for frame in range(2):
                old.seek(frame), new.seek(frame)
                assert np.array_equal(np.asarray(new), np.asarray(old))
    assert b"Place" not in path.read_bytes()


def test_further_pictures_with_a_location_of_their_own_are_refused(tmp_path):
    path = save_picture(tmp_path / "a.jpg", PIXELS)
    path.write_bytes(path.read_bytes() + photo(tmp_path / "b.jpg").read_bytes())
    assert "--strip" in in_place(path, "--strip-location", status=1).stderr


def test_a_cameras_preview_is_only_resolution(tmp_path):
    path = with_preview(tmp_path / "a.jpg")
    in_place(path, "--scale", 0.5)
    assert path.read_bytes().count(b"\xff\xd8\xff") == 1


def with_unknown_parts(path):
    """Save a picture with parts that we do not interpret, each of which says Kept. Return how many they are."""
    resource = b"8BIM\x07\xd0\0\0\0\0\0\4Kept"  # a clipping path
    if path.suffix == ".jpg":
        extra = (
            segment(0xEC, b"Ducky Kept")
            + segment(0xFE, b"Kept \x93\xfa")
            + segment(0xED, b"Photoshop 3.0\0" + resource)
        )
        path.write_bytes(save_picture(path, PIXELS, comment="Kept", extra=extra).read_bytes() + b"Kept")
    elif path.suffix == ".png":
        info = PIL.PngImagePlugin.PngInfo()
        info.add(b"prVt", b"Kept")
        info.add_text("parameters", "Kept")
        save_picture(path, PIXELS, pnginfo=info)
    elif path.suffix == ".tif":
        extra = [(285, "s", 0, "Kept"), (316, "s", 0, "Kept"), (34377, 1, len(resource), resource)]
        tifffile.imwrite(path, PIXELS, extratags=extra, metadata=None, software="Kept")
    elif path.suffix == ".ppm":
        path.write_bytes(b"P6\n# Kept\n64 48\n255\n" + PIXELS.tobytes())
    elif path.suffix == ".gif":
        path.write_bytes(save_picture(path, PIXELS, comment="Kept").read_bytes()[:-1] + b"!\xff\x0bKeptData1.0\0;")
    elif path.suffix == ".webp":
        data = photo(path).read_bytes() + b"abcd\4\0\0\0Kept"
        path.write_bytes(b"RIFF" + struct.pack("<I", len(data) - 8) + data[8:])
    else:
        path.write_bytes(photo(path).read_bytes() + b"\0\0\0\x0cabcdKept")
    return path.read_bytes().count(b"Kept")


@pytest.mark.parametrize("suffix", [*LOSSY, ".png", ".tif", ".gif", ".ppm"])
def test_unknown_parts_stay_only_in_place(tmp_path, suffix):
    count = with_unknown_parts(path := tmp_path / f"a{suffix}")
    for target in (32, 99):
        resizecli.open(path).resize(fit=target).save(output := tmp_path / f"{target}{suffix}")
        assert b"Kept" not in output.read_bytes()
    assert "note" not in in_place(path, "--scale", 0.5).stderr
    assert (path.read_bytes().count(b"Kept"), decoded(path).shape[:2]) == (count, (24, 32))


def test_a_tiffs_colours_and_rating_stay(tmp_path):
    extra = [(318, "2I", 2, (3127, 10000, 3290, 10000)), (18246, "H", 1, 4), (286, "2I", 1, (1, 2))]
    tifffile.imwrite(path := tmp_path / "a.tif", PIXELS, extratags=extra, metadata=None)
    in_place(path, "--scale", 0.5)
    with PIL.Image.open(path) as result:
        assert (result.tag_v2[318], result.tag_v2[18246]) == (pytest.approx((0.3127, 0.329)), 4)


def test_the_reference_may_be_among_the_files(tmp_path):
    for number in range(6):
        save_picture(tmp_path / f"{number}.png", noise((20 + number, 30), "u1"))
    reference = tmp_path / "0.png"
    in_place(tmp_path, "--like", reference, "--compression", 1, "-j", 4)
    assert {decoded(path).shape for path in tmp_path.iterdir()} == {(20, 30)}
