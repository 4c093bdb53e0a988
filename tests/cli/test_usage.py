"""Wrong usage is one line and status 2, before any work."""

import os

import pytest

from tests.batch.running import pictures
from tests.support import noise, run, save_picture


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("000.png -o out", "give exactly one of"),
        ("000.png -o out --scale 2 --size 4", "--output-size"),
        ("000.png --scale 2", "--output"),
        ("-o out --scale 2", "name an input"),
        ("000.png -o out --size 640 480", "640x480"),
        ("000.png -o out --scale 2 --sigma 1", "only with --kernel gaussian"),
        ("000.png -o out --scale 2 --enlarge", "only with --fit"),
        ("000.png -o out --scale 2 -0", "only with --files-from"),
        ("000.png -o out --scale 2 --kernel sharp", "lanczos3"),
        ("000.png -o out --scale 2 --scheduler=", "is empty"),
        ("000.png -o out.png --scale 2 --quality 80", "does not apply to png"),
        ("000.png -o out.png --scale 2 --format jpg", "disagrees"),
        ("000.png -o out.png --scale 2 --name {stem}.png", "only when -o is a folder"),
        ("000.png -o out.heic --scale 2", "not written"),
        ("000.png -o out.dcm --scale 2", "not written"),
        ("000.png -o - --scale 2 --json", "both need standard output"),
        (". -o - --scale 2", "exactly one input"),
        (". -o out --scale 2 --name {name}{ext}", "{stem}, {ext}, {series}, {dir}, {width}, {height} and {factor}"),
        (". -o out --scale 2 --name ../{stem}{ext}", "leads out"),
        (". -o out --scale 2 --name {stem}", "gives no format"),
        ("- -o out --scale 2 --scheduler tcp://127.0.0.1:0", "not pipes"),
    ],
)
def test_wrong_usage(tmp_path, arguments, message):
    result = run("resize", *arguments.split(), cwd=pictures(tmp_path, 2), status=2)
    assert (result.stdout, result.stderr.count("\n")) == (b"", 1)
    assert message in result.stderr
    assert sorted(os.listdir(tmp_path)) == ["000.png", "001.png"]


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("resizecli res", ["resize"]),
        ("resizecli resize --sk", ["--skip-existing"]),
        ("resizecli resize --match matl", ["matlab", "matlab-double"]),
        ("resizecli resize --kernel ga", ["gaussian"]),
        ("resizecli resize --padding re", ["reflect", "replicate"]),
    ],
)
def test_shell_completion(typed, offered):
    request = {"_RESIZECLI_COMPLETE": "complete_bash", "COMP_WORDS": typed, "COMP_CWORD": str(typed.count(" "))}
    assert run(env=os.environ | request).stdout.decode().split() == offered


def test_a_folder_of_other_files_is_told_what_was_expected(tmp_path):
    save_picture(tmp_path / "folder/a.png", noise((8, 8), "u1"))
    like = run("resize", "folder/a.png", "-o", "b.png", "--like", "folder", cwd=tmp_path, status=2)
    assert "expected one picture or volume" in like.stderr
