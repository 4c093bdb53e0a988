"""Running the command, small pictures, and the outside data and programs that tests skip without."""

import hashlib
import io
import itertools
import json
import os
import shutil
import subprocess
import sys
import tempfile
import warnings
from contextlib import chdir, contextmanager
from pathlib import Path

import numpy as np
import PIL.Image
import pytest

from resizecli.cli import app

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared"
CORPUS = SHARED / "corpus"
MATLAB = SHARED / "matlab"

needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the outside test data (../shared) is absent")


def needs_program(name):
    return pytest.mark.skipif(shutil.which(name) is None, reason=f"{name} is not installed")


def matlab_cases():
    return json.loads((MATLAB / "cases.json").read_text()) if MATLAB.is_dir() else []


def matlab_digest(array):
    shape = list(array.shape)
    while len(shape) > 2 and shape[-1] == 1:
        shape.pop()
    kind = {"float32": "single", "float64": "double"}.get(array.dtype.name, array.dtype.name)
    header = f"pk1:a:{kind}:{','.join(map(str, shape))}:r:"
    return hashlib.sha256(header.encode() + array.tobytes(order="F")).hexdigest()[:16]


def load_matlab_file(name):
    if name.endswith(".npy"):
        return np.load(MATLAB / name)
    with PIL.Image.open(MATLAB / name) as picture:
        return np.asarray(picture.convert("RGB") if picture.mode == "RGBA" else picture)


def noise(shape, dtype, seed=0):
    """Random values over the whole range of the type."""
    random, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind == "b":
        return random.random(shape) < 0.5
    if dtype.kind in "iu":
        return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    return (random.standard_normal(shape) * 100).astype(dtype)


def regions_of(shape, extent):
    """Cut a shape into regions in C order. A region has a range for each axis."""
    axes = zip(shape, extent, strict=True)
    return list(itertools.product(*([range(at, min(at + step, n)) for at in range(0, n, step)] for n, step in axes)))


def index_of(region):
    return tuple(slice(span.start, span.stop) for span in region)


def run_uncaptured(arguments):
    """Run the command in this process, and return its exit status."""
    return app.run(arguments)


def run(*arguments, status=0, cwd=".", new_process=False, **options):
    """Run the command, and check its exit status and that it shows no traceback. A status of None lets files fail.

    Starting Python takes far longer than most commands do, so the command runs in this process. It gets one of its own
    with `new_process`, or with an option of `subprocess.run` such as `env` or `input`.
    """
    arguments = list(map(str, arguments))
    if new_process or options:
        command = [sys.executable, "-m", "resizecli", *arguments]
        options = {"stdin": subprocess.DEVNULL} | options if "input" not in options else options
        result = subprocess.run(command, cwd=cwd, capture_output=True, timeout=120, check=False, **options)
    else:
        with chdir(cwd), _captured("stdout", 1) as output, _captured("stderr", 2) as messages:
            with warnings.catch_warnings(action="ignore"):
                returned = run_uncaptured(arguments)
            result = subprocess.CompletedProcess(arguments, returned, output(), messages())
    result.stderr = result.stderr.decode()
    assert "Traceback" not in result.stderr
    assert result.returncode in ((0, 1) if status is None else (status,)), result.stderr
    return result


@contextmanager
def _captured(name, descriptor):
    """Yield a function that returns what has been written to a standard stream, by Python or by a library in C."""
    with tempfile.TemporaryFile(buffering=0) as file, pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, name, io.TextIOWrapper(file, "utf-8", "backslashreplace", write_through=True))
        original = os.dup(descriptor)
        os.dup2(file.fileno(), descriptor)

        def written():
            file.seek(0)
            return file.read()

        try:
            yield written
        finally:
            os.dup2(original, descriptor)
            os.close(original)


def json_lines(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def save_picture(path, array, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    PIL.Image.fromarray(array).save(path, **options)
    return path


def load_picture(path):
    with PIL.Image.open(path) as picture:
        return np.asarray(picture)
