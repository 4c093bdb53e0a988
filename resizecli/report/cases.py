"""Sorting a run's entries into cases, and finding the reasons for a look that only the whole run can give."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from resizecli.analysis.pairing import candidates, overhang, share_grid
from resizecli.report.entries import Entry, Grid, Kind, Reason, reference_of

_FEWEST_FOR_A_NORM = 8
_RARE = 0.05  # of a run, at either end
_FAR = 1.5  # times the greatest usual value, or a share of the least
_FEWEST_WITH_A_COMMON_NOTE = 10
_SAME_ASPECT = 0.02


class Case(NamedTuple):
    """A scan or a picture with its masks, or one file alone."""

    entries: list[Entry]  # the scan first
    reasons: list[tuple[Entry, Reason]]  # the gravest first


class CommonNote(NamedTuple):
    """A kind of note that most of a run has, and which therefore singles out no case."""

    count_of_files: int
    text: str


def common_notes(entries: Sequence[Entry]) -> dict[str, CommonNote]:
    """Return the common notes by their codes. Masks and the other files may each have their own."""
    images = [entry for entry in entries if entry.after]
    totals, texts = Counter(entry.is_mask for entry in images), dict[str, str]()
    counts = Counter((entry.is_mask, code) for entry in images for code in dict(entry.notes))
    for entry in images:
        texts = dict(entry.notes) | texts
    return {
        code: CommonNote(counts[True, code] + counts[False, code], texts[code])
        for (is_mask, code), count in counts.items()
        if count >= _FEWEST_WITH_A_COMMON_NOTE and 2 * count > totals[is_mask]
    }


def cases_of(entries: Sequence[Entry], common: dict[str, CommonNote], has_own_references: bool) -> list[Case]:
    """Return the cases, with those that need a look first. `--like` may name each mask's own scan."""
    by_request = defaultdict(list)
    for entry in entries:
        if entry.status != "copied":
            by_request[entry.job.request].append(entry)
    cases = []
    for own in by_request.values():
        cases += (found := [Case(group, []) for group in _groups(own, has_own_references)])
        _add_outliers(found)
    for case in cases:
        for entry in case.entries:
            notes = (Reason(Kind.NOTE, text) for code, text in entry.notes if code not in common)
            case.reasons.extend((entry, reason) for reason in (*entry.reasons, *notes))
        scan, *masks = case.entries
        case.reasons.extend((mask, reason) for mask in masks if (reason := _misfit(mask, scan)))
        case.reasons.sort(key=lambda each: each[1].kind)
    return sorted(cases, key=lambda case: (case.reasons[0][1].kind if case.reasons else len(Kind), case.entries[0][:2]))


def _groups(entries: Sequence[Entry], has_own_references: bool) -> list[list[Entry]]:
    masks, scans = ({at: each.name for at, each in enumerate(entries) if each.is_mask == kind} for kind in (1, 0))
    groups = {at: [entry] for at, entry in enumerate(entries)}
    for mask, found in candidates(masks, scans):
        found = sorted(found, key=lambda scan: (_misfit(entries[mask], entries[scan]) is not None, entries[scan].name))
        groups[found[0]] += groups.pop(mask)
    for group in groups.values():
        if has_own_references and group[0].is_mask and group[0].like and group[0].after:
            group.insert(0, reference_of(group[0]))
    return [[first, *sorted(others, key=lambda entry: entry.name)] for first, *others in groups.values()]


def _misfit(mask: Entry, scan: Entry) -> Reason | None:
    if not (mask.before and scan.before and mask.after and scan.after) or mask.before == scan.before:
        return None
    own, other = mask.before.space, scan.before.space
    if own.is_placed and other.is_placed:
        distance = overhang(own, other)
        return Reason(Kind.MASK_OFF_ITS_SCAN, f"it reaches {distance:.3g} mm past its scan") if distance else None
    ratios = np.divide(own.lengths, other.lengths)[: len(mask.before.size)]
    if share_grid(mask.after.space, scan.after.space) and ratios.max() / ratios.min() < 1 + _SAME_ASPECT:
        return None
    sizes = [(mask.before, scan.before, "is"), (mask.after, scan.after, "becomes")]
    texts = (f"it {verb} {a.size_text}, and its scan {b.size_text}" for a, b, verb in sizes if a.size != b.size)
    return Reason(Kind.MASK_OFF_ITS_SCAN, text) if (text := next(texts, None)) else None


class _Measure(NamedTuple):
    kind: Kind
    noun: str
    grid: Callable[[Entry], Grid | None]


_MEASURES = (
    _Measure(Kind.UNUSUAL_SPACING, "spacing", lambda entry: entry.before),
    _Measure(Kind.UNUSUAL_SIZE, "size", lambda entry: entry.before),
    _Measure(Kind.UNUSUAL_SIZE, "output's size", lambda entry: entry.after),
)


def _add_outliers(cases: Sequence[Case]) -> None:
    """Give a case the first way in which it is far from the rest. The later ones would follow from that."""
    flagged = set()
    for measure in _MEASURES:
        peers = defaultdict(list)
        for at, case in enumerate(cases):
            for entry in case.entries[:1] if measure.kind == Kind.UNUSUAL_SIZE else case.entries:
                grid = measure.grid(entry)
                given = grid and (grid.spacing if measure.kind == Kind.UNUSUAL_SPACING else grid.size)
                if (values := [value for value in given or () if value]) and entry.status != "reference":
                    # A picture that stands upright among lying ones is not unusual.
                    peers[len(values), entry.is_mask].append((at, entry, sorted(values) if len(values) < 3 else values))
        for group in peers.values():
            for place, usual in _outliers([values for _, _, values in group]):
                at, entry, _ = group[place]
                if at not in flagged:
                    flagged.add(at)
                    cases[at].reasons.append((entry, _outlier_reason(entry, measure, usual)))


def _outliers(rows: Sequence[Sequence[float]]) -> Iterator[tuple[int, tuple[float, ...]]]:
    """Yield the place of each row that is far from the rest, with the median row.

    The rest is all but the rarest at each end. The wider that it spreads, the further a value must lie outside it.
    """
    if len(rows) < _FEWEST_FOR_A_NORM:
        return
    logarithms = np.log(values := np.array(rows, float))
    ordered, rare = np.sort(logarithms, axis=0), math.ceil(_RARE * len(rows))
    low, high = ordered[rare], ordered[-1 - rare]
    margin = np.maximum(math.log(_FAR), (high - low) / 2)
    median = tuple(np.sort(values, axis=0)[len(rows) // 2].tolist())
    for place in np.flatnonzero(((logarithms < low - margin) | (logarithms > high + margin)).any(axis=1)):
        yield int(place), median


def _outlier_reason(entry: Entry, measure: _Measure, usual: tuple[float, ...]) -> Reason:
    grid = measure.grid(entry)
    assert grid
    if len(usual) < 3 and grid.size[0] >= grid.size[-1]:
        usual = usual[::-1]
    if measure.kind == Kind.UNUSUAL_SPACING:
        own, others = grid.spacing_text, Grid((), usual, None).spacing_text
    else:
        own, others = grid.size_text, Grid(tuple(map(round, usual)), None, None).size_text
    return Reason(measure.kind, f"its {measure.noun} is {own}, and the median is {others}")
