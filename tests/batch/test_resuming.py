"""Runs that are stopped at seeded random moments."""

import os
import random
import shutil
import signal
import subprocess
import sys
import time

import pytest

from tests.batch.running import contents, pictures, started, wait_until
from tests.support import ROOT, run

COUNT = 32
OPTIONS = ("--scale", 3, "-j", 3)


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clean")
    run("resize", pictures(folder / "in", COUNT, (150, 150, 3)), "-o", folder / "out", *OPTIONS)
    return folder


def stop_midway(source, output, option, number, seed):
    """Returns the exit status."""
    chance = random.Random(seed)
    with started("resize", source, "-o", output, *OPTIONS, option, "--json") as child:
        for _ in range(chance.randrange(1, COUNT // 4)):
            child.stdout.readline()
        time.sleep(chance.uniform(0, 0.01))
        child.send_signal(number)
        assert child.communicate(timeout=20)[1] == b""
    return child.returncode


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("in_place", [False, True])
def test_after_a_kill_every_file_is_whole_and_resuming_tidies_up(clean, tmp_path, in_place, seed):
    old, new = contents(clean / "in"), contents(clean / "out")
    output = tmp_path / "out"
    source = shutil.copytree(clean / "in", output) if in_place else clean / "in"
    assert stop_midway(source, output, "--overwrite", signal.SIGKILL, seed) == -signal.SIGKILL

    left = {name: data for name, data in contents(output).items() if not name.endswith(".part")}
    assert all(data == new[name] or (in_place and data == old[name]) for name, data in left.items())
    assert left != new
    assert left.keys() == old.keys() or not in_place
    resumed = run("resize", source, "-o", output, *OPTIONS, "--skip-existing", status=int(in_place))
    assert ("nothing tells whether it has been resized already" in resumed.stderr) == in_place
    assert contents(output) == (left if in_place else new)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_leaves_only_finished_files(clean, tmp_path, number):
    assert stop_midway(clean / "in", tmp_path, "--skip-existing", number, int(number)) == 128 + number
    assert contents(tmp_path).items() < contents(clean / "out").items()


def test_ctrl_c_does_not_wait_for_a_long_job(tmp_path):
    output = tmp_path / "out"
    with started("resize", ROOT / "samples/phantom.nii.gz", "-o", output, "--scale", 12) as child:
        wait_until(lambda: output.exists() and os.listdir(output))
        child.send_signal(signal.SIGINT)
        assert child.wait(timeout=20) == 130
    assert os.listdir(output) == []


def test_stopping_on_the_thread_that_is_naming_a_file_does_not_deadlock():
    code = "from tests import internals; internals.stop_while_naming(130)"
    assert subprocess.run([sys.executable, "-c", code], timeout=30, check=False).returncode == 130
