"""Putting the page together, and writing it."""

import base64
import gzip
import hashlib
import json
import os
import re
import shlex
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2

from resizecli import __version__
from resizecli.failures import errors_prefixed_with
from resizecli.formats.files import is_url, shown_location
from resizecli.messages import UsageError, option, printable
from resizecli.report.cases import Case, cases_of, common_notes, unpaired
from resizecli.report.entries import Entries, Grid
from resizecli.report.pictures import Artist, Figure
from resizecli.report.plots import plots_of
from resizecli.run.jobs import Batch
from resizecli.storage.atomic import Output
from resizecli.storage.write_rule import WriteRule

_MOST_SHOWN, _SAMPLE = 250, 50  # cases with pictures, and those of them that a large run takes from its plain cases
_PICTURE_BYTES = 12_000_000
_MOST_ROWS = 200_000
_MOST_ARGUMENTS = 200  # a shell may have expanded a pattern to any number
_START = '<!doctype html>\n<html lang="en" data-generator="resizecli">'


class Page:
    """The page of a run with these parsed options, which were typed as `arguments`. It gathers `entries` first."""

    def __init__(self, values: Mapping[str, Any], arguments: Sequence[str]) -> None:
        self.entries, self._values, self._arguments, name = Entries(values), values, arguments, values["report"]
        if is_url(name) or not name.lower().endswith((".html", ".htm")):
            raise UsageError(option("report", shown_location(name)), " must be a local file that ends in .html")
        self._path = Path(name)
        with errors_prefixed_with(option("report").command, kind=UsageError):
            # A run that is resumed tells of the whole job again.
            self._rule = WriteRule(
                values.get("overwrite") or (values.get("skip_existing") and self._is_ours()) or False
            )
            self._rule.check(self._path)

    def _is_ours(self) -> bool:
        if not self._path.is_file():
            return False
        with self._path.open("rb") as file:
            return file.read(len(_START)) == _START.encode()

    def write(self, batch: Batch, advice: Sequence[str], seconds: float) -> int:
        """Write the page, with the notes on the run as a whole. Return how many cases need a look."""
        common = common_notes(self.entries)
        cases = cases_of(self.entries, common)
        flagged = [case for case in cases if case.reasons]
        listed, plain = _one_kind_after_another(flagged, _MOST_SHOWN - _SAMPLE), cases[len(flagged) :]
        sample = _spread(plain, _MOST_SHOWN if len(cases) <= _MOST_SHOWN else _SAMPLE)
        shown = list(
            zip(listed + sample, _within_room(Artist(batch, self._values).figures(listed + sample)), strict=True)
        )
        script, style = (files(__package__).joinpath(f"page.{kind}").read_text("utf-8") for kind in ("js", "css"))
        text = _template().render(
            version=__version__,
            command=_command(self._arguments),
            finished=datetime.now().astimezone().strftime("%Y-%m-%d %H:%M %Z"),
            seconds=seconds,
            is_dry=batch.dry_run,
            counts=Counter(entry.status for entry in self.entries),
            masks=sum(entry.is_mask and entry.after is not None for entry in self.entries),
            advice=[*advice, *_what_is_unchecked(cases)],
            is_partial=any(entry.status == "skipped" and not entry.before for entry in self.entries),
            common=common.values(),
            flagged=len(flagged),
            kinds=Counter(case.reasons[0][1].kind for case in flagged),
            listed=shown[: len(listed)],
            plain=len(plain),
            sample=[(case, figures) for case, figures in shown[len(listed) :] if figures],
            plots=list(plots_of(self.entries)),
            rows=base64.b64encode(gzip.compress(json.dumps(self._rows(cases)).encode(), 6, mtime=0)).decode(),
            rows_left_out=max(0, len(self.entries) - _MOST_ROWS),
            script=script,
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
            style=style,
        )
        with errors_prefixed_with(self._path, self._path), Output(self._path, self._rule) as output:
            output.open().write(text.encode())
        return len(flagged)

    def _rows(self, cases: Sequence[Case]) -> list[list[Any]]:
        """Return the rows of the table, in the order of its columns."""
        rows = []
        copies = [Case([entry], []) for entry in self.entries if entry.status == "copied"]
        for case in (*cases, *copies):
            for entry in (entry for entry in case.entries if entry.status != "reference"):
                reasons = [f"{reason.kind.title}: {reason.text}" for own, reason in case.reasons if own is entry]
                grids = [grid or Grid((), None, None) for grid in (entry.before, entry.after)]
                texts = [entry.name, "; ".join(reasons), entry.status, "mask" if entry.is_mask else ""]
                texts += [*(grid.size_text for grid in grids), *(grid.spacing_text for grid in grids)]
                rows.append([*map(printable, texts), printable(entry.output)])
        return rows[:_MOST_ROWS]


def _what_is_unchecked(cases: Sequence[Case]) -> Iterator[str]:
    def some(names: Sequence[str]) -> str:
        return ", ".join(names[:3]) + (f" and {len(names) - 3:,} more" if names[3:] else "")

    masks, others = unpaired(cases)
    has_pairs = any(case.entries[1:] for case in cases)
    if masks and (others or has_pairs):
        yield f"no scan was found for {some(masks)}"
    if others and has_pairs:
        yield f"no mask was found for {some(others)}"
    firsts = (case.entries[0] for case in cases)
    if skipped := [entry.name for entry in firsts if entry.status == "skipped" and not entry.before]:
        yield f"an earlier run made the outputs of {some(skipped)}, and what they hold was not looked at"


def _template() -> jinja2.Template:
    def as_text(value: Any) -> Any:
        return printable(value) if type(value) is str else value

    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, finalize=as_text, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"count_text": "{:,}".format, "basename": os.path.basename}
    return environment.from_string(files(__package__).joinpath("page.html").read_text("utf-8"))


def _command(arguments: Sequence[str]) -> str:
    """Return the command as it could be typed again, but for what gives access to a URL."""
    words = [re.sub(r"(?is)[a-z][a-z0-9+.-]+://.*", lambda url: shown_location(url[0]), each) for each in arguments]
    if len(words) > _MOST_ARGUMENTS:
        words[_MOST_ARGUMENTS // 4 : -_MOST_ARGUMENTS // 4] = ["..."]
    return shlex.join(["resizecli", *words])


def _one_kind_after_another(flagged: Sequence[Case], most: int) -> list[Case]:
    """Return at most so many cases, in their order. A thousand of one kind do not crowd out the one of another."""
    turns, seen = [], Counter[int]()
    for case in flagged:
        seen[kind := case.reasons[0][1].kind] += 1
        turns.append(seen[kind])
    return [flagged[at] for at in sorted(sorted(range(len(flagged)), key=turns.__getitem__)[:most])]


def _spread(cases: Sequence[Case], most: int) -> list[Case]:
    """Return at most so many of the cases that have images, from all over the run."""
    cases = [case for case in cases if case.entries[0].before]
    count = min(most, len(cases))
    return [cases[at * len(cases) // count] for at in range(count)]


def _within_room(figures: Sequence[list[Figure]]) -> Iterator[list[Figure]]:
    """Yield the figures of each case, or none once the page is full."""
    size = 0
    for own in figures:
        size += sum(len(picture.address) for figure in own for picture in figure.pictures)
        yield own if size <= _PICTURE_BYTES else []
