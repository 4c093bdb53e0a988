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

from benchmarks import sharp
from benchmarks.inputs import PHONE_PHOTO, ct, is_at_hand, photo
from benchmarks.timing import FLOOR, OURS, Row, race
from resizecli.threads import usable_cores

PYTHON = shlex.quote(sys.executable)
RESIZE = f"{shlex.quote(str(Path(sys.executable).with_name('resizecli')))} resize -q"
SHRINK_WHILE_DECODING = ("vipsthumbnail", "threaded pyvips", "sharp")

PILLOW = """
import sys, pathlib, concurrent.futures, PIL.Image
def shrink(path):
    with PIL.Image.open(path) as picture:
        small = picture.resize((picture.width // 4, picture.height // 4), PIL.Image.BICUBIC)
    small.save("out/" + path.name, quality=90)
with concurrent.futures.ThreadPoolExecutor(int(sys.argv[1])) as pool:
    list(pool.map(shrink, pathlib.Path("in").iterdir()))
"""
PYVIPS = """
import sys, pathlib, concurrent.futures, pyvips
def shrink(path):
    small = pyvips.Image.thumbnail(str(path), int(sys.argv[2]), height=int(sys.argv[3]))
    small.write_to_file("out/" + path.name + ("[Q=90]" if path.suffix == ".jpg" else ""))
with concurrent.futures.ThreadPoolExecutor(int(sys.argv[1])) as pool:
    list(pool.map(shrink, pathlib.Path("in").iterdir()))
"""
# Decodes each file and encodes a corner as large as its result, in a pool of processes.
CODECS = """
import sys, os, multiprocessing
from imagecodecs import jpeg_decode, jpeg_encode, png_decode, png_encode
def recode(name):
    decode, encode, level = (png_decode, png_encode, 1) if name.endswith("png") else (jpeg_decode, jpeg_encode, 90)
    picture = decode(open("in/" + name, "rb").read())
    scale = float(sys.argv[1]) / (max(picture.shape) if float(sys.argv[1]) > 1 else 1)
    corner = picture[: round(picture.shape[0] * scale), : round(picture.shape[1] * scale)].copy()
    open("out/" + name, "wb").write(encode(corner, level=level))
with multiprocessing.get_context("fork").Pool() as pool:
    pool.map(recode, os.listdir("in"))
"""
GZIP = """
from isal import igzip
data = igzip.decompress(open("ct.nii.gz", "rb").read())
open("out/ct.nii.gz", "wb").write(igzip.compress(data[: 2 * 358 * 358 * 200], 1))
"""
SIMPLEITK = """
import SimpleITK as s
image = s.ReadImage("ct.nii.gz")
size = [round(n * spacing) for n, spacing in zip(image.GetSize(), image.GetSpacing())]
result = s.Resample(image, size, s.Transform(), s.sitkLinear, image.GetOrigin(), (1, 1, 1), image.GetDirection())
s.WriteImage(result, "out/ct.nii.gz")
"""


@contextmanager
def workspace() -> Iterator[tuple[Path, Callable[[str], Callable[[], float]]]]:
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


def _write_photos(folder: Path, size: tuple[int, int], count: int, suffix: str) -> None:
    for number in range(count):
        picture = np.roll(photo(*size), 97 * number, (0, 1))[:: (-1) ** number]
        PIL.Image.fromarray(picture).save(folder / f"in/{number}.{suffix}", quality=92)


def _at_a_quarter(upright_size: tuple[int, int], count: int, suffix: str) -> dict[str, str]:
    width, height = upright_size
    cores = usable_cores()
    each = f"ls in/* | xargs -P {cores} -n {max(1, count // cores)}"
    options = "[Q=90]" if suffix == "jpg" else ""
    return {
        OURS: f"{RESIZE} in -o out --scale 1/4",
        "threaded Pillow": f"{PYTHON} -c '{PILLOW}' {cores}",
        "vipsthumbnail": f'{each} vipsthumbnail --size {width // 4}x{height // 4} -o "$PWD/out/%s.{suffix}{options}"',
        "mogrify": f"{each} mogrify -path out -filter Catrom -resize 25%" + " -quality 90" * (suffix == "jpg"),
        "threaded pyvips": f"{PYTHON} -c '{PYVIPS}' {cores} {width // 4} {height // 4}",
        **sharp.commands(width // 4, height // 4),
        FLOOR: f"{PYTHON} -c '{CODECS}' 0.25",
    }


def png_photos(count: int = 32, size: tuple[int, int] = (2040, 1356)) -> Iterator[Row]:
    with workspace() as (folder, contender):
        _write_photos(folder, size, count, "png")
        contenders = {name: contender(line) for name, line in _at_a_quarter(size, count, "png").items()}
        yield from race(f"{count} PNG photos at 1/4", contenders, 3, targets={"vipsthumbnail": 0.6})


def large_jpegs(count: int = 16, size: tuple[int, int] = (4000, 3000)) -> Iterator[Row]:
    with workspace() as (folder, contender):
        _write_photos(folder, size, count, "jpg")
        commands = _at_a_quarter(size, count, "jpg")
        yield from race(f"{count} JPEGs of 12 MP at 1/4", {name: contender(line) for name, line in commands.items()}, 3)
        drafts = {OURS: contender(commands[OURS] + " --draft")}
        drafts |= {peer: contender(line) for peer, line in commands.items() if peer in SHRINK_WHILE_DECODING}
        yield from race("the JPEGs with --draft", drafts, 5)


def phone_photos(count: int = 16) -> Iterator[Row]:
    """A portrait as the phone wrote it, with an orientation tag, a profile and much other metadata."""
    if not is_at_hand(PHONE_PHOTO):
        return
    with workspace() as (folder, contender):
        for number in range(count):
            shutil.copyfile(PHONE_PHOTO, folder / f"in/{number}.jpg")
        contenders = {name: contender(line) for name, line in _at_a_quarter((3024, 4032), count, "jpg").items()}
        yield from race(f"{count} phone photos at 1/4", contenders, 3, targets={"threaded Pillow": 0.45})


def several_outputs() -> Iterator[Row]:
    with workspace() as (folder, contender):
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
    with workspace() as (folder, contender):
        nibabel.save(nibabel.Nifti1Image(ct(), np.diag([0.7, 0.7, 2 / 3, 1])), folder / "ct.nii.gz")
        contenders = {
            OURS: contender(f"{RESIZE} ct.nii.gz -o out --spacing 1"),
            "SimpleITK linear": contender(f"{PYTHON} -c '{SIMPLEITK}'"),
            FLOOR: contender(f"{PYTHON} -c '{GZIP}'"),
        }
        yield from race("512x512x300 CT, .nii.gz, to 1 mm", contenders, 3, targets={"SimpleITK linear": 0.4})


def _one_small_job(folder: Path) -> str:
    PIL.Image.fromarray(photo(600, 400)).save(folder / "small.png")
    return f"{RESIZE} small.png -o out/small.png --scale 0.5"


def start_up() -> Iterator[Row]:
    with workspace() as (folder, contender):
        peer, imports = "importing numpy, typer, PIL", f"{PYTHON} -c 'import numpy, typer, PIL.Image'"
        contenders = {OURS: contender(_one_small_job(folder)), peer: contender(imports)}
        yield from race("one 600x400 PNG", contenders, 20, targets={peer: 1.35})


def first_run() -> Iterator[Row]:
    with workspace() as (folder, contender):
        command = _one_small_job(folder)
        cold = contender(f"RESIZECLI_CACHE=out/cache {command}")
        yield from race("the first run ever", {OURS: cold, "a later run": contender(command)}, 2)


def streaming() -> Iterator[Row]:
    with workspace() as (folder, contender):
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
