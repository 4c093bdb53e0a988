"""Which skips REQUIRE_ALL_TESTS turns into failures."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.support import ROOT

TESTS = {
    "import_in_test": "def test(): pytest.importorskip('absent')",
    "import_in_module": "pytest.importorskip('absent')",
    "marked": "@pytest.mark.skip\ndef test(): pass",
    "device": "def test_on_a_gpu(): pytest.skip()",
}


@pytest.mark.parametrize(("required", "failing"), [("", set()), ("1", set(TESTS) - {"device"})])
def test_skips(required, failing, tmp_path):
    shutil.copy(ROOT / "tests/conftest.py", tmp_path)
    for name, source in TESTS.items():
        (tmp_path / f"test_{name}.py").write_text(f"import pytest\n{source}")
    command = [sys.executable, "-m", "pytest", "--continue-on-collection-errors"]
    environment = os.environ | {"REQUIRE_ALL_TESTS": required}
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False)
    assert set(re.findall(r"^(?:FAILED|ERROR) test_(\w+)\.py", result.stdout, re.MULTILINE)) == failing
    assert result.returncode == (1 if failing else 0)
