"""Whatever state the cache is in, results are right."""

import os
import shutil
import subprocess
import sys

import pytest

from resizecli.backends.cpu import native
from tests import reference
from tests.support import ROOT, noise

SCRIPT = """
import gc; gc.disable()
import sys, numpy, resizecli
array = numpy.frombuffer(sys.stdin.buffer.read(), "f8").reshape(20, 70)
print(resizecli.imresize(array, 0.7, axes=0).tobytes().hex(), "numba" in sys.modules)
"""
ARRAY = noise((20, 70), "f8")  # the type whose kernels are the quickest to compile


def start(cache, folder=ROOT):
    environment = os.environ | {"RESIZECLI_CACHE": str(cache)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen([sys.executable, "-c", SCRIPT], cwd=folder, env=environment, **pipes)


def compiled(process):
    """Checks the result, and tells whether it needed Numba."""
    result, used_numba = process.communicate(ARRAY.tobytes())[0].split()
    assert result.decode() == reference.imresize(ARRAY, [0.7], [0]).tobytes().hex()
    return used_numba == b"True"


@pytest.fixture(scope="module")
def warm(tmp_path_factory):
    cache = tmp_path_factory.mktemp("cache") / "not yet made"
    assert compiled(start(cache))
    return cache


def test_a_warm_cache_needs_no_compiler(warm):
    assert not compiled(start(warm))


def test_a_damaged_cache_is_mended(warm, tmp_path):
    cache = shutil.copytree(warm, tmp_path / "cache")
    for path in cache.rglob("*.o"):
        path.write_bytes(path.read_bytes()[:-9])
    assert compiled(start(cache))
    assert not compiled(start(cache))


@pytest.mark.parametrize("damage", ["emptied", "truncated", "flipped", "swapped"])
def test_damaged_code_is_not_loaded(warm, tmp_path, damage):
    path, other, *_ = sorted(warm.rglob("*.o"))
    data, copy = path.read_bytes(), tmp_path / path.name
    flipped = data[:200] + bytes([data[200] ^ 1]) + data[201:]
    copy.write_bytes(
        {"emptied": b"", "truncated": data[:-9], "flipped": flipped, "swapped": other.read_bytes()}[damage]
    )
    assert native._stored_code(path, path.stem)
    assert native._stored_code(copy, path.stem) is None


def test_changed_source_is_compiled_again(warm, tmp_path):
    shutil.copytree(ROOT / "resizecli", tmp_path / "resizecli")
    assert not compiled(start(warm, tmp_path))
    with (tmp_path / "resizecli/backends/cpu/loops/vectors.py").open("a") as file:
        file.write("# changed\n")
    assert compiled(start(warm, tmp_path))


def test_a_cache_that_cannot_be_written(tmp_path):
    (tmp_path / "file").touch()
    assert compiled(start(tmp_path / "file/cache"))


def test_several_first_runs_at_once(tmp_path):
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(6) as pool:
        assert any(list(pool.map(compiled, [start(tmp_path) for _ in range(6)])))
    assert not compiled(start(tmp_path))
    assert {path.suffix for path in tmp_path.rglob("*") if path.is_file()} == {".o", ".lock"}
