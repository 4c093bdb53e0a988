"""A fault of the file system is one line, and loses nothing."""

import ctypes
import os
import resource
import stat

import pytest

from tests.batch.running import contents, pictures, started
from tests.support import noise, run, save_picture

COMMAND = ("resize", "in", "-o", "out", "--scale", 2)


@pytest.fixture(autouse=True)
def source(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return pictures(tmp_path / "in", 2)


def bound_by_permissions():
    """Root gives up its right to ignore them. Becoming another user might hide the interpreter."""
    if os.geteuid() == 0:
        drop_from_bounding_set, dac_override, dac_read_search = 24, 1, 2
        for capability in (dac_override, dac_read_search):
            assert ctypes.CDLL(None).prctl(drop_from_bounding_set, capability, 0, 0, 0) == 0


def errors(*arguments, **options):
    lines = run(*arguments, status=1, **options).stderr.splitlines()
    return sorted(line.removeprefix("error: ") for line in lines if not line.startswith("resized "))


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "npy", "nii.gz", "nhdr"])
def test_a_full_disk_keeps_the_old_file(tmp_path, suffix):
    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    command = ("resize", "in/000.png", "-o", f"out/a.{suffix}", "--overwrite", "--scale")
    run(*command, 3)
    old = contents(tmp_path / "out")
    # Python would leave its bytecode cut short at that limit, and then fail to import it.
    (line,) = errors(*command, 4, preexec_fn=small_disk, env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"})
    assert line.startswith(f"in/000.png: cannot write out/a.{suffix}: file too large")
    assert contents(tmp_path / "out") == old


@pytest.mark.parametrize(("mode", "output"), [(0o555, "out"), (0o555, "out/deep"), (0o000, "out/deep")])
def test_an_unwritable_folder(mode, output):
    os.mkdir("out", mode)
    lines = errors("resize", "in", "-o", output, "--scale", 2, preexec_fn=bound_by_permissions)
    os.chmod("out", 0o755)
    advice = "permission denied; check the permissions"
    assert lines == [f"in/{name}: cannot write {output}/{name}: {advice}" for name in ("000.png", "001.png")]


def test_unreadable_inputs(source):
    (source / "000.png").chmod(0)
    (source / "shut").mkdir(0)
    lines = errors(*COMMAND, "-r", preexec_fn=bound_by_permissions)
    (source / "shut").rmdir()
    assert lines == [f"in/{name}: permission denied; check the permissions" for name in ("000.png", "shut")]
    assert os.listdir("out") == ["001.png"]


def test_an_input_that_vanishes_during_the_run(source):
    pictures(source, 30, (200, 200, 3))
    last = save_picture(source / "last.png", noise((4, 4), "uint8"))
    with started(*COMMAND, "--json", "-j", 1) as child:
        child.stdout.readline()
        last.unlink()
        lines = child.communicate()[1].decode().splitlines()
    assert (child.returncode, lines[:-1]) == (1, ["error: in/last.png: no such file or directory; check the path"])
    assert len(os.listdir("out")) == 30


def test_symbolic_links(source):
    for name, target in {"up": ".", "self.png": "self.png", "gone.png": "nowhere", "fine.png": "000.png"}.items():
        (source / name).symlink_to(target)
    assert errors(*COMMAND, "-r") == [
        "in/gone.png: no such file or directory; check the path",
        "in/self.png: too many levels of symbolic links; a symbolic link loops",
        "in/up: this symbolic link loops back to a folder that holds it",
    ]
    assert sorted(os.listdir("out")) == ["000.png", "001.png", "fine.png"]


def test_a_link_to_a_file_that_the_run_replaces_is_refused(source):
    (source / "link.png").symlink_to("000.png")
    old = contents(source)
    result = run("resize", "in", "-o", "in", "--scale", 2, "--overwrite", status=2)
    assert "in/link.png is both an input and another input's output" in result.stderr
    assert contents(source) == old


def test_outputs_that_cannot_be_files():
    os.makedirs("out/000.png")
    assert "out/000.png is a folder" in errors(*COMMAND, "--overwrite")[0]
    (line,) = errors("resize", "in/000.png", "-o", f"out/{'n' * 300}.png", "--scale", 2)
    assert "file name too long" in line
    assert sorted(os.listdir("out")) == ["000.png", "001.png"]


def test_new_files_follow_the_umask_and_replaced_ones_keep_their_mode(tmp_path):
    (pictures(tmp_path / "out", 1) / "000.png").chmod(0o600)
    run(*COMMAND, "--overwrite", umask=0o027)
    assert [stat.S_IMODE(os.stat(f"out/00{number}.png").st_mode) for number in (0, 1)] == [0o600, 0o640]


def test_pipes_and_devices_in_a_folder_are_passed_over(source):
    os.mkfifo("pipe")
    for name in ("x.png", "x.nhdr", "x.dcm", "x.hdr", "no_suffix"):
        (source / name).symlink_to("../pipe")
    (source / "null.png").symlink_to(os.devnull)
    assert run(*COMMAND).stderr.startswith("resized 2 files, 6 passed over")
    assert len(run("info", "in").stdout.splitlines()) == 2
    run("preview", "in", "-o", "sheet.png")
    run("compare", "in", "in")


def test_a_pipe_is_never_opened_as_a_reference_header_or_data(tmp_path):
    for name in ("pipe.npy", "pipe.raw", "a.nhdr"):
        os.mkfifo(name)
    for options in (("--like", "pipe.npy"), ("--kernel-file", "pipe.npy", "--scale", "1/2")):
        assert "it is a pipe" in run("resize", "in", "-o", "out", *options, status=2).stderr
    (tmp_path / "a.raw").write_text("no picture")
    assert "not a picture" in errors("info", "a.raw")[0]
    (tmp_path / "b.nhdr").write_text(
        "NRRD0004\ntype: uchar\ndimension: 2\nsizes: 4 4\nencoding: raw\ndata file: pipe.raw\n"
    )
    assert "its data file pipe.raw" in errors("info", "b.nhdr")[0]
    assert "it is a pipe, socket or device" in errors("info", os.devnull)[0]


def test_standard_error_on_a_full_disk(source):
    pictures(source, 20)
    (source / "0.png").write_text("no picture")
    with open("/dev/full", "wb") as full, started(*COMMAND, "-v", "-j", 1, stderr=full) as child:
        assert child.wait(timeout=60) == 1
    assert len(os.listdir("out")) == 20
