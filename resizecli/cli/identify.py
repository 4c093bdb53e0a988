"""`resizecli identify`."""

import shlex
import subprocess
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from resizecli.cli import console
from resizecli.failures import errors_prefixed_with
from resizecli.formats.registry import split_name

if TYPE_CHECKING:
    from resizecli.analysis.identify import Candidate

_SHOWN = 5


def identify(
    original: Annotated[str, Argument(metavar="ORIGINAL")],
    resized: Annotated[str, Argument(metavar="RESIZED")],
    json: Annotated[bool, Option("--json", help="Print a JSON line for each candidate, best first.")] = False,
) -> int:
    """Tell which resizer turned ORIGINAL into RESIZED, and print the command that does it again."""
    import numpy as np

    from resizecli.analysis.identify import identify
    from resizecli.cli.files import Pipes, load
    from resizecli.formats.files import shown_location
    from resizecli.threads import usable_cores

    with Pipes() as pipes:
        files = [(pipes.only_source(name), shown_location(name)) for name in (original, resized)]
        before, after = (load(*file) for file in files)
        with errors_prefixed_with(resized):
            candidates = identify(before, after, usable_cores())
        reading = ["--no-labels"] if before.labels else []
        if candidates[0].differing and before.colour and after.colour:
            # Most libraries pass over the orientation tag.
            stored = [load(*file, auto_orient=False) for file in files]
            if not np.array_equal(stored[0].samples.read(), before.samples.read(), equal_nan=True):
                unturned = identify(stored[0], stored[1], usable_cores())
                if unturned[0].rank < candidates[0].rank:
                    candidates, reading = unturned, [*reading, "--no-auto-orient"]

    def command(candidate: "Candidate") -> str:
        options = _options(candidate) + reading
        source = f"./{original}" if original.startswith("-") else original
        join = subprocess.list2cmdline if console.WINDOWS else shlex.join
        return join(["resizecli", "resize", source, "-o", f"reproduced{split_name(resized)[1]}", *options])

    best, verdict = candidates[0], _verdict(candidates, after.lossless)
    if json:
        for candidate in candidates:
            settings = {
                name: getattr(candidate.method, name)
                for name in ("match", "kernel", "antialias", "padding", "align_corners")
            }
            errors = {name: getattr(candidate, name) for name in ("differing", "max_difference", "rms")}
            console.output_json(settings | errors | {"command": command(candidate)})
        console.tell(verdict)
        return 0
    console.output(f"{'differing':>10} {'largest':>9}  options")
    for candidate in candidates[: max(_SHOWN, sum(other.rank == best.rank for other in candidates))]:
        console.output(f"{candidate.differing:>10} {candidate.max_difference:>9.3g}  {' '.join(_options(candidate))}")
    console.output(verdict)
    console.output(command(best))
    return 0


def _verdict(candidates: "list[Candidate]", lossless: bool) -> str:
    best = candidates[0]
    ties = sum(candidate.rank == best.rank for candidate in candidates)
    if best.differing:
        cause = "" if lossless else " (lossy compression hides the last bits)"
        tied = f", and {ties} tie for closest" if ties > 1 else ""
        near = ", ".join(dict.fromkeys(_name(candidate) for candidate in candidates if candidate.rounding_apart))
        rounding = f"; within one level: {near}" if near else ""
        return f"no candidate is exact{cause}{tied}; the closest is {_name(best)}{rounding}"
    if ties > 1:
        return f"{ties} candidates tie: each reproduces the file exactly"
    return f"exact: {_name(best)}, with {best.method.padding} padding"


def _name(candidate: "Candidate") -> str:
    return f"{candidate.method.match} {candidate.method.kernel}"


def _options(candidate: "Candidate") -> list[str]:
    """Return a candidate's flags, leaving out what its convention implies."""
    from resizecli.resample.settings import resolve_method

    recipe, method = candidate.recipe, candidate.method
    options = [f"--{recipe.target}", "x".join(map(str, recipe.values))]
    if recipe.modcrop:
        options += ["--modcrop", str(recipe.modcrop)]
    options += ["--match", method.match, "--kernel", str(method.kernel)]
    if method.antialias != resolve_method(match=method.match, kernel=method.kernel).antialias:
        options.append("--antialias" if method.antialias else "--no-antialias")
    if recipe.padding:
        options += ["--padding", method.padding]
    if recipe.align_corners:
        options.append("--align-corners")
    if recipe.dtype:
        options += ["--dtype", recipe.dtype]
    return options
