"""Running `resizecli resize`: from names to jobs, and from outcomes to an exit status."""

import os
from collections.abc import Collection, Iterable
from dataclasses import replace
from itertools import chain
from pathlib import Path
from types import SimpleNamespace

from resizecli.batch.inputs import Finder, Input
from resizecli.batch.job import Job, Settings, check_settings_apply
from resizecli.batch.job_list import JobList
from resizecli.batch.local import run_locally
from resizecli.batch.pairing import DEFAULT_NAME, Naming, check_format_agrees
from resizecli.batch.records import recipe_record
from resizecli.cli import console, values
from resizecli.cli.report import Report
from resizecli.cli.resize_settings import settings_of
from resizecli.cli.streams import Pipes, listed_names, send_to_output
from resizecli.errors import ResizeError, UsageError
from resizecli.formats import catalogue
from resizecli.formats.paths import refuse_special
from resizecli.threads import usable_cores


def run_resize(options: SimpleNamespace) -> int:
    references = tuple(Path(name) for name in (options.like, options.kernel_file) if name)
    for reference in references:
        with console.blaming(reference, kind=UsageError):
            refuse_special(reference)
    settings = replace(settings_of(options), references=references)
    names = options.inputs or []
    if not names and options.files_from is None:
        raise UsageError("name an input, or give --files-from")
    for name in names:
        if name.replace(".", "", 1).isdecimal() and not os.path.lexists(name):
            raise UsageError(f"{name} is not a file; join the values of a size or scale with x, as in 640x480")
    if "-" in names and options.files_from == "-":
        raise UsageError("standard input cannot hold both a file and the list of files")
    if options.output == "-" and options.json:
        raise UsageError("--json and -o - both need standard output; write to a file")
    if options.scheduler == "":
        raise UsageError("--scheduler is empty; give an address, such as tcp://host:8786")
    if options.scheduler and "-" in (*names, options.output):
        raise UsageError("--scheduler needs files that the workers can see, not pipes")

    with Pipes() as pipes:
        jobs, passed_over = _jobs(options, names, settings, pipes)
        recipe = recipe_record(
            settings.recipe, settings.recipe.method(bool(options.labels)), settings.reading, settings.writing
        )
        modes = {name: getattr(options, name) for name in ("json", "quiet", "verbose", "dry_run")}
        with Report(len(jobs), pipes.shown, recipe, **modes) as report:
            if options.scheduler is not None:
                from resizecli.batch.cluster import run_on_cluster

                outcomes = run_on_cluster(jobs, settings, options.scheduler, options.jobs or 1)
            else:
                outcomes = run_locally(jobs, len(jobs), settings, options.jobs or usable_cores(), report.advance)
            for outcome in outcomes:
                if options.output == "-" and outcome.job.destination and outcome.status == "ok" and not options.dry_run:
                    send_to_output(outcome.job.destination)
                report.add(outcome)
        if options.output != "-":
            report.summarise(passed_over)
    return 1 if report.counts["failed"] else 0


def _jobs(
    options: SimpleNamespace, names: list[str], settings: Settings, pipes: Pipes
) -> tuple[Collection[Job] | JobList, int]:
    """The jobs, and how many other files the folders hold."""
    output, suffix = options.output, None if options.format is None else values.parse_format(options.format)
    if not output:
        raise UsageError("-o is empty; name a file or folder")
    if (unread := catalogue.unread_format(output)) and not os.path.isdir(output):
        raise UsageError(f"-o {output}: {unread} files are not written; choose another suffix")
    one_input = len(names) == 1 and options.files_from is None
    names_file = catalogue.by_name(os.path.basename(output)) is not None and not os.path.isdir(output)
    finder = Finder(options.recursive, Path(output))
    listed = () if options.files_from is None else listed_names(options.files_from, options.null)
    found = finder.find(map(pipes.source, chain(names, listed)))

    if output == "-" or (one_input and names_file):
        if options.name is not None:
            raise UsageError("--name applies only when -o is a folder")
        return [_only_job(found, output, suffix, settings, pipes)], 0
    if os.path.exists(output) and not os.path.isdir(output):
        raise UsageError(f"-o {output} is a file, but here it must be a folder")
    naming = Naming(Path(output), DEFAULT_NAME if options.name is None else options.name, suffix)
    _check_writable(naming.template.replace("{ext}", suffix or ""), settings)
    if one_input and not os.path.isdir(names[0]):
        return [naming.job(item) for item in found], 0
    jobs = JobList(((naming.job(item), item.named) for item in found), settings, options.jobs or usable_cores())
    return jobs, finder.passed_over + jobs.earlier_outputs


def _only_job(found: Iterable[Input], output: str, suffix: str | None, settings: Settings, pipes: Pipes) -> Job:
    inputs = iter(found)
    first = next(inputs, None)
    if first is None or next(inputs, None):
        raise UsageError(f"-o {output} takes exactly one input; for several, name a folder")
    if first.error:
        return Job(first.path, None, first.error)
    if output == "-":
        with console.blaming(pipes.shown(first.path)):
            suffix = suffix or catalogue.own_suffix(first.path)
        destination = pipes.stand_in_for_output(suffix)
    else:
        destination = Path(output)
        check_format_agrees(destination.name, suffix)
    _check_writable(destination.name, settings)
    return Job(first.path, destination)


def _check_writable(name: str, settings: Settings) -> None:
    """What the output's name alone rules out is wrong usage, rather than a fault of each file."""
    format = catalogue.by_name(name)
    if format and format.written_as:
        raise UsageError(f"{format.name} is read but not written; use {format.written_as}")
    try:
        check_settings_apply(name, settings.writing)
    except ResizeError as error:
        raise UsageError(str(error)) from error
