"""Runs that meet on one output, and runs that end at the worst moment."""

import itertools
import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

from tests.batch.running import contents, finish, outcome, paused
from tests.support import noise, run

SYSTEMS = pytest.mark.parametrize("system", ["", "windows()"], ids=["linux", "windows"])


@pytest.fixture(autouse=True)
def _in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("in.npy", noise((8, 8, 8), "uint8"))


def command(name, size=4, folder="out"):
    return ("resize", "in.npy", "-o", f"{folder}/{name}", "--size", f"{size}x{size}x{size}")


def made(name, size):
    run(*command(name, size, f"size{size}"))
    return contents(Path(f"size{size}"))


def visible():
    return {name: data for name, data in contents(Path("out")).items() if not name.endswith(".part")}


@SYSTEMS
@pytest.mark.parametrize(("first", "second"), [("a.nii", "a.nii"), ("a.hdr", "a.img")])
def test_a_live_runs_files_are_left_alone(system, first, second):
    made(first, 6)
    shutil.copytree("size6", "out")
    with paused(system, *command(first), "--overwrite") as child:
        during = contents(Path("out"))
        assert "another run is writing" in finish(system, *command(second, 2), "--overwrite", status=1)
        assert "1 skipped" in finish(system, *command(second, 6), "--skip-existing")
        assert contents(Path("out")) == during
        child.communicate(b"\n")
    assert (child.returncode, contents(Path("out"))) == (0, made(first, 4))


def test_without_locks_a_run_still_never_names_anothers_file():
    disk = "disk_without_links_or_locks()"
    with paused(disk, *command("a.nii", 2)) as first, paused(disk, *command("a.nii")) as second:
        assert b"another run is writing" in first.communicate(b"\n")[1]
        assert visible() == {}
        second.communicate(b"\n")
    assert (second.returncode, contents(Path("out"))) == (0, made("a.nii", 4))


@pytest.mark.parametrize("system", ["", "windows()", "disk_without_links_or_locks()"])
@pytest.mark.parametrize(("name", "other"), [("a.nii", "a.nii"), ("a.hdr", "a.img")])
def test_a_file_that_appears_meanwhile_is_kept(system, name, other):
    with paused(system, *command(name)) as child:
        Path("out", other).write_bytes(b"new")
        assert f"out/{other} exists" in child.communicate(b"\n")[1].decode()
    assert (child.returncode, contents(Path("out"))) == (1, {other: b"new"})


def test_a_sheet_does_not_replace_a_file_that_appears_meanwhile():
    with paused("", "preview", "in.npy", "-o", "out/a.png") as child:
        Path("out/a.png").write_bytes(b"new")
        child.communicate(b"\n")
    assert (child.returncode, contents(Path("out"))) == (1, {"a.png": b"new"})


@SYSTEMS
def test_ctrl_c_leaves_no_temporary_files(system):
    with paused(system, *command("a.nhdr")) as child:
        child.send_signal(signal.SIGINT)
        assert child.wait(timeout=20) == 130
    assert os.listdir("out") == []


@pytest.mark.parametrize(
    ("system", "name", "header", "replacing"),
    [("", "a.img", "a.hdr", False), ("", "a.nhdr", "a.nhdr", True), ("windows()", "a.hdr", "a.hdr", False)],
)
def test_a_kill_at_any_step_parts_no_pair_and_blocks_no_resumed_run(system, name, header, replacing):
    old, new = made(name, 6), made(name, 4)
    options = ["--overwrite"] if replacing else []
    orphans = 0
    for step in itertools.count():
        shutil.rmtree("out", ignore_errors=True)
        if replacing:
            shutil.copytree("size6", "out")
        status, messages = outcome(f"{system}\nat_change({step}, kill)", *command(name), *options)
        if status == 0:
            break
        assert status == -signal.SIGKILL, messages
        left = visible()
        assert header not in left or left in (old, new)
        orphans += len(left) == 1
        finish(system, *command(name), "--skip-existing", status=int(left == old))  # The old one has another size.
        assert contents(Path("out")) == (old if left == old else new)
    assert orphans


def test_a_killed_runs_leftovers_do_not_excuse_replacing_another_file():
    finish("at_change(1, kill)", *command("a.hdr"), status=-signal.SIGKILL)
    os.remove("out/a.img")
    Path("out/a.img").write_bytes(b"unrelated")
    assert "out/a.img exists" in run(*command("a.hdr"), "--skip-existing", status=1).stderr
    assert visible() == {"a.img": b"unrelated"}


@pytest.mark.parametrize("step", range(4))
def test_a_failure_while_naming_a_pair_brings_the_old_one_back(step):
    old = made("a.hdr", 6)
    finish(
        f"disk_without_links_or_locks(); at_change({step}, fail)",
        *command("a.hdr", 4, "size6"),
        "--overwrite",
        status=1,
    )
    assert contents(Path("size6")) == old
