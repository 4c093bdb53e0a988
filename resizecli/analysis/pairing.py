"""Finding the scan that each mask belongs to, by the ways in which datasets name them."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple, TypeVar

import numpy as np

from resizecli.arrays import Array
from resizecli.model.space import Space, solve
from resizecli.steps.survey import has_mask_word

_Key = TypeVar("_Key")
_Clue = tuple[Hashable, ...]

_WORD = re.compile(r"[^\W\d_]+|\d+")
_CAMEL_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])")
_SUFFIX = re.compile(r"(\.ome)?\.\w+(\.gz)?$", re.IGNORECASE)
_CHANNEL = re.compile(r"(?<=.)_000\d$")  # nnU-Net numbers a case's scans so
# These words say what a file is, and not which case it is of.
_ROLE = re.compile(
    r"masks?|msks?|labels?|lbls?|seg[sm]?|segment\w*|anno?s?|annot\w*|gts?|ground|truth|trimaps?|semantic|class"
    r"|im(ages?|aging|gs?)?|jpeg|vol(umes?)?|scans?|photos?|pictures?|raw|ct|mri?"
)
_MOST_CANDIDATES = 8  # more than a case has scans
_SAME_PLACE = 0.05  # of a sample


class Member(NamedTuple):
    """A file of a dataset."""

    path: str
    rank: int  # the number of its spatial axes, or 0 if that is not known


def candidates(masks: Mapping[_Key, Member], scans: Mapping[_Key, Member]) -> Iterator[tuple[_Key, list[_Key]]]:
    """Yield each mask that has any with the scans that it may belong to."""
    by_clue: dict[_Clue, list[_Key]] = defaultdict(list)
    for key, scan in scans.items() if masks else ():
        for clue in (*_names(scan.path), *_hints(scan.path)):
            by_clue[clue].append(key)
    # A folder stands for a case only beside others like it, or if it has one scan.
    has_case_folders = len(scans) == 1 or sum(clue[0] == "folder" for clue in by_clue) > 1
    for key, mask in masks.items():
        # A picture without a word for a mask may be a logo.
        hints = _hints(mask.path) if mask.rank == 3 or has_mask_word(mask.path) else []
        for clue in (*_names(mask.path), *(hint for hint in hints if hint[0] != "folder" or has_case_folders)):
            few = found if len(found := by_clue.get(clue, [])) <= _MOST_CANDIDATES else []
            if alike := [scan for scan in few if len({scans[scan].rank, mask.rank} - {0}) < 2]:
                yield key, alike
                break


def _split(path: str) -> tuple[str, str]:
    folder, _, name = path.replace("\\", "/").rpartition("/")
    return folder, _SUFFIX.sub("", name)


def _names(path: str) -> list[_Clue]:
    """Return the name of a file's case, with its folders and without."""
    folder, stem = _split(path)
    spellings = dict.fromkeys((_words(stem), _words(_CHANNEL.sub("", stem))))
    return [
        clue for words in spellings for clue in (("path", _words(folder), words), ("name", words or _words(folder)))
    ]


def _hints(path: str) -> list[_Clue]:
    """Return what a file shares with the others of its case where their names differ, the surest first."""
    folder, stem = _split(path)
    numbers = _numbers(_CHANNEL.sub("", stem))
    by_numbers: list[_Clue] = [("numbers", _words(folder), numbers), ("numbers", _numbers(folder), numbers)]
    return [*(by_numbers if numbers else ()), ("folder", _words(folder))]


@lru_cache(maxsize=64)
def _words(text: str) -> tuple[str, ...]:
    return tuple(word for word in _WORD.findall(_CAMEL_BREAK.sub(" ", text).lower()) if not _ROLE.fullmatch(word))


def _numbers(text: str) -> tuple[str, ...]:
    """Return the numbers in a name. One digit after a letter, as in T1, names a kind of scan and not a case."""
    return tuple(re.findall(r"\d{2,}|(?<![^\W_])\d", text))


def share_grid(a: Space, b: Space) -> bool:
    """Tell whether the samples of the same index lie in the same place, as far as both images say."""
    if a.lengths != b.lengths:
        return False
    if not (a.geometry and b.geometry and a.is_placed and b.is_placed):
        return True
    corners = _corners(a, 0)
    return bool(np.abs(corners @ solve(b.geometry.affine, a.geometry.affine).T - corners).max() < _SAME_PLACE)


def overhang(mask: Space, scan: Space) -> float:
    """Return by how many mm a mask's grid reaches past its scan's, or 0 if only by the rounding of a resize."""
    assert mask.geometry
    assert scan.geometry
    to_scan = solve(scan.geometry.affine, mask.geometry.affine)
    ends = (_corners(mask, 0.5) @ to_scan.T)[:, :3]
    beyond = np.maximum(-0.5 - ends, ends - np.subtract(scan.lengths, 0.5)).max(axis=0)
    allowed = np.maximum(1, np.abs(to_scan[:3, :3]).sum(axis=1)) * (0.5 if mask.lengths == scan.lengths else 1)
    return float((beyond * np.linalg.norm(scan.geometry.affine[:3, :3], axis=0)).max(where=beyond > allowed, initial=0))


def _corners(space: Space, margin: float) -> Array:
    """Return the index (x, y, z, 1) of each corner, so far outside the outermost samples."""
    ends = [(-margin, length - 1 + margin) for length in space.lengths]
    return np.array([(x, y, z, 1) for x in ends[0] for y in ends[1] for z in ends[2]])
