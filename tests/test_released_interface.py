"""What version 0.1.0 offered. Later versions may add flags, fields and keywords, but none of these may go."""

import inspect
import re

import pytest

import resizecli
from tests.support import ROOT, json_lines, run

PICTURE, VOLUME, TEXT = ROOT / "samples/colour.png", ROOT / "samples/phantom.nii.gz", ROOT / "pyproject.toml"

# A comma joins the short and the long spelling of one flag, and = marks a flag that takes a value.
FLAGS = {
    "": "--version --install-completion --show-completion",
    "resize": """
        -o,--output= --scale= --size= --fit= --cover= --spacing= --like= --enlarge --output-size= --modcrop= --match=
        --kernel= --sigma= --kernel-file= --antialias --no-antialias --padding= --align-corners --fill= --labels
        --no-labels --dtype= --clamp --linear-light --draft --format= --quality= --compression= --strip
        --no-auto-orient --name= -r,--recursive --files-from= -0,--null --overwrite --skip-existing --dry-run
        -j,--jobs= --max-memory= --scheduler= --json -q,--quiet -v,--verbose
    """,
    "info": "--json",
    "preview": "-o,--output= --overwrite",
    "compare": "--luma --border= --diff= --overwrite --json",
    "identify": "--json",
    "blocks": "",
    "blocks split": "-o,--output= --block= --overwrite",
    "blocks merge": "-o,--output= --block= --overwrite",
}

RESIZE_FIELDS = "input output status error notes recipe"
RESULT_FIELDS = "input_size size dtype grid"
RECIPE_FIELDS = """
    output_size enlarge modcrop match kernel sigma antialias padding align_corners fill labels dtype clamp
    linear_light draft auto_orient quality strip
"""
INFO_FIELDS = """
    input error format size shape axes dtype colour alpha labels spacing orientation affine slope intercept time_step
    metadata notes
"""
COMPARE_FIELDS = "a b error differing total max_difference psnr ssim"
IDENTIFY_FIELDS = "match kernel antialias padding align_corners differing max_difference rms command"

REQUIRED = inspect.Parameter.empty
TARGET = {"scale": None, "size": None}
KEYWORDS = {
    "axes": None,
    "kernel": None,
    "antialias": None,
    "padding": None,
    "sigma": None,
    "match": "matlab",
    "align_corners": False,
    "output_size": None,
    "labels": False,
    "dtype": None,
    "threads": None,
}
# The positional parameters and the keywords, with their defaults.
SIGNATURES = {
    "imresize": ({"array": REQUIRED} | TARGET, KEYWORDS),
    "imresize3": ({"array": REQUIRED} | TARGET, KEYWORDS),
    "plan": ({"shape": REQUIRED} | TARGET, KEYWORDS),
    "Plan": ({"shape": REQUIRED} | TARGET, KEYWORDS),
    "Plan.__call__": ({"self": REQUIRED, "array": REQUIRED}, {}),
    "Plan.adjoint": ({"self": REQUIRED, "gradient": REQUIRED}, {}),
    "Plan.matrices": ({"self": REQUIRED}, {}),
    "onnx_resize": ({"x": REQUIRED, "roi": None, "scales": None, "sizes": None}, {}),
    "space_to_batch": (dict.fromkeys(("x", "block_shape", "paddings"), REQUIRED), {}),
    "batch_to_space": (dict.fromkeys(("x", "block_shape", "crops"), REQUIRED), {}),
}


def missing(fields, record):
    return set(fields.split()) - record.keys()


@pytest.mark.parametrize("command", FLAGS)
def test_flags(command):
    found = {}
    for entry in re.findall(r"^  (-\S.*?)(?:  |$)", run(*command.split(), "-h").stdout.decode(), re.MULTILINE):
        spellings = re.findall(r"(?<!\S)-[\w-]+", entry)
        takes_value = not entry.split()[-1].startswith("-")
        found |= dict.fromkeys(spellings, (entry, takes_value))
    for flag in ["-h,--help", *FLAGS[command].split()]:
        ((_, takes_value),) = {found[spelling] for spelling in flag.rstrip("=").split(",")}
        assert takes_value == flag.endswith("="), flag


@pytest.mark.parametrize(
    ("status", "arguments"),
    [
        (0, ["--version"]),
        (0, ["resize", PICTURE, "-o", "a.png", "--fit", "8"]),
        (1, ["resize", PICTURE, TEXT, "-o", "out", "--fit", "8"]),
        (1, ["resize", "absent.png", "-o", "a.png", "--fit", "8"]),
        (1, ["preview", TEXT, "-o", "a.png"]),
        (1, ["identify", TEXT, PICTURE]),
        (1, ["blocks", "split", TEXT, "-o", "out", "--block", "2x2"]),
        (2, []),
        (2, ["unknown"]),
        (2, ["info"]),
        (2, ["resize", PICTURE, "-o", "a.png"]),
        (2, ["resize", PICTURE, "-o", "a.png", "--scale", "0"]),
    ],
)
def test_exit_statuses(status, arguments, tmp_path):
    """Those of signals and of a closed pipe are in batch/test_resuming.py and cli/test_pipes.py."""
    run(*arguments, status=status, cwd=tmp_path)
    assert status != 2 or not any(tmp_path.iterdir())


def test_json_of_resize(tmp_path):
    arguments = ["resize", PICTURE, "-o", tmp_path / "a.png", "--scale", "1/4", "--json"]
    runs = [
        run(*arguments, "--dry-run"),
        run(*arguments),
        run(*arguments, "--skip-existing"),
        run(*arguments, status=1),
    ]
    records = [record for result in runs for record in json_lines(result)]
    assert [record["status"] for record in records] == ["ok", "ok", "skipped", "failed"]
    for record in records:
        assert not missing(RESIZE_FIELDS, record)
    assert records.pop(2)["recipe"] is None  # as the changelog says
    for record in records:
        assert not missing(RECIPE_FIELDS, record["recipe"])
        assert record["recipe"]["scale"] == ["1/4"]
    for record in records[:2]:
        assert [record[name] for name in RESULT_FIELDS.split()[:3]] == [[600, 400], [150, 100], "uint8"]
        assert [(record["grid"][axis]["offset"], record["grid"][axis]["step"]) for axis in "XY"] == [(1.5, 4)] * 2


@pytest.mark.parametrize(
    ("target", "text", "value"),
    [
        ("size", "8x8x8", [8, 8, 8]),
        ("fit", "8", [8]),
        ("cover", "8", [8]),
        ("spacing", "9", [9]),
        ("like", VOLUME, str(VOLUME)),
    ],
)
def test_the_json_recipe_names_its_target(target, text, value, tmp_path):
    (record,) = json_lines(run("resize", VOLUME, "-o", tmp_path, f"--{target}", text, "--json", "--dry-run"))
    assert record["recipe"][target] == value


def test_json_of_the_other_commands(tmp_path):
    good, bad = json_lines(run("info", VOLUME, TEXT, "--json", status=1))
    assert not missing(INFO_FIELDS, good)
    assert not missing("input error", bad)
    small = tmp_path / "a.png"
    run("resize", PICTURE, "-o", small, "--fit", "16")
    assert not missing(COMPARE_FIELDS, *json_lines(run("compare", small, small, "--json")))
    assert not missing("a b error", *json_lines(run("compare", small, PICTURE, "--json", status=1)))
    assert not missing(IDENTIFY_FIELDS, json_lines(run("identify", small, small, "--json"))[0])


@pytest.mark.parametrize("name", SIGNATURES)
def test_signatures(name):
    exported, _, method = name.partition(".")
    assert exported in resizecli.__all__
    function = getattr(resizecli, exported)
    parameters = inspect.signature(getattr(function, method) if method else function).parameters
    positional, keywords = SIGNATURES[name]
    in_order = [each.name for each in parameters.values() if each.kind == each.POSITIONAL_OR_KEYWORD]
    assert in_order[: len(positional)] == list(positional)
    released = positional | keywords
    assert {key: parameters[key].default for key in released} == released
    added = [each for each in parameters.values() if each.name not in released and each.kind != each.VAR_KEYWORD]
    assert [each.name for each in added if each.default is REQUIRED] == []


def test_the_other_python_names():
    assert "ResizeError" in resizecli.__all__
    assert issubclass(resizecli.ResizeError, ValueError)
    assert resizecli.plan((4, 6), 0.5).shape == (2, 3)
    assert resizecli.onnx_resize([0.0, 2.0], sizes=[1], mode="linear").tolist() == [1]
    assert run("--version").stdout.decode().split() == ["resizecli", resizecli.__version__]
