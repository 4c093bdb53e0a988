"""Tar and zip files as inputs and outputs."""

import gzip
import io
import os
import random
import signal
import stat
import subprocess
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest

import resizecli
from tests.batch.running import contents, process, wait_until
from tests.formats.dicom_support import write_slices
from tests.places.datasets import encoded, members_of, mixed_tree, pack, samples, tar_bytes, write_files
from tests.support import load_picture, noise, run

HALF = "--scale 0.5"

# Runs the command, and prints the most small objects and scratch files that it has held at once.
MEASURED = """
import os, sys, tempfile
from resizecli.__main__ import main
tempfile.tempdir, peaks = tempfile.mkdtemp(dir="."), [(0, 0)]
def watch(event, arguments):
    if event == "shutil.rmtree":
        peaks.append((sys.getallocatedblocks(), sum(len(names) for _, _, names in os.walk(tempfile.tempdir))))
sys.addaudithook(watch)
leave, parent = os._exit, os.getpid()
os._exit = lambda status: (os.getpid() == parent and print(*map(max, zip(*peaks)), flush=True), leave(status))
main()
"""


@pytest.fixture
def tree(command):
    """The files of a mixed folder in no order, and the outputs that the folder itself gives."""
    files = list(mixed_tree("in").items())
    random.Random(1).shuffle(files)
    command(f"resize in -r -o plain {HALF}")
    return dict(files), contents(Path("plain"))


@pytest.mark.parametrize("suffix", [".tar", ".tar.gz", ".TGZ", ".tar.xz", ".tar.bz2", ".zip"])
def test_an_archive_gives_the_bytes_that_its_folder_does(command, tree, suffix):
    files, expected = tree
    pack(f"a{suffix}", files)
    command(f"resize a{suffix} -o out {HALF}")
    assert contents(Path("out")) == expected
    assert {"masks/1.png", "maps/sheet.pgw", "export/A.nii.gz", "bids/sub-1/dwi/sub-1_dwi.bval"} <= expected.keys()

    command(f"resize in -r -o b{suffix} {HALF}")
    assert members_of(f"b{suffix}") == expected
    command(f"resize a{suffix} -o c{suffix} {HALF}")
    others = ("notes.pdf", "bids/dwi.bval", "bids/dwi.json", "bids/dataset_description.json")
    assert members_of(f"c{suffix}") == expected | {name: files[name] for name in others}


@pytest.mark.parametrize(
    "options",
    [
        "--fit 8 --fit 12 --name {dir}/{width}/{stem}{ext} --copy *.txt",
        "--scale 0.5 --format png,tif --exclude old --masks m*.png",
        "--stack --scale 0.5",
        "--like in/{dir}/{stem}.png --labels --exclude old",
    ],
)
def test_options_mean_the_same_in_an_archive(command, options):
    files = {f"{folder}/{name}{n}.png": encoded(n, shape=(24, 32)) for folder, name in ("xa", "ym") for n in range(70)}
    files = {"x/a1.txt": b"one"} | files | {"x/old/a0.png": encoded(0), "x/a0.txt": b"zero"}
    write_files("in", files)
    command(f"resize in -r -o plain {options}")
    command(f"resize {pack('a.tar', files)} -o out {options}")
    assert contents(Path("out")) == contents(Path("plain")) != {}


def test_a_shard_keeps_its_order_and_webdataset_reads_it(command):
    members = samples(100)
    records = command(f"resize {pack('a.tar', members)} -o b.tar --fit 16 --format png --json").records
    result = members_of("b.tar")
    assert list(result) == [name.replace(".jpg", ".png") for name in members]
    assert all(result[name] == data for name, data in members.items() if not name.endswith(".jpg"))
    assert {(each["input"], each["output"]) for each in records if not each["copy"]} == {
        (f"a.tar/{number:05}.jpg", f"b.tar/{number:05}.png") for number in range(100)
    }
    assert b"jane" not in Path("b.tar").read_bytes()

    webdataset = pytest.importorskip("webdataset")
    read = list(webdataset.WebDataset("b.tar", shardshuffle=False).decode("rgb8"))
    assert [(each["txt"], each["json"]["id"]) for each in read] == [(f"caption {n}", n) for n in reversed(range(100))]
    assert np.array_equal(read[-1]["png"], resizecli.open(members["00000.jpg"]).resize(fit=16))


def test_a_sample_whose_image_fails_is_left_out_whole_and_named(command):
    members = samples(3) | {"00000.seg.png": b"no picture"}
    members["00002.jpg"] = members["00002.jpg"][:300]
    messages = command(f"resize {pack('a.tar', members)} -o b.tar {HALF}", status=1).messages
    assert list(members_of("b.tar")) == ["00001.txt", "00001.jpg", "00001.json"]
    assert "a.tar/00002.txt: it is left out with 00002.jpg, which is of the same sample" in messages
    assert "a.tar/00000.jpg: it is left out with 00000.seg.png" in messages
    assert "resizecli-" not in messages


def test_a_zipped_dicom_export_gives_its_series_and_none_of_its_other_files(command):
    write_slices(Path("in/DICOM/1"), noise((4, 8, 8), "int16"), SeriesNumber=1, PatientName="Doe")
    write_slices(Path("in/DICOM/2"), noise((5, 8, 8), "int16"), SeriesNumber=2, SeriesInstanceUID="1.2.4")
    pack("export.zip", contents(Path("in")) | {"DICOMDIR": bytes(128) + b"DICM Doe", "INDEX.HTM": b"Doe"})
    command(f"resize in -r -o plain {HALF}")
    command(f"resize export.zip -o out.zip {HALF}")
    assert members_of("out.zip") == contents(Path("plain"))
    assert sorted(members_of("out.zip")) == ["DICOM/1.nii.gz", "DICOM/2.nii.gz"]

    command(f"resize export.zip -o two.nii.gz --series 2 {HALF}")
    assert Path("two.nii.gz").read_bytes() == Path("plain/DICOM/2.nii.gz").read_bytes()
    assert resizecli.open("export.zip", series=2).size == (8, 8, 5)
    described = {each["input"] for each in command("info export.zip --json").records}
    assert described == {"export.zip/DICOM/1", "export.zip/DICOM/2"}
    assert (
        "no series matches --series 7; there are 1"
        in command(f"resize export.zip -o o --series 7 {HALF}", status=1).messages
    )
    with pytest.raises(resizecli.ResizeError, match="several images"):
        resizecli.open("export.zip")

    pack("flat.zip", contents(Path("in/DICOM/1")))
    command(f"resize flat.zip -o flat {HALF}")
    assert list(contents(Path("flat"))) == ["flat.nii.gz"]


@pytest.mark.parametrize(("count", "jobs"), [(3, 2), (9, 2), (2, 1)])
def test_a_folder_of_shards_gives_a_shard_for_each(command, tmp_path, count, jobs):
    for number in range(count):
        pack(f"in/train/{number}.tar", samples(4, 4 * number) | {"._junk": b""})
        command(f"resize in/train/{number}.tar -o alone/train/{number}.tar {HALF}")
    Path("in/train/stats.txt").write_text("none")
    result = run("resize", "in", "-r", "-o", "out", "--scale", 0.5, "-j", jobs, cwd=tmp_path, new_process=True)
    assert contents(Path("out")) == contents(Path("alone"))
    assert f"resized {4 * count} files, {8 * count} copied, {count + 1} passed over" in result.stderr

    command(f"resize in -r -o all.tar {HALF}")
    assert len(members_of("all.tar")) == 12 * count


def test_archives_among_pictures_are_not_opened(command):
    write_files("in", {"sub/a.png": encoded(1), "backup.tar": tar_bytes(samples(1))})
    messages = command(f"resize in -r -o out {HALF}").messages
    assert list(contents(Path("out"))) == ["sub/a.png"]
    assert "note: in/backup.tar: an archive that lies among images is not opened" in messages


def test_a_shard_is_the_unit_of_resuming(command):
    for number in range(3):
        pack(f"in/{number}.tar", samples(3))
    command(f"resize in -o out {HALF}")
    whole = contents(Path("out"))
    assert (
        "out/0.tar exists; add --overwrite or --skip-existing" in command(f"resize in -o out {HALF}", status=1).messages
    )
    Path("out/1.tar").unlink()
    assert "resized 3 files, 6 copied, 2 skipped" in command(f"resize in -o out {HALF} --skip-existing").messages

    Path("out/1.tar").write_bytes(whole["1.tar"][:4096])
    os.utime("out/2.tar", (1, 1))
    messages = command("resize in -o out --scale 0.25 --skip-existing", status=1).messages
    assert "out/0.tar exists, but its 00002.jpg is 16x12 and not 8x6" in messages
    assert "out/1.tar exists, but cannot be read" in messages
    assert "out/2.tar exists, but is older than its input" in messages
    assert "1 skipped" in command(f"resize in -o out {HALF} --skip-existing --overwrite").messages
    assert contents(Path("out")) == whole


def test_a_killed_run_leaves_no_half_shard_and_is_finished_by_the_next(command, tmp_path):
    for number in range(3):
        pack(f"in/{number}.tar", samples(100))
    command(f"resize in -o whole {HALF}")
    arguments = ("-m", "resizecli", "resize", "in", "-o", "out", "--scale", 0.5, "--json")
    with process(*arguments, pipesize=4096, bufsize=0, env=os.environ | {"TMPDIR": str(tmp_path)}) as child:
        while b"in/1.tar" not in child.stdout.readline():
            pass
    finished = {name: data for name, data in contents(Path("out")).items() if not name.startswith(".")}
    assert 0 < len(finished) < 3
    assert finished.items() <= contents(Path("whole")).items()
    wait_until(
        lambda: run(*arguments[2:], "--skip-existing", status=None).returncode == 0
    )  # Workers leave in a moment.
    assert contents(Path("out")) == contents(Path("whole"))


def test_an_archive_is_never_replaced_by_its_own_result(command):
    before = pack("in/a.tar", samples(2)).read_bytes()
    for line in ("in/a.tar -o in/a.tar", "in -o in", f"in/a.tar {pack('b.tar', samples(1, 5))} -o in/a.tar"):
        assert "is never replaced" in command(f"resize {line} {HALF} --overwrite", status=1).messages
    assert contents(Path("in")) == {"a.tar": before}


@pytest.mark.parametrize("packer", [bytes, gzip.compress])
def test_a_tar_streams_through_pipes(command, packer):
    members = samples(400)
    command(f"resize {pack('a.tar', members)} -o b.tar {HALF}")
    data = packer(Path("a.tar").read_bytes())
    arguments = ("-m", "resizecli", "resize", "-", "-o", "-", "--scale", 0.5, "-j", 1)
    with Path("c.tar").open("wb") as output, process(*arguments, stdin=subprocess.PIPE, stdout=output) as child:
        child.stdin.write(data[:-100])
        child.stdin.flush()
        wait_until(lambda: Path("c.tar").stat().st_size)  # Results come before the input has ended.
        child.stdin.write(data[-100:])
        child.stdin.close()
        assert child.wait() == 0
    assert Path("c.tar").read_bytes() == Path("b.tar").read_bytes()


def test_a_pipe_takes_a_sorted_tree_and_refuses_a_companion_that_comes_too_late(command, tree):
    files, expected = tree
    run("resize", "-", "-o", "out", "--scale", 0.5, input=tar_bytes(dict(sorted(files.items()))))
    assert contents(Path("out")) == expected
    run("resize", "-", "-o", "zipped", "--scale", 0.5, input=pack("a.zip", files).read_bytes())
    assert contents(Path("zipped")) == expected

    late = {"a.png": encoded(0)} | samples(50) | {"a.pgw": files["maps/sheet.pgw"]}
    result = run("resize", "-", "-o", "late.tar", "--scale", 0.5, input=tar_bytes(late), status=1)
    assert "a.pgw comes long after files that it belongs with" in result.stderr
    assert not Path("late.tar").exists()


def test_joined_tar_files_are_read_whole(command):
    Path("a.tar").write_bytes(tar_bytes(samples(2)) + tar_bytes(samples(2, 2), format=tarfile.GNU_FORMAT))
    command(f"resize a.tar -o b.tar {HALF}")
    assert len(members_of("b.tar")) == 12


@pytest.mark.parametrize("damage", ["in a member", "between members", "header", "checksum", "zip"])
def test_a_damaged_archive_gives_no_output(command, damage):
    data = tar_bytes(samples(30), format=tarfile.USTAR_FORMAT)
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        at = archive.getmembers()[70].offset
    packed = gzip.compress(data)
    Path("a.tar").write_bytes(
        {
            "in a member": data[: at + 600],
            "between members": data[:at],
            "header": data[:at] + b"x" + data[at + 1 :],
            "checksum": packed[:-8] + bytes(4) + packed[-4:],
            "zip": pack("a.zip", samples(30)).read_bytes()[:-30],
        }[damage]
    )
    for source, options in (("a.tar", {}), ("-", {"input": Path("a.tar").read_bytes()})):
        result = run("resize", source, "-o", "out/b.tar", "--scale", 0.5, status=1, **options)
        assert "the file is damaged" in result.stderr or "the file is truncated" in result.stderr
        assert contents(Path("out")) == {}


def test_names_stay_inside_the_output_and_links_are_not_followed(command, tmp_path):
    secret = tmp_path / "secret.png"
    secret.write_bytes(encoded(9))
    (tmp_path / "secret.raw").write_bytes(bytes(16))
    link, hard, device = (tarfile.TarInfo() for _ in range(3))
    link.type, link.linkname, hard.type, hard.linkname = tarfile.SYMTYPE, str(secret), tarfile.LNKTYPE, "./fine.png"
    device.type = tarfile.FIFOTYPE
    header = f"NRRD0004\ntype: uchar\ndimension: 2\nsizes: 4 4\nencoding: raw\ndata file: {tmp_path}/secret.raw\n"
    members = [
        ("./fine.png", encoded(1)),
        ("/rooted/a.png", encoded(2)),
        ("../up.png", encoded(3)),
        ("pipe.png", device),
    ]
    members += [("link.png", link), ("hard.png", hard), ("fine.png", encoded(4)), ("scan/a.nhdr", header.encode())]
    Path("a.tar").write_bytes(tar_bytes(members))
    records = command(f"resize a.tar -o deep/out {HALF} --json", status=1).records
    assert contents(Path("deep")).keys() == {"out/fine.png", "out/rooted/a.png"}
    assert np.array_equal(load_picture("deep/out/fine.png"), resizecli.open(encoded(1)).resize(scale=0.5))
    assert {each["input"]: each["error"][:24] for each in records if each["error"]} == {
        "a.tar/../up.png": "its name leads outside t",
        "a.tar/link.png": "it is a link, which is n",
        "a.tar/hard.png": "it is a link, which is n",
        "a.tar/fine.png": "another member has this ",
        "a.tar/scan/a.nhdr": "its header names a file ",
    }

    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.writestr("..\\up.png", encoded(1))
        archive.writestr("windows\\a.png", encoded(1))
        (info := zipfile.ZipInfo("link.png")).external_attr = (stat.S_IFLNK | 0o777) << 16
        archive.writestr(info, str(secret))
    command(f"resize a.zip -o zipped/out {HALF}", status=1)
    assert contents(Path("zipped")).keys() == {"out/windows/a.png"}


def test_a_zip_from_macos_keeps_its_names_and_a_damaged_member_fails_alone(command):
    with zipfile.ZipFile("a.zip", "w") as archive:
        for name, data in {"cafXX.png": encoded(1), "__MACOSX/._cafXX.png": b"fork", "bad.png": encoded(2)}.items():
            archive.writestr(name, data)
    data = Path("a.zip").read_bytes().replace(b"XX.png", "é.png".encode())
    Path("a.zip").write_bytes(data.replace(encoded(2), encoded(2)[:-1] + b"!"))
    assert "a.zip/bad.png: the archive cannot be read" in command(f"resize a.zip -o b.zip {HALF}", status=1).messages
    assert list(members_of("b.zip")) == ["café.png"]


def test_inflation_past_the_limit_is_refused_before_anything_is_unpacked(command):
    (info := tarfile.TarInfo("a.nii")).size = 1 << 40
    Path("a.tar.gz").write_bytes(gzip.compress(info.tobuf(tarfile.GNU_FORMAT) + bytes(1 << 20)))
    assert "unpacks to more than 1 GB and 2,000 times" in command(f"resize a.tar.gz -o out {HALF}", status=1).messages
    info.type, info.size = tarfile.XHDTYPE, 1 << 32
    Path("b.tar").write_bytes(gzip.compress(info.tobuf(tarfile.GNU_FORMAT) + bytes(40 << 20), 1))
    assert "past the limit" in command(f"resize b.tar -o out {HALF}", status=1).messages


def test_two_members_never_share_an_output(command):
    pack("a.tar", {"a.png": encoded(1)} | samples(40) | {"a.jpg": encoded(2, "JPEG")})
    messages = command(f"resize a.tar -o out --format png --overwrite {HALF}", status=1).messages
    assert "a.tar/a.jpg: a.tar/a.png becomes out/a.png too" in messages
    assert np.array_equal(load_picture("out/a.png"), resizecli.open(encoded(1)).resize(scale=0.5))


def test_what_was_typed_is_not_ignored(command):
    pack("a.tar", samples(2))
    assert (
        "--masks *_seg.png matches no input"
        in command(f"resize a.tar -o b.tar --masks *_seg.png {HALF}", status=2).messages
    )
    assert (
        "note: --exclude old matches nothing"
        in command(f"resize a.tar -o c.tar --exclude old {HALF} --dry-run").messages
    )
    pack("empty.zip", {"a.txt": b"only text"})
    assert "holds no pictures or volumes" in command(f"resize empty.zip -o d.zip {HALF}", status=1).messages
    assert sorted(os.listdir()) == ["a.tar", "empty.zip"]


def test_the_other_commands_and_the_median_read_archives(command):
    for number, spacing in enumerate((1, 2, 4)):
        resizecli.open(noise((8, 8, 8), "int16"), axes="XYZ", spacing=spacing).save(f"in/{number}.nii")
    pack("a.zip", contents(Path("in")))
    assert "the median spacing is 2x2x2 mm" in command("resize a.zip -o out --spacing median").messages
    assert command("compare in a.zip").output.count("identical") == 3
    command("preview a.zip -o sheet.png")
    pack("one.tar", {"1.nii": Path("in/1.nii").read_bytes()})
    command("resize in/0.nii -o like.nii --like one.tar")
    assert resizecli.open("like.nii").spacing == (2, 2, 2)


def test_ctrl_c_leaves_nothing_behind(command, tmp_path):
    pack("a.tar", samples(300))
    (tmp_path / "tmp").mkdir()
    arguments = ("-m", "resizecli", "resize", "a.tar", "-o", "out/b.tar", "--scale", 0.5, "--json")
    with process(*arguments, pipesize=4096, bufsize=0, env=os.environ | {"TMPDIR": str(tmp_path / "tmp")}) as child:
        child.stdout.readline()
        child.send_signal(signal.SIGINT)
        child.communicate()
    assert (child.returncode, os.listdir("out"), os.listdir("tmp")) == (130, [], [])


@pytest.mark.parametrize("source", ["a.tar", "-"])
def test_memory_and_scratch_stay_level_with_ten_times_the_members(command, source):
    def peaks(count):
        """Of Python's objects, and of the files in the scratch folder."""
        picture = encoded(0, shape=(8, 8))
        pack("a.tar", dict((f"{n}.txt", b"x") if n % 10 else (f"{n}.png", picture) for n in range(count)))
        with (
            Path("a.tar").open("rb") as file,
            process(
                "-c", MEASURED, "resize", source, "-o", f"{count}.tar", "--scale", 0.5, "-j", 1, stdin=file
            ) as child,
        ):
            output, messages = child.communicate()
        assert child.returncode == 0, messages
        return list(map(int, output.split()))

    (few_objects, _), (many_objects, many_files) = peaks(2000), peaks(20_000)
    assert many_objects < few_objects + 15_000  # That is less than one for each further member.
    # How far the unpacking runs ahead depends on timing, up to 40 parcels of 64 members with their outputs.
    assert 0 < many_files < 3000


def saved(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def test_arrays_that_are_no_images_pass_through_a_shard(command):
    arrays = {"0.emb.npy": np.arange(512.0), "0.id.npy": np.array(7), "0.tokens.npy": np.ones((77, 8), "f4")}
    members = {"0.png": encoded(0), "0.depth.npy": saved(np.ones((24, 32)))}
    pack("a.tar", members := members | {name: saved(array) for name, array in arrays.items()})
    command("resize a.tar -o b.tar --fit 16x16 --copy *.tokens.npy")
    result = members_of("b.tar")
    assert list(result) == list(members)
    assert all(result[name] == members[name] for name in arrays)
    assert np.load(io.BytesIO(result["0.depth.npy"])).shape == (12, 16)


def test_each_target_gives_whole_samples(command):
    pack("a.tar", {f"{n}{ending}": encoded(n) for n in range(2) for ending in (".png", ".depth.png")})
    command("resize a.tar -o b.tar --size 8 --size 16 --name {width}/{stem}{ext}")
    assert list(members_of("b.tar")) == [
        f"{width}/{n}{ending}" for n in range(2) for width in (8, 16) for ending in (".png", ".depth.png")
    ]


@pytest.mark.parametrize(
    ("again", "lack"),
    [
        ("a.tar --size 8 --format png", "8/0.png"),
        ("a.tar --size 8 --size 16", "16/0.jpg"),
        ("a.tar b.tar --size 8", "8/1.png"),
    ],
)
def test_an_archive_that_lacks_an_output_is_not_skipped(command, again, lack):
    pack("a.tar", {"0.jpg": encoded(0, "JPEG"), "0.depth.png": encoded(1)})
    pack("b.tar", {"1.png": encoded(2)})
    naming = "-o all.tar --name {width}/{stem}{ext} --skip-existing"
    command(f"resize a.tar --size 8 {naming}")
    assert "1 skipped" in command(f"resize a.tar --size 8 {naming}").messages
    assert f"all.tar exists, but lacks {lack}" in command(f"resize {again} {naming}", status=1).messages


def test_only_a_tar_has_samples_and_nothing_of_one_is_lost_unnamed(command):
    (link := tarfile.TarInfo()).type, link.linkname = tarfile.LNKTYPE, "a.txt"
    members = {"a.png": encoded(1), "a.txt": b"same", "a.xmp": b"GPSLatitude", "b.png": encoded(2), "b.txt": link}
    Path("a.tar").write_bytes(tar_bytes(members))
    assert "a.tar/b.txt: it is a link" in command(f"resize a.tar -o b.tar {HALF}", status=1).messages
    assert list(members_of("b.tar")) == ["a.png", "a.txt"]

    pack("c.zip", {"at 10.12.png": encoded(1), "at 10.13.png": encoded(2)[:99]})
    command(f"resize c.zip -o d.tar {HALF}", status=1)
    assert list(members_of("d.tar")) == ["at 10.12.png"]


def test_an_archive_that_is_a_reference_is_never_replaced(command):
    before = pack("like.zip", {"a.png": encoded(1)}).read_bytes()
    write_files("in", {"b.png": encoded(2)})
    assert "never replaced" in command("resize in --like like.zip -o like.zip --overwrite", status=1).messages
    assert Path("like.zip").read_bytes() == before
