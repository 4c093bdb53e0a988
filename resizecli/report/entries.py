"""What the page keeps of each record of a run, and the reasons for a look that one record alone can give."""

from collections.abc import Iterator, Mapping
from enum import IntEnum
from typing import Any, NamedTuple, TypeVar

import numpy as np

from resizecli.formats.files import Input
from resizecli.model.space import Geometry, Space
from resizecli.paths import fields_in, filled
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
    BLANK_IMAGE = 2
    MASK_OFF_ITS_SCAN = 3
    UNUSUAL_SPACING = 4
    LABEL_VANISHED = 5
    UNUSUAL_SIZE = 6
    VOLUME_CHANGED = 7
    NOTE = 8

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
    job: Job  # which says how to read it again
    status: str
    is_mask: bool
    before: Grid | None
    after: Grid | None
    output: str = ""
    to_input: Matrix | None = None
    notes: tuple[tuple[str, str], ...] = ()  # each code with its text
    reasons: tuple[Reason, ...] = ()


class Entries(list[Entry]):
    """The entries of a run that has these parsed options."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        super().__init__()
        self._values, self._known = values, dict[Any, Any]()

    def add(self, record: Mapping[str, Any], job: Job, name: str) -> None:
        """Take the record that `--json` prints for a job, whose input the user knows by this name."""
        volumes, is_labels = record["label_volumes"], (record["recipe"] or {}).get("labels")
        is_in_doubt = record["error"] or volumes == {} or (is_labels is None and record["status"] != "skipped")
        are_all_masks = self._values.get("labels") or self._values.get("argmax")
        is_mask = bool(are_all_masks or is_labels or volumes or (is_in_doubt and has_mask_word(name)))
        reasons = [Reason(Kind.FAILED, record["error"])] if record["error"] else []
        if volumes == {}:
            reasons.append(Reason(Kind.EMPTY_MASK if is_mask else Kind.BLANK_IMAGE, "every sample is 0"))
        reasons += _changes_of_labels(volumes or {}, self._values.get("fill"))
        notes = zip(record["note_codes"], record["notes"], strict=True)
        entry = Entry(
            name,
            Job(job.source, job.destination, request=job.request),
            status="copied" if record["copy"] and record["status"] != "failed" else record["status"],
            is_mask=is_mask,
            before=self._grid(record, "input_"),
            after=None if record["error"] else self._grid(record, ""),
            output=record["output"] or "",
            to_input=self._shared(_matrix(record.get("to_input"))),
            notes=self._shared(tuple(note for note in notes if not (volumes and note[0] == "labels-vanished"))),
            reasons=tuple(reasons),
        )
        self.append(entry)

    def own_reference(self, mask: Entry) -> Entry | None:
        """Return an entry for the scan that `--like` names for a mask, and that is no input of the run."""
        if not (mask.after and fields_in(template := self._values.get("like", ""))):
            return None
        name = filled(template, mask.job.source.fields(template))
        job = Job(Input.at(name), name, request=mask.job.request)
        return Entry(job.source.location, job, "reference", is_mask=False, before=mask.after, after=mask.after)

    def _grid(self, record: Mapping[str, Any], prefix: str) -> Grid | None:
        if f"{prefix}size" not in record:
            return None
        size, spacing, affine = (record[prefix + name] for name in ("size", "spacing", "affine"))
        return self._shared(Grid(tuple(size), spacing and tuple(spacing), _matrix(affine)))

    def _shared(self, value: _Value) -> _Value:
        """Return an equal value that is held already, since most files of a large run have the same."""
        known: _Value = self._known.setdefault(value, value)
        return known


def _matrix(rows: list[list[float]] | None) -> Matrix | None:
    return tuple(map(tuple, rows)) if rows else None


def _changes_of_labels(volumes: Mapping[str, Mapping[str, float]], fill: object) -> Iterator[Reason]:
    of_fill = f"{fill:g}" if isinstance(fill, float | int) else None
    changes = {name: each["after"] / each["before"] - 1 for name, each in volumes.items() if each["before"]}
    if lost := [name for name, change in changes.items() if change == -1]:
        yield Reason(Kind.LABEL_VANISHED, f"the output has no label {_some(lost)}", lost[0])
    changed = [name for name, change in changes.items() if change != -1 and abs(change) > _GREATEST_CHANGE]
    if changed := sorted((name for name in changed if name != of_fill), key=lambda name: -abs(changes[name])):
        yield Reason(Kind.VOLUME_CHANGED, "label " + _some([f"{n} by {changes[n]:+.0%}" for n in changed]), changed[0])


def _some(names: list[str]) -> str:
    return ", ".join(names[:_MOST_NAMED]) + (f" and {len(names) - _MOST_NAMED} more" if names[_MOST_NAMED:] else "")
