"""Whole commands, with warm caches. Peers that do one file at a time run under xargs -P."""

import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import nibabel
import numpy as np
import PIL.Image

from benchmarks.inputs import ct, photo
from benchmarks.timing import OURS, Row, race
from resizecli.threads import usable_cores

PYTHON = shlex.quote(sys.executable)
RESIZE = f"{shlex.quote(str(Path(sys.executable).with_name('resizecli')))} resize -q"

PILLOW = """
import sys, pathlib, concurrent.futures, PIL.Image
def shrink(path):
    with PIL.Image.open(path) as picture:
        small = picture.resize((picture.width // 4, picture.height // 4), PIL.Image.BICUBIC)
    small.save("out/" + path.name, quality=90)
with concurrent.futures.ThreadPoolExecutor(int(sys.argv[1])) as pool:
    list(pool.map(shrink, pathlib.Path("in").iterdir()))
"""
SIMPLEITK = """
import SimpleITK as s
image = s.ReadImage("ct.nii.gz")
size = [round(n * spacing) for n, spacing in zip(image.GetSize(), image.GetSpacing())]
result = s.Resample(image, size, s.Transform(), s.sitkLinear, image.GetOrigin(), (1, 1, 1), image.GetDirection())
s.WriteImage(result, "out/ct.nii.gz")
"""


@contextmanager
def _workspace() -> Iterator[tuple[Path, Callable[[str], Callable[[], float]]]]:
    """A folder, and a maker of contenders that run a shell command in it."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "in").mkdir()

        def contender(command: str) -> Callable[[], float]:
            def run() -> float:
                out = folder / "out"
                if out.exists():
                    out.rename(tempfile.mkdtemp(dir=folder))  # deleting it would be timed
                out.mkdir()
                # GNU time, because a child of this large process would report this process's peak.
                timed = [shutil.which("time") or "time", "-f", "%M", "-o", "peak", "sh", "-c", command]
                subprocess.run(timed, cwd=folder, check=True, stdout=subprocess.DEVNULL)
                return int((folder / "peak").read_text()) * 1024 / 1e6

            return run

        yield folder, contender


def _photo_folder(folder: Path, width: int, height: int, count: int, suffix: str) -> dict[str, str]:
    PIL.Image.fromarray(photo(width, height)).save(folder / f"in/0.{suffix}", quality=92)
    for number in range(1, count):
        shutil.copy(folder / f"in/0.{suffix}", folder / f"in/{number}.{suffix}")
    cores = usable_cores()
    each = f"ls in/* | xargs -P {cores} -n {max(1, count // cores)}"
    options = "[Q=90]" if suffix == "jpg" else ""
    return {
        OURS: f"{RESIZE} in -o out --scale 1/4",
        "threaded Pillow": f"{PYTHON} -c '{PILLOW}' {cores}",
        "vipsthumbnail": f'{each} vipsthumbnail --size {width // 4}x{height // 4} -o "$PWD/out/%s.{suffix}{options}"',
        "mogrify": f"{each} mogrify -path out -filter Catrom -resize 25%" + " -quality 90" * (suffix == "jpg"),
    }


def folders() -> Iterator[Row]:
    with _workspace() as (folder, contender):
        commands = _photo_folder(folder, 2040, 1356, 32, "png")
        yield from race("32 PNG photos at 1/4", {name: contender(line) for name, line in commands.items()}, 3)
    with _workspace() as (folder, contender):
        commands = _photo_folder(folder, 4000, 3000, 16, "jpg")
        yield from race("16 JPEGs of 12 MP at 1/4", {name: contender(line) for name, line in commands.items()}, 3)
        drafts = {OURS: contender(commands[OURS] + " --draft"), "vipsthumbnail": contender(commands["vipsthumbnail"])}
        yield from race("the JPEGs with --draft", drafts, 5)


def several_outputs() -> Iterator[Row]:
    with _workspace() as (folder, contender):
        for number in range(16):
            PIL.Image.fromarray(photo(2040, 1356 + 12 * number)).save(folder / f"in/{number}.png", compress_level=3)
        command = f"{RESIZE} in -o out --modcrop 24 --name 'X{{factor}}/{{stem}}{{ext}}'"
        for factors in ((2, 3, 4, 8), (1, 2, 3, 4)):
            scales = [f"--scale 1/{factor}" for factor in factors]
            contenders = {
                OURS: contender(" ".join([command, *scales])),
                "four runs": contender(" && ".join(f"{command} {scale}" for scale in scales)),
            }
            yield from race(f"16 PNG photos, {', '.join(map(str, factors))} times smaller, in one run", contenders, 3)


def scans() -> Iterator[Row]:
    with _workspace() as (folder, contender):
        nibabel.save(nibabel.Nifti1Image(ct(), np.diag([0.7, 0.7, 2 / 3, 1])), folder / "ct.nii.gz")
        contenders = {
            OURS: contender(f"{RESIZE} ct.nii.gz -o out --spacing 1"),
            "SimpleITK linear": contender(f"{PYTHON} -c '{SIMPLEITK}'"),
        }
        yield from race("512x512x300 CT, .nii.gz, to 1 mm", contenders, 3)


def start_up() -> Iterator[Row]:
    with _workspace() as (folder, contender):
        PIL.Image.fromarray(photo(600, 400)).save(folder / "small.png")
        command = f"{RESIZE} small.png -o out/small.png --scale 0.5"
        imports = {"importing numpy, typer, PIL": contender(f"{PYTHON} -c 'import numpy, typer, PIL.Image'")}
        yield from race("one 600x400 PNG", {OURS: contender(command)} | imports, 20)
        cold = contender(f"RESIZECLI_CACHE=out/cache {command}")
        yield from race("the first run ever", {OURS: cold, "a later run": contender(command)}, 2)


def many_files() -> Iterator[Row]:
    with _workspace() as (folder, contender):
        PIL.Image.fromarray(photo(64, 64)).save(folder / "small.png")
        data = (folder / "small.png").read_bytes()
        for count in (10_000, 100_000):
            (folder / str(count)).mkdir()
            for number in range(count):
                (folder / str(count) / f"{number}.png").write_bytes(data)
        # Without sync, a short run would end before the system starts the disk writes that a long one waits for.
        many, few = (contender(f"{RESIZE} {count} -o out --scale 1/2 && sync") for count in (100_000, 10_000))
        each = f"find 10000 -type f | xargs -P {usable_cores()} -n 1000"
        mogrify = contender(f"{each} mogrify -path out -resize 50% && sync")
        (small,) = race("10,000 PNGs of 64x64", {OURS: few, "mogrify": mogrify}, 2)
        (large,) = race("100,000 PNGs of 64x64", {OURS: many, "10,000 of them": few}, 1)
        best = min(small.our_seconds, large.peer_seconds)
        yield from (small._replace(our_seconds=best), large._replace(peer_seconds=best))


def streaming() -> Iterator[Row]:
    with _workspace() as (folder, contender):
        slab = np.tile(ct()[:, :, :50].T, (1, 2, 2))
        for name, slabs in (("big", 40), ("small", 4)):
            with (folder / f"{name}.npy").open("wb") as file:
                header = {"descr": "<i2", "fortran_order": False, "shape": (50 * slabs, 1024, 1024)}
                np.lib.format.write_array_header_1_0(file, header)
                for _ in range(slabs):
                    slab.tofile(file)
        big, small = (
            contender(f"{RESIZE} {name}.npy -o out --scale .5x.5x.5 --max-memory 500MB") for name in ("big", "small")
        )
        yield from race("4.2 GB halved under --max-memory 500MB", {OURS: big, "a tenth of it": small}, 2)
