"""Standard input and output, and lists of files."""

import os

import pytest

from tests.batch.running import contents, pictures, started
from tests.support import ROOT, json_lines, run

SAMPLES = ROOT / "samples"
HALF = ("--scale", "1/2")


@pytest.mark.parametrize(
    ("name", "output", "options"),
    [("colour.png", "a.png", []), ("phantom.nii.gz", "a.nii.gz", []), ("colour.png", "a.jpg", ["--format", "jpg"])],
)
def test_a_pipe_gives_the_bytes_of_a_file(tmp_path, name, output, options):
    run("resize", SAMPLES / name, "-o", tmp_path / output, *HALF)
    scratch = os.environ | {"TMPDIR": str(tmp_path)}
    result = run("resize", "-", "-o", "-", *HALF, *options, input=(SAMPLES / name).read_bytes(), env=scratch)
    assert (result.stdout, result.stderr) == ((tmp_path / output).read_bytes(), "")
    assert os.listdir(tmp_path) == [output]


def test_a_bad_input_writes_nothing():
    result = run("resize", "-", "-o", "-", *HALF, input=(SAMPLES / "colour.png").read_bytes()[:5000], status=1)
    assert result.stdout == b""
    assert result.stderr.startswith("error: -: ")


@pytest.mark.parametrize("options", [["-o", "-"], ["-o", os.devnull + ".png", "--dry-run", "--json"]])
def test_a_closed_pipe_ends_quietly(tmp_path, options):
    scratch = os.environ | {"TMPDIR": str(tmp_path)}
    with started("resize", SAMPLES / "colour.png", *options, *HALF, env=scratch) as child:
        child.stdout.close()
        assert (child.stderr.read(), child.wait()) == (b"", 141)
    assert os.listdir(tmp_path) == []


def test_closed_streams():
    command = ("resize", SAMPLES / "colour.png", "-o", "-", *HALF, "-v")
    assert "cannot write to standard output" in run(*command, preexec_fn=lambda: os.close(1), status=1).stderr
    assert run(*command, preexec_fn=lambda: os.close(2)).stdout == run(*command).stdout


@pytest.mark.parametrize(
    ("listing", "options"),
    [
        ("é 1.png\n000.png".encode(), []),
        ('\ufeffé 1.png\r\n\r\n"000.png" \r\n'.encode(), []),
        ("é 1.png\r\n000.png\r\n".encode("utf-16"), []),
        ("./é 1.png\0./000.png\0".encode(), ["-0"]),
    ],
)
def test_lists_of_files(tmp_path, listing, options):
    (pictures(tmp_path, 3) / "001.png").rename(tmp_path / "é 1.png")
    result = run(
        "resize", "--files-from", "-", *options, "-o", "out", *HALF, "--json", "-j", 1, input=listing, cwd=tmp_path
    )
    assert [line["input"] for line in json_lines(result)] == ["é 1.png", "000.png"]
    assert set(contents(tmp_path / "out")) == {"é 1.png", "000.png"}


def test_a_nul_separated_list_needs_its_option(tmp_path):
    result = run("resize", "--files-from", "-", "-o", tmp_path, *HALF, input=b"a.png\0b.png\0", status=2)
    assert "add -0" in result.stderr
