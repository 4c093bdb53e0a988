"""Folders of many small files, where the work round each file counts for more than its pixels."""

import tarfile
from collections.abc import Callable, Iterator
from itertools import product
from pathlib import Path

import PIL.Image

from benchmarks import sharp
from benchmarks.commands import CODECS, PYTHON, RESIZE, workspace
from benchmarks.inputs import mixed_photos
from benchmarks.timing import FLOOR, OURS, Row, race

WORKERS_TO_FEED = 64

OPENCV = """
import os, multiprocessing, cv2
cv2.setNumThreads(1)
def shrink(name):
    picture = cv2.imread("in/" + name)
    scale = 256 / max(picture.shape[:2])
    size = (round(picture.shape[1] * scale), round(picture.shape[0] * scale))
    cv2.imwrite("out/" + name, cv2.resize(picture, size, interpolation=cv2.INTER_AREA), [cv2.IMWRITE_JPEG_QUALITY, 90])
with multiprocessing.get_context("fork").Pool() as pool:
    pool.map(shrink, os.listdir("in"))
"""
PILLOW = """
import os, multiprocessing, PIL.Image
def shrink(name):
    with PIL.Image.open("in/" + name) as picture:
        picture.resize((32, 32), PIL.Image.BICUBIC).save("out/" + name)
with multiprocessing.get_context("fork").Pool() as pool:
    pool.map(shrink, os.listdir("in"))
"""
PYVIPS = """
import os, sys, multiprocessing
os.environ["VIPS_CONCURRENCY"] = "1"
import pyvips
def shrink(name):
    small = pyvips.Image.thumbnail("in/" + name, int(sys.argv[1]))
    small.write_to_file("out/" + name + ("[Q=90]" if name.endswith("jpg") else ""))
with multiprocessing.get_context("fork").Pool() as pool:
    pool.map(shrink, os.listdir("in"))
"""
# Runs the command, and writes down the processor time of its own process and of its workers.
ACCOUNTED = """
import os, sys
from resizecli.cli.app import run
assert run(["resize", "-q", *sys.argv[1:]]) == 0
times = os.times()
open("times", "w").write(f"{times.user + times.system} {times.children_user + times.children_system}")
"""


def _write_photos(folder: Path, count: int, sides: tuple[int, int], suffix: str) -> None:
    folder.mkdir(exist_ok=True)
    for number, picture in enumerate(mixed_photos(count, *sides)):
        PIL.Image.fromarray(picture).save(folder / f"{number}.{suffix}", quality=90)


def _with_sizes(work: str, contenders: dict[str, Callable[[], float]], out: Path, target: float) -> list[Row]:
    """Race, and say how many bytes we write for each of the first peer's. The target is beside that peer too."""
    sizes = []
    for run in list(contenders.values())[:2]:
        run()
        sizes.append(sum(file.stat().st_size for file in out.iterdir()))
    targets = {list(contenders)[1]: target}
    return race(f"{work} ({sizes[0] / sizes[1]:.2f} of the peer's bytes)", contenders, 3, targets=targets)


def _further_peers(side: int) -> dict[str, str]:
    return {
        "a pool of pyvips": f"{PYTHON} -c '{PYVIPS}' {side}",
        **sharp.commands(side, side),
        FLOOR: f"{PYTHON} -c '{CODECS}' {side}",
    }


def small_jpegs(count: int = 2000) -> Iterator[Row]:
    with workspace() as (folder, contender):
        _write_photos(folder / "in", count, (280, 600), "jpg")
        commands = {OURS: f"{RESIZE} in -o out --fit 256", "a pool of OpenCV": f"{PYTHON} -c '{OPENCV}'"}
        contenders = {name: contender(line) for name, line in (commands | _further_peers(256)).items()}
        yield from _with_sizes(f"{count:,} JPEGs of mixed sizes to 256", contenders, folder / "out", target=0.8)


def small_pngs(count: int = 5000) -> Iterator[Row]:
    with workspace() as (folder, contender):
        _write_photos(folder / "in", count, (64, 64), "png")
        commands = {OURS: f"{RESIZE} in -o out --scale 0.5", "a pool of Pillow": f"{PYTHON} -c '{PILLOW}'"}
        contenders = {name: contender(line) for name, line in (commands | _further_peers(32)).items()}
        yield from _with_sizes(f"{count:,} PNGs of 64x64, halved", contenders, folder / "out", target=1.0)


def tar_shard(count: int = 2000) -> Iterator[Row]:
    for what, endings in (("", ()), (" with captions and JSON", ("txt", "json"))):
        with workspace() as (folder, contender):
            _write_photos(folder / "in", count, (280, 600), "jpg")
            for photo, ending in product(list((folder / "in").iterdir()), endings):
                photo.with_suffix(f".{ending}").write_text('{"caption": "A photo of nothing much."}')
            with tarfile.open(folder / "in.tar", "w", format=tarfile.USTAR_FORMAT) as shard:
                for file in sorted((folder / "in").iterdir()):
                    shard.add(file, file.name)
            copies = "".join(f" --copy '*.{ending}'" for ending in endings)
            lines = {OURS: "in.tar -o out/a.tar", "the same in a folder": f"in -o out{copies}"}
            contenders = {name: contender(f"{RESIZE} {line} --fit 256") for name, line in lines.items()}
            work = f"{count:,} JPEGs of mixed sizes{what}, in a tar shard"
            yield from race(work, contenders, 5, targets={"the same in a folder": 1.0})


def _repeated(folder: Path, times: int) -> str:
    """Return the name of a new folder that holds each file of `in` so many times."""
    (folder / str(times)).mkdir()
    for file in (folder / "in").iterdir():
        for number in range(times):
            (folder / str(times) / f"{number}-{file.name}").hardlink_to(file)
    return str(times)


def many_files() -> Iterator[Row]:
    with workspace() as (folder, contender):
        _write_photos(folder / "in", 1000, (48, 80), "png")
        # Without sync, a short run would end before the system starts the disk writes that a long one waits for.
        many, few = (
            contender(f"{RESIZE} {_repeated(folder, times)} -o out --scale 1/2 && sync") for times in (100, 10)
        )
        yield from race("100,000 PNGs of about 64x64", {OURS: many, "10,000 of them": few}, 1)


def serial_share() -> Iterator[Row]:
    """The processor time that each further file costs the parent, beside what it costs the workers."""
    for work, sides, suffix, target in (
        ("JPEG of mixed size", (280, 600), "jpg", "--fit 256"),
        ("PNG of 64x64", (64, 64), "png", "--scale 1/2"),
    ):
        with workspace() as (folder, contender):
            _write_photos(folder / "in", 500, sides, suffix)
            times = []
            for name in ("in", _repeated(folder, 21)):
                contender(f"{PYTHON} -c '{ACCOUNTED}' {name} -o out {target}")()
                times.append([float(seconds) for seconds in (folder / "times").read_text().split()])
            parent, workers = ((many - few) / 10_000 for few, many in zip(*times, strict=True))
            yield Row(
                f"the parent's time for each {work}", "the workers' time", parent, workers, target=1 / WORKERS_TO_FEED
            )
