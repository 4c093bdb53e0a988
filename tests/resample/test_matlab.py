"""Results of real MATLAB, to the last bit."""

import json

import numpy as np
import pytest

import resizecli
from resizecli.backends.matlab_cubic import cube
from tests.support import MATLAB, load_matlab_file, matlab_cases, matlab_digest, needs_shared

pytestmark = needs_shared


@pytest.mark.parametrize("case", matlab_cases(), ids=lambda case: case["id"])
def test_case(case):
    array, arguments = load_matlab_file(case["input"]), dict(case["arguments"])
    if case["route"] == "double":
        array = array / 255
    elif case["route"] == "double-then-uint8":
        arguments["match"] = "matlab-double"
    result = getattr(resizecli, case["function"])(array, **arguments)
    if "sha256" in case:
        assert matlab_digest(result) == case["sha256"]
    else:
        np.testing.assert_array_equal(result, load_matlab_file(case["expected"]), strict=True)


def test_cubes():
    pairs = np.array(
        [[float.fromhex(text) for text in pair] for pair in json.loads((MATLAB / "cubes.json").read_text())]
    )
    np.testing.assert_array_equal(cube(pairs[:, 0].copy()), pairs[:, 1])
