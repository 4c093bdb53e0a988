"""The manual's `sh` and `python` examples run as written, and it names every option."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT, run

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    ("page", "language"),
    [(page, language) for page in PAGES for language in ("sh", "python") if blocks(page, language)],
    ids=lambda value: getattr(value, "name", value),
)
def test_examples(page, language, tmp_path):
    if "import torch" in "".join(blocks(page, language)):
        pytest.importorskip("torch")
    shutil.copytree(ROOT / "samples", tmp_path / "samples")
    interpreter = ["bash", "-euo", "pipefail"] if language == "sh" else [sys.executable]
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    command = [*interpreter, "-c", "\n".join(blocks(page, language))]
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, check=False)
    assert result.returncode == 0, result.stderr.decode()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    targets = re.findall(r"\]\((?!https:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("command", ["resize", "info", "preview", "compare", "identify", "blocks split"])
def test_every_option_is_in_the_reference(command):
    options = set(re.findall(r"--[a-z][a-z-]+", run(*command.split(), "--help").stdout.decode())) - {"--help"}
    assert options - set(re.findall(r"--[a-z][a-z-]+", (ROOT / "docs/commands.md").read_text())) == set()
