"""The package's shape: imports point down, and a start loads only what it needs."""

import ast
import graphlib
import re
import subprocess
import sys
import threading

import pytest

from resizecli.formats.table import FORMATS
from tests.support import ROOT, noise, run, save_picture

LAYERS = [
    *("frozen", "messages", "failures", "arrays", "cgroups", "forks", "threads", "paths", "buckets", "backends"),
    *("resample", "sources", "model", "metadata", "steps", "formats", "storage", "analysis", "run", "api", "compat"),
    *("report", "cli"),
]
HEAVY = {"numpy", "numba", "llvmlite", "PIL", "nibabel"}
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "resizecli").rglob("*.py")
}


def imports_of(module):
    """Every import, also those inside functions and those only for types."""
    for node in ast.walk(ast.parse(MODULES[module].read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in MODULES else node.module for name in names)


def test_every_module_is_in_a_layer():
    assert {name.split(".")[1] for name in MODULES if "." in name} == {*LAYERS, "__main__"}


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_down(layer):
    forbidden = [f"resizecli.{above}" for above in LAYERS[LAYERS.index(layer) + 1 :]]
    if layer != "backends":
        forbidden += ["numba", "llvmlite"]
    if layer in ("resample", "sources", "model", "steps", "analysis"):
        forbidden.append("pathlib")
    names = [name for module in MODULES if module.split(".")[1:2] == [layer] for name in imports_of(module)]
    if layer == "model":  # Each header says what it keeps under a policy.
        names.remove("resizecli.metadata.privacy")
    assert [name for name in names if any(f"{name}.".startswith(f"{root}.") for root in forbidden)] == []


def test_imports_form_no_circle():
    # The package itself gives others only its version.
    graph = {module: set(imports_of(module)) & MODULES.keys() - {"resizecli"} for module in MODULES}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(MODULES)


def test_only_formats_knows_a_format():
    owners = tuple(
        f"resizecli.formats.{name}." for name in ("dicom", "pictures", "sidecars", "tiff", "volumes", "zarr")
    )
    names = {format.name for format in FORMATS}
    for module in (name for name in MODULES if not name.startswith("resizecli.formats")):
        assert [name for name in imports_of(module) if f"{name}.".startswith(owners)] == [], module
        comparisons = (
            node for node in ast.walk(ast.parse(MODULES[module].read_text())) if isinstance(node, ast.Compare)
        )
        compared = {each.value for node in comparisons for each in ast.walk(node) if isinstance(each, ast.Constant)}
        assert compared & names == set(), module


def test_few_tests_name_what_is_private():
    helpers = ("internals.py", "support.py", "running.py", "forks.py", "test_layers.py", "test_registries.py")
    for path in (ROOT / "tests").rglob("*.py"):
        if path.name not in helpers and path.parent.name not in ("backends", "resample", "sources"):
            assert (
                re.findall(rf"(?:from|import) resizecli\.(?!compat)(?:{'|'.join(LAYERS)})", path.read_text()) == []
            ), path


def loaded_by(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "resizecli", *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    return set(re.findall(r"^import time:.*\| +(\w+)", result.stderr, re.MULTILINE))


@pytest.mark.parametrize("arguments", [["--help"], ["resize", "--help"], ["blocks", "split", "--help"], ["--version"]])
def test_help_loads_nothing_heavy(arguments):
    loaded = loaded_by(*arguments)
    assert "typer" in loaded
    assert loaded & HEAVY == set()


def test_a_warm_run_does_not_load_numba(tmp_path):
    arguments = ["resize", ROOT / "samples/colour.png", "-o", tmp_path, "--scale", "0.4", "--overwrite"]
    loaded_by(*arguments)
    assert loaded_by(*arguments) & (HEAVY | {"pydantic", "rich"}) == {"numpy", "llvmlite"}


def test_one_png_loads_few_of_our_modules(tmp_path):
    code = (
        "import sys; from resizecli.__main__ import main; import os; os._exit = lambda _: print(*sys.modules); main()"
    )
    command = [sys.executable, "-c", code, "resize", ROOT / "samples/colour.png", "-o", tmp_path, "--scale", "0.4"]
    subprocess.run(command, capture_output=True, check=True)  # It may have to compile.
    loaded = subprocess.check_output([*command, "--overwrite"], text=True).split()
    assert "resizecli.formats.pictures.png" in loaded
    assert sum(name.split(".")[0] == "resizecli" for name in loaded) <= 90


def test_each_further_png_costs_few_calls(tmp_path):
    def calls(name, count):
        for number in range(count):
            save_picture(tmp_path / name / f"{name}{number}.png", noise((64, 64, 3), "u1", number))
        events = []

        def record(frame, event, argument):
            events.append(event)

        threading.setprofile(record)
        sys.setprofile(record)
        try:
            run("resize", tmp_path / name, "-o", tmp_path / f"{name}-out", "--scale", 0.5, "-j", 1)
        finally:
            sys.setprofile(None)
            threading.setprofile(None)
        return events.count("call")

    calls("first", 2)  # It loads the modules.
    assert 50 < (calls("long", 44) - calls("short", 4)) / 40 <= 250
