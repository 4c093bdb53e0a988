"""Outside data and programs, which tests skip without."""

import json
import shutil
from pathlib import Path

import numpy as np
import PIL.Image
import pytest

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared"
CORPUS = SHARED / "corpus"
MATLAB = SHARED / "matlab"

needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the outside test data (../shared) is absent")


def needs_program(name):
    return pytest.mark.skipif(shutil.which(name) is None, reason=f"{name} is not installed")


def matlab_cases():
    return json.loads((MATLAB / "cases.json").read_text()) if MATLAB.is_dir() else []


def load_matlab_file(name):
    if name.endswith(".npy"):
        return np.load(MATLAB / name)
    with PIL.Image.open(MATLAB / name) as picture:
        return np.asarray(picture.convert("RGB") if picture.mode == "RGBA" else picture)
