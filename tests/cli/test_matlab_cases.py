"""Real MATLAB's 8-bit PNG results, through the command."""

import numpy as np
import PIL.Image
import pytest

from tests.support import MATLAB, load_matlab_file, load_picture, matlab_cases, matlab_digest, needs_shared, run

pytestmark = needs_shared

CASES = [case for case in matlab_cases() if case["input"].endswith(".png") and case["route"] != "double"]


def options_of(case):
    options = ["--match", "matlab-double"] if case["route"] == "double-then-uint8" else []
    for name, value in case["arguments"].items():
        if name == "antialias":
            options.append("--antialias" if value else "--no-antialias")
        elif name in ("scale", "size"):
            width_first = np.atleast_1d(np.array(value, object))[::-1]
            options += [f"--{name}", "x".join("" if part is None else str(part) for part in width_first)]
        else:
            options += [f"--{name}", value]
    return options


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_case(case, tmp_path):
    run("resize", MATLAB / case["input"], "-o", tmp_path / "out.png", *options_of(case))
    result = load_picture(tmp_path / "out.png")
    with PIL.Image.open(MATLAB / case["input"]) as source:
        result = result[..., :3] if source.mode == "RGBA" else result
    if "sha256" in case:
        assert matlab_digest(result) == case["sha256"]
    else:
        np.testing.assert_array_equal(result, load_matlab_file(case["expected"]), strict=True)
