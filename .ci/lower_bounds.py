"""Print pip constraints that hold each dependency, and each extra that users install, at its lower bound."""

import re
import sys
import tomllib
from pathlib import Path

WITHOUT_BOUNDS = {"test", "peers", "benchmarks", "all"}  # developers' tools, and the extra that only names the others

project = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text())["project"]
extras = [group for name, group in project["optional-dependencies"].items() if name not in WITHOUT_BOUNDS]
for group in (project["dependencies"], *extras):
    for requirement in group:
        bound = re.match(r"([\w.-]+)>=([\d.]+)", requirement)
        if not bound:
            sys.exit(f"'{requirement}' does not start with a lower bound; give it one in pyproject.toml")
        print(f"{bound[1]}=={bound[2]}")
