"""Trees that stay whole: {dir}, several folders, --copy, and bringing outputs up to date."""

import os
import shutil
from pathlib import Path

import nibabel as nib
import numpy as np
import PIL.Image
import pytest

from tests.support import json_lines, load_picture, noise, run, save_picture


@pytest.fixture(autouse=True)
def _in_a_tree(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(("train/top", "train/cats/a", "train/dogs/a", "val/cats/a")):
        save_picture(Path(f"{name}.png"), noise((20, 40, 3), np.uint8, seed))
        Path(f"{name}.txt").write_bytes(f"{name}\r\n\xe9".encode("latin-1"))
    Path("train/README.md").write_text("Pets")


def tree(folder="out"):
    return sorted(path.relative_to(folder).as_posix() for path in Path(folder).rglob("*") if path.is_file())


def statuses(*arguments, status=0):
    lines = json_lines(run("resize", *arguments, "--json", status=status))
    return {line["output"]: line["error"] or line["status"] for line in lines}


def test_dir_puts_each_size_above_the_class_tree():
    run("resize", "train", "-r", "-o", "out", "--fit", 8, "--fit", 16, "--name", "{width}/{dir}/{stem}{ext}")
    assert tree() == [f"{width}/{name}.png" for width in (16, 8) for name in ("cats/a", "dogs/a", "top")]


def test_a_listed_file_keeps_its_folder_but_never_leaves_the_output(tmp_path, monkeypatch):
    monkeypatch.chdir("val")
    Path("list").write_text(f"cats/a.png\n../train/dogs/a.png\n{tmp_path}/train/top.png\n")
    shutil.copy("cats/a.png", "here.png")
    run("resize", "here.png", "--files-from", "list", "-o", "out", "--fit", 8, "--name", "{dir}/{stem}{ext}")
    from_root = (tmp_path / "train/top.png").relative_to(tmp_path.anchor).as_posix()
    assert tree() == sorted(["cats/a.png", "here.png", "train/dogs/a.png", from_root])


def test_a_stem_of_dots_does_not_lead_out():
    shutil.copy("train/top.png", "val/...png")
    run("resize", "val", "-o", "out/deep", "--fit", 8, "--name", "{stem}/a{ext}")
    assert all(name.startswith("deep/") for name in tree())


def test_several_folders_keep_their_names():
    run("resize", "train/top.png", "train/cats/", "val", "-r", "-o", "out", "--fit", 8)
    assert tree() == ["cats/a.png", "top.png", "val/cats/a.png"]
    run("resize", "val", "train/top.png", "-r", "-o", "one", "--fit", 8)
    assert tree("one") == ["cats/a.png", "top.png"]


def test_captions_are_copied_as_they_are():
    command = "resize", "train", "-r", "-o", "out", "--buckets", "8x8,16x8", "--copy", "*.TXT", "--copy", "*.csv"
    assert "3 to copy" in run(*command, "--dry-run").stderr
    assert not Path("out").exists()
    result = run(*command)
    assert "resized 3 files, 3 copied, 1 passed over" in result.stderr
    assert "--copy *.csv matches no file" in result.stderr
    assert tree() == [name for name in tree("train") if name != "README.md"]
    assert Path("out/cats/a.txt").read_bytes() == Path("train/cats/a.txt").read_bytes()
    assert "out/top.txt exists" in run(*command, status=1).stderr


def test_a_caption_goes_with_each_output_of_its_image():
    run("resize", "train", "-o", "out", "--fit", 8, "--fit", 16, "--name", "{width}/{stem}_s{ext}", "--copy", "*")
    assert tree() == ["16/top_s.png", "16/top_s.txt", "8/top_s.png", "8/top_s.txt", "README.md"]


def test_captions_follow_only_the_images_that_are_resized():
    save_picture(Path("train/top.jpg"), noise((40, 20, 3), np.uint8))
    Path("train/top.png.txt").write_text("by the whole name")
    command = "resize", "train", "--fit", 8, "--name", "{width}/{stem}_s{ext}", "--copy", "*.txt"
    run(*command, "-o", "out")
    assert tree() == ["4/top_s.jpg", "4/top_s.txt", "8/top_s.png", "8/top_s.png.txt", "8/top_s.txt"]
    run(*command, "-o", "some", "--exclude", "*.png")
    assert tree("some") == ["4/top_s.jpg", "4/top_s.txt", "top.png.txt"]


def test_named_files_and_unread_kinds_can_be_copied():
    Path("val/b.cr2").write_bytes(b"raw")
    lines = json_lines(run("resize", "val", "train/top.txt", "-o", "out", "--fit", 8, "--copy", "*.[tc]??", "--json"))
    assert tree() == ["b.cr2", "top.txt"]
    assert [(line["copy"], line["recipe"]) for line in lines] == [(True, None)] * 2


def test_a_named_caption_stays_beside_its_image_when_only_the_reference_has_dir():
    run("resize", "train/cats/a.png", "train/cats/a.txt", "-o", "out", "--like", "{dir}/a.png", "--copy", "*.txt")
    assert tree() == ["a.png", "a.txt"]


def test_many_copies_go_through_worker_processes():
    for number in range(60):
        Path(f"val/{number}.txt").write_text(str(number))
    assert (
        "61 copied" in run("resize", "val", "-r", "-o", "out", "--fit", 8, "--copy", "*.txt", new_process=True).stderr
    )
    assert [Path(f"out/{number}.txt").read_text() for number in range(60)] == list(map(str, range(60)))


def test_a_format_alone_is_work():
    run("resize", "train", "-o", "out", "--format", "bmp")
    assert np.array_equal(load_picture("out/top.bmp"), load_picture("train/top.png"))


def age(path):
    os.utime(path, (1e9, 1e9))


FAULTS = {
    "is older than": age,
    "cannot be read": lambda path: path.write_bytes(path.read_bytes()[:-40]),
    "cannot be read (": lambda path: path.write_bytes(b""),
    "is 8x16 and not 16x8": lambda path: save_picture(path, noise((16, 8, 3), np.uint8)),
    "holds uint16 and not uint8": lambda path: save_picture(path, noise((8, 16), np.uint16)),
    "has 1 channels and not 3": lambda path: save_picture(path, noise((8, 16), np.uint8)),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_only_an_output_that_is_whole_and_up_to_date_is_left(fault):
    command = "train", "-r", "-o", "out", "--fit", 16, "--colour", "rgb", "--skip-existing"
    statuses(*command)
    path, right = Path("out/top.png"), Path("out/top.png").read_bytes()
    FAULTS[fault](path)
    wrong, others = path.read_bytes(), {"out/cats/a.png": "skipped", "out/dogs/a.png": "skipped"}
    found = statuses(*command, status=1)
    assert f"out/top.png exists, but {fault}" in found.pop("out/top.png")
    assert (found, path.read_bytes()) == (others, wrong)
    assert statuses(*command, "--overwrite") == others | {"out/top.png": "ok"}
    assert path.read_bytes() == right
    assert all(line["recipe"] is None for line in json_lines(run("resize", *command, "--json")))


def test_a_pyramid_that_lacks_its_end_is_not_whole():
    command = "train", "-o", "out", "--size", 600, "--format", "tif", "--pyramid", "--skip-existing"
    statuses(*command)
    assert statuses(*command) == {"out/top.tif": "skipped"}
    os.truncate("out/top.tif", os.path.getsize("out/top.tif") - 12)
    assert "cannot be read" in statuses(*command, status=1)["out/top.tif"]


def test_a_changed_caption_or_reference_is_noticed():
    command = "train", "-o", "out", "--like", "val/cats/a.png", "--copy", "*.txt", "--skip-existing", "--overwrite"
    statuses(*command)
    for name in ("train/top.png", "train/top.txt", "out/top.png", "out/top.txt"):
        age(name)
    assert statuses(*command) == {"out/top.png": "ok", "out/top.txt": "skipped"}
    Path("train/top.txt").write_text("new")
    assert statuses(*command) == {"out/top.png": "skipped", "out/top.txt": "ok"}
    assert Path("out/top.txt").read_text() == "new"


def test_a_time_in_the_future_is_no_change():
    os.utime("train/top.png", (4e9, 4e9))
    statuses("train", "-o", "out", "--fit", 8)
    assert statuses("train", "-o", "out", "--fit", 8, "--skip-existing") == {"out/top.png": "skipped"}


def test_in_place_nothing_is_skipped_or_resized_twice():
    both = "--skip-existing", "--overwrite"
    for options in ("--scale 0.5", "--fit 10 --canvas 12", "--region 8x8+1+1"):
        assert "resized already" in statuses("train", "-o", "train", *options.split(), *both, status=1)["train/top.png"]
    assert statuses("train", "-o", "train", "--fit", 10, *both) == {"train/top.png": "ok"}
    assert load_picture("train/top.png").shape == (5, 10, 3)


def kinds_of_input():
    for mode in ("1", "L", "LA", "P", "RGB", "RGBA", "I;16"):
        PIL.Image.fromarray(noise((24, 32, 4), np.uint8)).convert("L" if mode == "I;16" else "RGBA").convert(mode).save(
            f"kinds/{mode.replace(';', '')}.png"
        )
    frames = [PIL.Image.fromarray(noise((24, 32, 3), np.uint8, seed)) for seed in range(2)]
    frames[0].save("kinds/film.gif", save_all=True, append_images=frames[1:])
    save_picture(Path("kinds/mask.png"), np.kron(np.eye(2, dtype=np.uint8), np.ones((12, 16), np.uint8)))
    for dtype, shape in (
        ("int16", (12, 10, 8)),
        ("float64", (12, 10, 8, 3)),
        ("uint8", (12, 10, 1)),
        ("int64", (4, 1, 8)),
    ):
        nib.Nifti1Image(noise(shape, dtype), np.eye(4), dtype=dtype).to_filename(f"kinds/{dtype}.nii")


@pytest.mark.parametrize(
    "suffix",
    [
        "png",
        "jpg",
        "webp",
        "avif",
        "jxl",
        "jp2",
        "gif",
        "bmp",
        "ppm",
        "tif",
        "ome.tif",
        "npy",
        "nii.gz",
        "hdr",
        "mgz",
        "nrrd",
        "nhdr",
        "mha",
        "mrc",
        "exr",
        "zarr",
    ],
)
def test_whatever_was_written_is_up_to_date(suffix):
    Path("kinds").mkdir()
    kinds_of_input()
    command = "resize", "kinds", "-o", "out", "--scale", 0.5, "--format", suffix, "--json"
    first = json_lines(run(*command, status=None))
    again = json_lines(run(*command, "--skip-existing", status=None))
    written = {line["output"] for line in first if line["status"] == "ok"}
    assert written
    assert {line["output"]: line["error"] for line in again if line["output"] in written} == dict.fromkeys(written)
