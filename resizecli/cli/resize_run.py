"""Running `resizecli resize`: from names to jobs, and from outcomes to an exit status."""

import os
from collections.abc import Collection, Iterable, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

from resizecli.api.budget import default_budget
from resizecli.api.request import resolve_request, write_options
from resizecli.batch.inputs import Finder, Input
from resizecli.batch.job import Job, Settings
from resizecli.batch.job_list import JobList
from resizecli.batch.local import run_locally
from resizecli.batch.pairing import DEFAULT_NAME, Naming
from resizecli.batch.records import recipe_record
from resizecli.cli import console
from resizecli.cli.report import Report
from resizecli.cli.streams import Pipes, listed_names, send_to_output
from resizecli.errors import UsageError
from resizecli.formats import registry
from resizecli.formats.failures import errors_prefixed_with
from resizecli.formats.files import check_format_agrees, writable_format
from resizecli.notes import command_text
from resizecli.threads import usable_cores


def run_resize(names: list[str], output: str, values: Mapping[str, Any]) -> int:
    """Resize the named inputs. `values` are the parsed options that were given."""
    settings, scheduler = _settings(values), values.get("scheduler")
    _check_inputs_and_output(names, output, values)
    recipe = settings.request.recipe
    for note in recipe.reference.notes if recipe.reference and not values.get("quiet") else ():
        console.tell(f"note: {values['like']}: {command_text(note)}")

    with Pipes() as pipes:
        jobs, passed_over = _jobs(names, output, values, settings, pipes)
        record = recipe_record(settings.request, recipe.method(bool(recipe.labels)), settings.writing)
        modes = {name: values.get(name, False) for name in ("json", "quiet", "verbose", "dry_run")}
        with Report(len(jobs), pipes.shown, record, **modes) as report:
            if scheduler is not None:
                from resizecli.batch.cluster import run_on_cluster

                outcomes = run_on_cluster(jobs, settings, scheduler, values.get("jobs", 1))
            else:
                outcomes = run_locally(jobs, len(jobs), settings, values.get("jobs") or usable_cores(), report.advance)
            for outcome in outcomes:
                if output == "-" and outcome.job.destination and outcome.status == "ok" and not settings.dry_run:
                    send_to_output(outcome.job.destination)
                report.add(outcome)
        if output != "-":
            report.summarise(passed_over)
    return 1 if report.counts["failed"] else 0


def _settings(values: Mapping[str, Any]) -> Settings:
    return Settings(
        resolve_request(values),
        write_options(values),
        budget=values.get("max_memory") or (0 if values.get("scheduler") else default_budget()),
        existing="overwrite" if values.get("overwrite") else "skip" if values.get("skip_existing") else "refuse",
        dry_run=values.get("dry_run", False),
    )


def _check_inputs_and_output(names: list[str], output: str, values: Mapping[str, Any]) -> None:
    if not names and "files_from" not in values:
        raise UsageError("name an input, or give --files-from")
    for name in names:
        if name.replace(".", "", 1).isdecimal() and not os.path.lexists(name):
            raise UsageError(f"{name} is not a file; join the values of a size or scale with x, as in 640x480")
    if "-" in names and values.get("files_from") == "-":
        raise UsageError("standard input cannot hold both a file and the list of files")
    if output == "-" and values.get("json"):
        raise UsageError("--json and -o - both need standard output; write to a file")
    if values.get("scheduler") == "":
        raise UsageError("--scheduler is empty; give an address, such as tcp://host:8786")
    if values.get("scheduler") and "-" in (*names, output):
        raise UsageError("--scheduler needs files that the workers can see, not pipes")
    if not output:
        raise UsageError("-o is empty; name a file or folder")
    if (unread := registry.unread_format(output)) and not os.path.isdir(output):
        raise UsageError(f"-o {output}: {unread} files are not written; choose another suffix")


def _jobs(
    names: list[str], output: str, values: Mapping[str, Any], settings: Settings, pipes: Pipes
) -> tuple[Collection[Job] | JobList, int]:
    """Return the jobs, and how many other files the folders hold."""
    suffix, list_name = values.get("format"), values.get("files_from")
    one_input = len(names) == 1 and list_name is None
    names_file = registry.by_name(os.path.basename(output)) is not None and not os.path.isdir(output)
    finder = Finder(values.get("recursive", False), Path(output))
    listed = () if list_name is None else listed_names(list_name, values.get("null", False))
    found = finder.find(map(pipes.source, chain(names, listed)))

    if output == "-" or (one_input and names_file):
        if "name" in values:
            raise UsageError("--name applies only when -o is a folder")
        return [_only_job(found, output, suffix, settings, pipes)], 0
    if os.path.exists(output) and not os.path.isdir(output):
        raise UsageError(f"-o {output} is a file, but here it must be a folder")
    naming = Naming(Path(output), values.get("name", DEFAULT_NAME), suffix)
    # What the outputs' names alone rule out is wrong usage, rather than a fault of each file.
    if registry.by_name(example := naming.template.replace("{ext}", suffix or "")):
        writable_format(example, settings.writing)
    if one_input and not os.path.isdir(names[0]):
        return [naming.job(item) for item in found], 0
    threads = values.get("jobs") or usable_cores()
    jobs = JobList(((naming.job(item), item.named) for item in found), settings, threads)
    return jobs, finder.passed_over + jobs.earlier_outputs


def _only_job(found: Iterable[Input], output: str, suffix: str | None, settings: Settings, pipes: Pipes) -> Job:
    inputs = iter(found)
    first = next(inputs, None)
    if first is None or next(inputs, None):
        raise UsageError(f"-o {output} takes exactly one input; for several, name a folder")
    if first.error:
        return Job(first.path, None, first.error)
    if output == "-":
        with errors_prefixed_with(pipes.shown(first.path)):
            suffix = suffix or registry.own_suffix(first.path)
        destination = pipes.stand_in_for_output(suffix)
    else:
        destination = Path(output)
        check_format_agrees(destination.name, suffix)
    writable_format(destination.name, settings.writing)
    return Job(first.path, destination)
