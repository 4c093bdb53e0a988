"""What the page keeps of each record of a run, and the reasons for a look that one record alone can give."""

from collections.abc import Iterator, Mapping
from enum import IntEnum
from typing import Any, NamedTuple, TypeVar

import numpy as np

from resizecli.formats.files import Input
from resizecli.model.space import Geometry, Space
from resizecli.run.jobs import Job
from resizecli.steps.survey import has_mask_word

_GREATEST_CHANGE = 0.1  # of a label's volume
_MOST_NAMED = 5  # labels

Matrix = tuple[tuple[float, ...], ...]
_Value = TypeVar("_Value")


class Kind(IntEnum):
    """Why a case needs a look, the gravest first."""

    FAILED = 0
    EMPTY_MASK = 1
    MASK_OFF_ITS_SCAN = 2
    UNUSUAL_SPACING = 3
    LABEL_VANISHED = 4
    UNUSUAL_SIZE = 5
    VOLUME_CHANGED = 6
    NOTE = 7

    @property
    def title(self) -> str:
        return self.name.replace("_", " ").capitalize()


class Reason(NamedTuple):
    kind: Kind
    text: str
    label: str | None = None  # that the pictures are to show


class Grid(NamedTuple):
    size: tuple[int, ...]
    spacing: tuple[float | None, ...] | None
    affine: Matrix | None

    @property
    def space(self) -> Space:
        return Space(
            dict(zip("XYZ", self.size, strict=False)), Geometry(np.array(self.affine)) if self.affine else None
        )

    @property
    def size_text(self) -> str:
        return " × ".join(map(str, self.size))

    @property
    def spacing_text(self) -> str:
        if not (steps := list(filter(None, self.spacing or ()))):
            return ""
        factor, unit = (1000, "µm") if max(steps) < 0.1 else (1, "mm")
        return " × ".join(f"{step * factor:.4g}" if step else "?" for step in self.spacing or ()) + f" {unit}"


class Entry(NamedTuple):
    """One output of a run."""

    name: str
    output: str
    status: str
    is_mask: bool
    before: Grid | None
    after: Grid | None
    to_input: Matrix | None
    notes: tuple[tuple[str, str], ...]  # each code with its text
    reasons: tuple[Reason, ...]
    like: str | None  # the image whose grid it took
    job: Job  # which says how to read it again


class Entries(list[Entry]):
    def __init__(self) -> None:
        super().__init__()
        self._known: dict[Any, Any] = {}

    def add(self, record: Mapping[str, Any], job: Job, name: str) -> None:
        """Take the record that `--json` prints for a job, whose input the user knows by this name."""
        recipe, volumes = record["recipe"] or {}, record.get("label_volumes")
        is_mask = bool(recipe.get("labels")) or volumes is not None
        if "size" not in record or recipe.get("labels", False) is None:  # Its samples have not been seen.
            is_mask |= has_mask_word(name)
        reasons = [Reason(Kind.FAILED, record["error"])] if record["error"] else []
        reasons += _reasons_of_labels(volumes, recipe.get("fill")) if volumes is not None else []
        notes = tuple(zip(record["note_codes"], record["notes"], strict=True))
        if volumes is not None:
            notes = tuple(note for note in notes if note[0] != "labels-vanished")
        after = None if record["error"] else self._grid(record, "")
        status = "copied" if record["copy"] and record["status"] == "ok" else record["status"]
        grids = self._grid(record, "input_"), after, self._shared(_matrix(record.get("to_input")))
        own = Job(job.source, job.destination, request=job.request, is_copy=job.is_copy)
        output, like = record["output"] or "", recipe.get("like")
        self.append(Entry(name, output, status, is_mask, *grids, self._shared(notes), tuple(reasons), like, own))

    def _grid(self, record: Mapping[str, Any], prefix: str) -> Grid | None:
        if f"{prefix}size" not in record:
            return None
        size, spacing, affine = (record[prefix + name] for name in ("size", "spacing", "affine"))
        return self._shared(Grid(tuple(size), spacing and tuple(spacing), _matrix(affine)))

    def _shared(self, value: _Value) -> _Value:
        """Return an equal value that is held already, since most files of a large run have the same."""
        known: _Value = self._known.setdefault(value, value)
        return known


def reference_of(entry: Entry) -> Entry:
    """Return an entry for the image whose grid a mask took, which is no input of the run."""
    job = Job(Input.at(str(entry.like)), entry.like, request=entry.job.request)
    return Entry(
        str(entry.like), str(entry.like), "reference", False, entry.after, entry.after, None, (), (), None, job
    )


def _matrix(rows: list[list[float]] | None) -> Matrix | None:
    return tuple(map(tuple, rows)) if rows else None


def _reasons_of_labels(volumes: Mapping[str, Mapping[str, float]], fill: object) -> Iterator[Reason]:
    filled = f"{fill:g}" if isinstance(fill, float | int) else None
    changes = {name: each["after"] / each["before"] - 1 for name, each in volumes.items() if each["before"]}
    if not changes:
        yield Reason(Kind.EMPTY_MASK, "every sample is 0")
    if lost := [name for name, change in changes.items() if change == -1]:
        yield Reason(Kind.LABEL_VANISHED, f"the output has no label {_some(lost)}", lost[0])
    changed = [name for name, change in changes.items() if change != -1 and abs(change) > _GREATEST_CHANGE]
    if changed := sorted((name for name in changed if name != filled), key=lambda name: -abs(changes[name])):
        yield Reason(Kind.VOLUME_CHANGED, "label " + _some([f"{n} by {changes[n]:+.0%}" for n in changed]), changed[0])


def _some(names: list[str]) -> str:
    return ", ".join(names[:_MOST_NAMED]) + (f" and {len(names) - _MOST_NAMED} more" if names[_MOST_NAMED:] else "")
