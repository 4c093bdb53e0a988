"""The peer sharp, for Node.js. After `npm install --prefix DIR sharp`, set NODE_PATH to DIR/node_modules."""

import shlex
import shutil
import subprocess
import sys
from functools import cache

from resizecli.threads import usable_cores

# Twice as many files are under way as there are threads, so that no thread waits for the script.
SCRIPT = """
const sharp = require("sharp"), names = require("fs").readdirSync("in");
const [width, height, cores] = process.argv.slice(1).map(Number);
async function work() {
  for (let name; (name = names.pop()); ) {
    const small = sharp("in/" + name).autoOrient().resize(width, height, {fit: "inside", kernel: "cubic"});
    await (name.endsWith("jpg") ? small.jpeg({quality: 90}) : small).toFile("out/" + name);
  }
}
Array.from({length: 2 * cores}, work);
"""


@cache
def _loads() -> bool:
    if shutil.which("node") and subprocess.run(["node", "-e", "require('sharp')"], capture_output=True).returncode == 0:
        return True
    print("Passed over the rows beside sharp, as node cannot load it. NODE_PATH says where it is.", file=sys.stderr)
    return False


def commands(width: int, height: int) -> dict[str, str]:
    """Return the command that fits the pictures of the folder `in` into this box, or none without sharp."""
    cores = usable_cores()
    command = f"UV_THREADPOOL_SIZE={max(4, cores)} node -e {shlex.quote(SCRIPT)} {width} {height} {cores}"
    return {"sharp": command} if _loads() else {}
