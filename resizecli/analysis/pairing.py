"""Finding the scan that each mask belongs to, by the ways in which datasets name them."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from functools import lru_cache
from typing import TypeVar

import numpy as np

from resizecli.arrays import Array
from resizecli.model.space import Space, solve
from resizecli.steps.survey import has_mask_word

_Key = TypeVar("_Key")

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


def candidates(masks: Mapping[_Key, str], scans: Mapping[_Key, str]) -> Iterator[tuple[_Key, list[_Key]]]:
    """Yield each mask that has any with the scans that it may belong to. Both are given with their paths."""
    by_clue: dict[Hashable, list[_Key]] = defaultdict(list)
    for scan, path in scans.items() if masks else ():
        for clue in _clues(path):
            by_clue[clue].append(scan)
    for mask, path in masks.items():
        clues = _clues(path)[: None if has_mask_word(path) else 2]
        if found := next((by_clue[clue] for clue in clues if 0 < len(by_clue.get(clue, ())) <= _MOST_CANDIDATES), None):
            yield mask, found


def _clues(path: str) -> list[Hashable]:
    """Return what a file shares with the others of its case, the surest first."""
    folder, _, name = path.replace("\\", "/").rpartition("/")
    stem = _SUFFIX.sub("", name)
    bare = _CHANNEL.sub("", stem)
    folders, numbers = _words(folder), _numbers(bare)
    clues: list[Hashable] = []
    for words in dict.fromkeys((_words(stem), _words(bare))):
        clues += ("path", folders, words), ("name", words or folders)
    if numbers:
        return [*clues, ("numbers", folders, numbers), ("numbers", _numbers(folder), numbers)]
    return [*clues, ("folder", folders)] if _numbers(folder) else clues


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
