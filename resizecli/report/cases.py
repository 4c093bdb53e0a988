"""Sorting a run's entries into cases, and finding the reasons for a look that only the whole run can give."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from resizecli.analysis.pairing import Member, candidates, overhang, share_grid
from resizecli.report.entries import Entries, Entry, Grid, Kind, Reason

_FEWEST_FOR_A_NORM = 8
# A value is far from the rest if it lies so many times beyond all but such a share of the run, at either end.
_FENCES = ((1.5, 0.05), (9, 0.2))  # The second finds a wrong unit, which several files may have.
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


def cases_of(entries: Entries, common: dict[str, CommonNote]) -> list[Case]:
    """Return the cases of each target and format, with those that need a look first."""
    by_request = defaultdict(list)
    for entry in entries:
        if entry.status != "copied":
            by_request[entry.job.request].append(entry)
    cases = []
    for request in sorted(by_request):
        cases += (found := [Case(group, []) for group in _groups(by_request[request], entries.own_reference)])
        _add_outliers(found)
    told = set[tuple[str, Reason]]()  # What is wrong with an input is told for its first output only.
    for case in cases:
        (scan, *masks), reasons = case.entries, case.reasons
        for entry in case.entries:
            notes = (Reason(Kind.NOTE, text) for code, text in entry.notes if code not in common)
            reasons += ((entry, reason) for reason in (*entry.reasons, *notes))
        reasons += ((mask, Reason(Kind.MASK_OFF_ITS_SCAN, text)) for mask in masks if (text := _misfit(mask, scan)))
        reasons[:] = sorted(((e, reason) for e, reason in reasons if (e.name, reason) not in told), key=_kind)
        told.update((entry.name, reason) for entry, reason in reasons)
    return sorted(cases, key=lambda case: (min(map(_kind, case.reasons), default=len(Kind)), case.entries[0].name))


def _kind(finding: tuple[Entry, Reason]) -> int:
    return finding[1].kind


def _groups(entries: Sequence[Entry], own_reference: Callable[[Entry], Entry | None]) -> list[list[Entry]]:
    """Return each scan with its masks, and each other file alone."""
    members = [Member(entry.name, len(entry.before.size) if entry.before else 0) for entry in entries]
    masks, scans = ({at: members[at] for at, each in enumerate(entries) if each.is_mask == kind} for kind in (1, 0))
    groups = {at: [entry] for at, entry in enumerate(entries)}
    for at, found in candidates(masks, scans):
        groups[min(found, key=lambda scan: _preference(entries[at], entries[scan]))] += groups.pop(at)
    for group in groups.values():
        if group[0].is_mask and (reference := own_reference(group[0])):
            group.insert(0, reference)
    return [[first, *sorted(others, key=lambda entry: entry.name)] for first, *others in groups.values()]


def _preference(mask: Entry, scan: Entry) -> tuple[bool, bool, str]:
    """Rank the scans of a case. One of the mask's size that does not fit it must not hide behind one that does."""
    is_same_size = bool(mask.before and scan.before and mask.before.size == scan.before.size)
    return not is_same_size, bool(_misfit(mask, scan)) != is_same_size, scan.name


def _misfit(mask: Entry, scan: Entry) -> str | None:
    """Say how a mask lies off its scan, or why their outputs cannot be laid on each other."""
    if not (mask.before and scan.before and mask.after and scan.after):
        return None
    if (mask.before, mask.after) == (scan.before, scan.after):
        return None
    own, other = mask.before.space, scan.before.space
    if own.is_placed and other.is_placed:
        if distance := overhang(own, other):
            return f"it reaches {distance:.3g} mm past its scan"
        if own.size == other.size and overhang(other, own):
            return f"its spacing is {mask.before.spacing_text}, and its scan's is {scan.before.spacing_text}"
    elif np.ptp(np.log(np.divide(own.lengths, other.lengths)[: len(own.size)])) > _SAME_ASPECT:
        return f"it is {mask.before.size_text}, and its scan is {scan.before.size_text}"
    if mask.after.size != scan.after.size:
        return f"its output is {mask.after.size_text}, and its scan's is {scan.after.size_text}"
    return None if share_grid(mask.after.space, scan.after.space) else "its output's axes differ from its scan's"


def unpaired(cases: Sequence[Case]) -> tuple[list[str], list[str]]:
    """Return the names of the masks that have no scan, and of the other images that have no mask."""
    alone = [case.entries[0] for case in cases if len(case.entries) == 1 and case.entries[0].before]
    masks, others = (list(dict.fromkeys(each.name for each in alone if each.is_mask == kind)) for kind in (1, 0))
    return masks, others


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
    ordered, is_far = np.sort(logarithms, axis=0), np.zeros(len(rows), bool)
    for times, share in _FENCES:
        low, high = ordered[rare := math.ceil(share * len(rows))], ordered[-1 - rare]
        margin = np.maximum(math.log(times), (high - low) / 2)
        is_far |= ((logarithms < low - margin) | (logarithms > high + margin)).any(axis=1)
    median = tuple(np.sort(values, axis=0)[len(rows) // 2].tolist())
    for place in np.flatnonzero(is_far):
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
