"""Settings for the whole suite.

With REQUIRE_ALL_TESTS=1, a skipped test fails unless it needs a GPU. With REQUIRE_ALL_TESTS=without-peers, a test may
also skip when it cannot import a library of the `peers` extra.
"""

import os
import traceback

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

PEER_MODULES = {
    "dcm2niix",
    "ome_zarr_models",
    "openslide",
    "triton",
    "zarr",
    "cv2",
    "cykooz_resizer",
    "onnx",
    "SimpleITK",
    "skimage",
    "torch",
}


def lacks_peer(call):
    """Return whether the call ended in `pytest.importorskip` of a peer."""
    *_, (frame, _) = traceback.walk_tb(call.excinfo.tb)
    return frame.f_code is pytest.importorskip.__code__ and frame.f_locals["modname"].split(".")[0] in PEER_MODULES


def fail_if_required(report, call):
    required = os.environ.get("REQUIRE_ALL_TESTS")
    if report.skipped and required and not (required == "without-peers" and lacks_peer(call)):
        report.outcome = "failed"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if "gpu" not in item.name:
        fail_if_required(report, call)
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    report = yield
    if report.skipped:
        fail_if_required(report, report.call)
    return report
