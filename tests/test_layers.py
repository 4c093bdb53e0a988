"""The package's shape: imports point down, and a start loads only what it needs."""

import ast
import re
import subprocess
import sys

import pytest

from tests.support import ROOT

LAYERS = ["kernels", "resample", "imaging", "formats", "batch", "cli"]
HEAVY = {"numpy", "numba", "llvmlite", "PIL", "nibabel"}


def imports_of(layer):
    for path in (ROOT / "resizecli" / layer).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_down(layer):
    level = LAYERS.index(layer)
    forbidden = [f"resizecli.{above}" for above in LAYERS[level + 1 :]]
    forbidden += ["numba", "llvmlite"] * (layer != "kernels")
    forbidden += ["pathlib", "os"] * (layer in ("resample", "imaging"))  # kernels has only its cache
    names = list(imports_of(layer))
    assert names
    assert [name for name in names if any(f"{name}.".startswith(f"{root}.") for root in forbidden)] == []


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
