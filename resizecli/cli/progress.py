"""Telling the user how a batch is going."""

import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, Self

from resizecli.backends.cpu import native
from resizecli.cli import console
from resizecli.cli.files import notes_on_companions, send_to_output
from resizecli.messages import Note, command_text
from resizecli.run.jobs import Batch, Outcome

if TYPE_CHECKING:
    from rich.progress import Progress as Bar

    from resizecli.report.page import Page

_BAR_DELAY_SECONDS = 0.3  # a shorter run needs no bar, and importing one would double it
_MOST_REMEMBERED_NOTES = 1000


class Progress(ExitStack):
    """`total` is the number of outputs, if that is known. `values` are the parsed options.

    If the one output `is_piped`, it is sent to standard output.
    """

    def __init__(
        self,
        total: int | None,
        shown: Callable[[str], str],
        batch: Batch,
        values: Mapping[str, Any],
        page: "Page | None",
        is_piped: bool = False,
    ) -> None:
        super().__init__()
        self._total, self._shown, self._batch, self._page = total, shown, batch, page
        self._json, self._quiet, self._verbose = (values.get(name, False) for name in ("json", "quiet", "verbose"))
        self._dry_run, self._is_piped = batch.dry_run, is_piped
        self.counts: Counter[str] = Counter()
        self._notes: Counter[Note] = Counter()
        self._masks = 0
        self._last_error = "", ""
        self._started = time.monotonic()
        self._bar: Bar | None = None
        self._shares, self._counting = 0.0, threading.Lock()  # what unfinished jobs have done, in files

    def __enter__(self) -> Self:
        if sys.stderr.isatty() and not self._quiet:
            native.before_compiling[:] = [_explain_wait]
            timer = threading.Timer(_BAR_DELAY_SECONDS, self._start_bar)
            timer.daemon = True
            timer.start()
            self.callback(self._stop_bar)
            self.callback(timer.join)
            self.callback(timer.cancel)
        return self

    def _start_bar(self) -> None:
        from rich.console import Console
        from rich.progress import Progress as Bar

        shares_terminal = self._json and sys.stdout.isatty()
        bar = Bar(
            console=Console(stderr=True, soft_wrap=True),
            transient=True,
            redirect_stdout=False,
            disable=shares_terminal,
        )
        bar.add_task(
            f"resizing {console.counted(self._total, 'file')}" if self._total else "resizing", total=self._total
        )
        console.at_abrupt_exit.append(bar.stop)
        bar.start()
        self._bar = bar
        self._redraw()

    def _stop_bar(self) -> None:
        if self._bar:
            self._bar.stop()

    def advance(self, share: float) -> None:
        """Record that a large job has done a further share. It takes its shares back when it ends."""
        with self._counting:
            self._shares += share
        self._redraw()

    def _redraw(self) -> None:
        if self._bar:
            self._bar.update(self._bar.task_ids[0], completed=self.counts.total() + self._shares)

    def follow(self, outcomes: Iterable[Outcome]) -> None:
        """Tell of each outcome as it comes. The bar has a thread, so any workers must have been forked by now."""
        with self:
            for outcome in outcomes:
                job = outcome.job
                if self._is_piped and outcome.status == "ok" and not self._dry_run:
                    send_to_output(job.path)
                    outcome = outcome._replace(notes=(*outcome.notes, *notes_on_companions(job.path)))
                self.add(outcome)

    def add(self, outcome: Outcome) -> None:
        self.counts["copied" if outcome.job.is_copy and outcome.status == "ok" else outcome.status] += 1
        self._masks += outcome.is_mask and outcome.status == "ok"
        if self._batch.details or outcome.error or outcome.notes:
            self._tell(outcome)
        if self._bar:
            self._redraw()

    def _tell(self, outcome: Outcome) -> None:
        source = self._shown(outcome.job.source.location)
        destination = outcome.job.destination and self._shown(outcome.job.destination)
        if self._json or self._page:
            from resizecli.run.records import recipe_record

            request, recipe = self._batch.requests[outcome.job.request], None
            if not (outcome.details or outcome.job.is_copy or outcome.status == "skipped"):
                recipe = recipe_record(request, request.recipe.method(bool(request.recipe.labels)))
            record = {
                "input": outcome.job.source.shown(source) if outcome.job.source.part else source,
                "series": outcome.job.source.series or None,
                "output": destination,
                "status": outcome.status,
                "copy": outcome.job.is_copy,
                "error": outcome.error and self._shown(outcome.error),
                "notes": list(map(command_text, outcome.notes)),
                "note_codes": [note.code for note in outcome.notes],
                "recipe": recipe,
                "label_volumes": None,
            } | (outcome.details or {})
            if self._json:
                console.output_json(record)
            if self._page:
                self._page.entries.add(record, outcome.job, outcome.job.source.shown(source))
        source = outcome.job.source.shown(source)
        if outcome.error:
            if self._last_error != (source, outcome.error):  # every output of a bad input fails alike
                console.tell_error(f"{source}: {self._shown(outcome.error)}")
            self._last_error = source, outcome.error
        elif not self._quiet:
            if self._verbose or (self._dry_run and not self._json):
                console.tell(f"{source} -> {destination}: {_plan(outcome, self._verbose)}")
            for note in outcome.notes if outcome.status != "skipped" else ():
                if not self._notes[note]:
                    console.tell(f"note: {source}: {command_text(note)}")
                about_this_file = note.code == "labels-vanished"
                if not about_this_file and (note in self._notes or len(self._notes) < _MOST_REMEMBERED_NOTES):
                    self._notes[note] += 1

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    def summarise(self, passed_over: int) -> None:
        if self._quiet or (self.counts.total() == 1 and self.counts["failed"]):
            return
        repeats = self._notes.total() - len(self._notes)
        parts = [f"{'would resize' if self._dry_run else 'resized'} {console.counted(self.counts['ok'], 'file')}"]
        if self._masks:
            parts[0] += f" ({self._masks:,} as {'a mask' if self._masks == 1 else 'masks'})"
        words = {"copied": "to copy" if self._dry_run else "copied", "skipped": "skipped", "failed": "failed"}
        parts += [f"{self.counts[status]:,} {word}" for status, word in words.items() if self.counts[status]]
        if passed_over:
            parts.append(f"{passed_over:,} passed over")
        if repeats:
            parts.append(f"{console.counted(repeats, 'repeated note')} not shown")
        console.tell(f"{', '.join(parts)} in {self.seconds:.2f} s")


def _explain_wait() -> None:
    native.before_compiling.clear()
    console.tell("note: compiling kernels for this CPU; they are cached, so later runs start at once")


def _plan(outcome: Outcome, in_full: bool) -> str:
    if not outcome.details or "input_size" not in outcome.details or outcome.status == "skipped":
        return "a copy" if outcome.job.is_copy and outcome.status == "ok" else outcome.status
    details, recipe = outcome.details, outcome.details["recipe"]
    parts = [f"{'x'.join(map(str, details['input_size']))} to {'x'.join(map(str, details['size']))} {details['dtype']}"]
    if in_full:
        parts += [recipe["match"], recipe["kernel"] if isinstance(recipe["kernel"], str) else "custom kernel"]
        parts += ["antialiased" if recipe["antialias"] else "not antialiased", f"{recipe['padding']} padding"]
        if recipe["labels"]:
            parts.append("labels")
        parts += [f"{axis} at {grid['offset']:.6g} + {grid['step']:.6g} i" for axis, grid in details["grid"].items()]
    return ", ".join(parts)
