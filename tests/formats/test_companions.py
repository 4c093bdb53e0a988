"""Companion files obey the write rule as a part of their image."""

import os
import subprocess
import sys
from pathlib import Path

import nibabel
import numpy as np
import pytest

import resizecli
from tests.formats.internals import fail_to_name_outputs
from tests.formats.test_gradients import PRIVATE, RAS, SIDECAR, assert_true, series
from tests.formats.test_maps import a_map, world_in
from tests.support import noise, run, save_picture

HALVE = ("resize", "in", "-o", "out", "--scale", 0.5)
TURN = ("resize", "in", "-o", "out", "--orient", "LIA")


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def files_in(folder):
    return {path.name: path.read_bytes() for path in sorted(Path(folder).iterdir())}


@pytest.mark.parametrize("more", [(), ("--dry-run",), ("--skip-existing",)])
@pytest.mark.parametrize("name", ["a.pgw", "a.wld", "a.png.aux.xml"])
def test_nothing_is_replaced_or_removed_unasked(name, more):
    a_map(Path("in/a.png"))
    Path("out").mkdir()
    Path("out", name).write_text("mine")
    assert f"out/{name} exists; add --overwrite" in run(*HALVE, *more, status=1).stderr
    assert files_in("out") == {name: b"mine"}
    run(*HALVE, "--overwrite", "--dry-run")
    assert files_in("out") == {name: b"mine"}
    run(*HALVE, "--overwrite")
    assert list(files_in("out")) == ["a.pgw", "a.png"]


def test_a_replaced_output_keeps_no_old_companion():
    a_map(Path("out/a.png"))
    for name in ("a.prj", "a.png.aux.xml", "a.png.msk", "a.png.ovr", "a.json", "a.txt"):
        Path("out", name).write_text("old")
    save_picture(Path("in/a.png"), noise((8, 8), "u1"))
    run(*HALVE, "--overwrite")
    assert list(files_in("out")) == ["a.json", "a.png", "a.txt"]


def test_an_array_leaves_the_companions_to_its_caller():
    source = series(Path("in"))
    resizecli.open(np.zeros((4, 4, 4, 5), "i2"), affine=RAS).save(source, overwrite=True)
    assert_true("in/s.bvec", RAS, RAS)


def test_in_place():
    series(Path("in"), sidecar=SIDECAR | PRIVATE)
    Path("in/s.bvec").chmod(0o640)
    before = {path: path.stat().st_mtime_ns for path in Path("in").iterdir()}
    run("resize", "in", "-o", "in", "--orient", "RAS", "--overwrite")
    assert {path: path.stat().st_mtime_ns for path in Path("in").iterdir()} == before
    run("resize", "in", "-o", "in", "--orient", "LIA", "--overwrite")
    assert_true("in/s.bvec", nibabel.load("in/s.nii.gz").affine, RAS)
    assert (set(Path("in").iterdir()), Path("in/s.bvec").stat().st_mode & 0o777) == (set(before), 0o640)


def test_an_input_s_companions_are_shared_only_while_they_hold():
    source = series(Path("in"), sidecar=SIDECAR | PRIVATE)
    before = files_in("in")
    error = run("resize", source, "-o", "in/s.mgz", "--orient", "LIA", "--overwrite", status=1).stderr
    assert "in/s.bvec is a file of the input" in error
    assert files_in("in") == before
    run("resize", source, "-o", "in/s.mgz", "--scale", 1)
    assert files_in("in").items() > before.items()
    error = run("resize", source, "-o", source, "--orient", "LIA", "--overwrite", status=1).stderr
    assert "in/s.bvec belongs to in/s.mgz" in error


def test_a_link_to_an_input_s_companion_is_not_written_through():
    a_map(Path("in/a.png"))
    before = files_in("in")
    Path("out").mkdir()
    Path("out/a.pgw").symlink_to("../in/a.pgw")
    run(*HALVE, "--overwrite", status=1)
    assert files_in("in") == before


def test_work_in_place_through_a_link_loses_no_companion():
    Path("link.png").symlink_to(a_map(Path("in/a.png")))
    before = files_in("in")
    assert "would be lost" in run("resize", "link.png", "-o", "in/a.png", "--scale", 2, "--overwrite", status=1).stderr
    assert files_in("in") == before


def test_a_shapefile_keeps_its_projection():
    a_map(Path("in/a.png")).with_suffix(".prj").write_text("new")
    Path("out").mkdir()
    for name in ("a.shp", "a.prj"):
        Path("out", name).write_text("old")
    assert "out/a.prj belongs to out/a.shp" in run(*HALVE, "--overwrite", status=1).stderr


def test_several_outputs():
    series(Path("in"), sidecar=SIDECAR)
    run(*TURN, "--format", "nii.gz,mgz")
    assert list(files_in("out")) == ["s.bval", "s.bvec", "s.json", "s.mgz", "s.nii.gz"]
    run("resize", "in", "-o", "out", "--orient", "PSL", "--format", "nii.gz,mgz", "--overwrite")
    assert_true("out/s.bvec", nibabel.load("out/s.mgz").affine, RAS)

    a_map(Path("maps/a.png"), ".wld").with_suffix(".prj").write_text("PROJCS[]")
    run("resize", "maps", "-o", "web", "--fit", 20, "--fit", 10, "--format", "jpg,tif", "--name", "{width}{ext}")
    assert [world_in(f"web/{name}")[0, 0] for name in ("20.jgw", "20.tfw", "10.jgw", "10.tfw")] == [20, 20, 40, 40]


def test_a_store_has_companions():
    pytest.importorskip("tensorstore")
    series(Path("in"))
    run(*TURN, "--format", "zarr")
    assert sorted(os.listdir("out")) == ["s.bval", "s.bvec", "s.zarr"]


def test_companions_that_a_wildcard_names_go_with_their_image():
    series(Path("in"), sidecar=SIDECAR)
    run("resize", *sorted(Path("in").iterdir()), "-o", "out", "--scale", 0.5)
    assert files_in("out").keys() == files_in("in").keys()


def test_an_output_without_its_companion_is_not_skipped():
    series(Path("in"))
    run(*TURN)
    assert "skipped" in run(*TURN, "--skip-existing").stderr
    Path("out/s.bvec").unlink()
    assert "lacks s.bvec" in run(*TURN, "--skip-existing", status=1).stderr


def test_slices_say_that_their_companions_are_left_behind():
    for name in ("in/1.png", "in/2.png"):
        a_map(Path(name))
    assert "companion files of its slices" in run("resize", "in", "--stack", "-o", "b.npy", "--scale", 0.5).stderr


def test_a_pipe_names_what_it_cannot_take():
    assert "not kept: .pgw" in run("resize", a_map(Path("a.png")), "-o", "-", "--scale", 0.5).stderr


def test_a_failure_at_the_last_step_puts_everything_back(monkeypatch):
    series(Path("in"), sidecar=SIDECAR)
    before = files_in("in")
    fail_to_name_outputs(monkeypatch)
    run("resize", "in", "-o", "in", "--orient", "LIA", "--overwrite", status=1)
    assert files_in("in") == before


@pytest.mark.parametrize("step", range(1, 6))
def test_a_killed_run_leaves_no_image_beside_wrong_companions(step):
    series(Path("in"), sidecar=SIDECAR)
    run("resize", "in", "-o", "out", "--orient", "PSL")
    program = f"""if True:
        import itertools, os, runpy, sys
        steps = itertools.count(1)
        sys.addaudithook(
            lambda event, names: event == "os.rename" and "out" in str(names[0]).split(os.sep)[0]
            and next(steps) == {step} and os._exit(9)
        )
        runpy.run_module("resizecli", run_name="__main__")"""
    assert subprocess.run([sys.executable, "-c", program, *TURN, "--overwrite"], check=False).returncode == 9
    if os.path.exists("out/s.nii.gz"):
        assert_true("out/s.bvec", nibabel.load("out/s.nii.gz").affine, RAS)
    is_old = step == 1  # Nothing has been renamed, and the old output has another size.
    run(*TURN, "--skip-existing", status=int(is_old))
    assert_true("out/s.bvec", nibabel.load("out/s.nii.gz").affine, RAS)
    assert files_in("out").keys() == files_in("in").keys()
