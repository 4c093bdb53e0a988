"""Settings for the whole suite. With REQUIRE_ALL_TESTS=1, a skipped test fails unless it needs a GPU."""

import gc
import os
import signal
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from tests.clouds import hold_clouds_to_loopback

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure():
    """Prepare this process, and those that tests start."""
    # The command sets these two as well. Collecting slows the compiler, and idle BLAS threads spin.
    gc.set_threshold(100_000)
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    root = Path(__file__).parent.parent
    # In any folder, they then run the checkout and not an installed copy.
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(root), os.environ.get("PYTHONPATH")]))
    # Without bytecode on the disk, each would compile every module that it loads.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    sys.dont_write_bytecode = False
    # A shell's background job ignores Ctrl-C and nohup ignores a hang-up, and their children would too.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    hold_clouds_to_loopback()


def fail_if_required(report):
    if report.skipped and os.environ.get("REQUIRE_ALL_TESTS"):
        report.outcome = "failed"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if "gpu" not in item.name:
        fail_if_required(report)
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    report = yield
    fail_if_required(report)
    return report
