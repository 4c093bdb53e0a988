"""Running `resizecli resize`: from names to jobs, and from outcomes to an exit status."""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice, takewhile
from pathlib import Path
from typing import Any

from resizecli.cli import console
from resizecli.cli.files import Pipes, listed_names, refuse_terminal
from resizecli.cli.progress import Progress
from resizecli.failures import errors_prefixed_with
from resizecli.formats import registry
from resizecli.formats.files import Input, check_format_agrees, is_url, shown_location, writable_format
from resizecli.formats.registry import is_archive_name
from resizecli.frozen import replace
from resizecli.messages import UsageError, command_text, listing
from resizecli.paths import check_bucket_name, fields_in, is_bucket
from resizecli.run.budget import default_budget
from resizecli.run.jobs import Batch, Job
from resizecli.run.naming import DEFAULT_NAME, Naming, check_written_suffix, output_suffix
from resizecli.run.request import Request, resolve_request
from resizecli.run.scheduler import scheduled
from resizecli.run.search import Finder, Found, check_apart
from resizecli.threads import usable_cores

Values = Mapping[str, Any]  # the parsed options that were given


def run_resize(names: list[str], output: str, targets: Sequence[Values], arguments: Sequence[str]) -> int:
    """Resize the named inputs. `targets` has the options once for each target, and `arguments` as they were typed."""
    values = targets[0]
    requests = list(map(resolve_request, targets))
    output = shown_location(output) + "/" * (is_url(output) and output.endswith("/"))
    _check_inputs_and_output(names, output, values)
    page = None
    if "report" in values:
        from resizecli.report.page import Page

        page = Page(values, arguments)
    references = (request.recipe.reference for request in requests)
    advice = [f"{each.name}: {command_text(note)}" for each in references if each for note in each.notes]
    is_sole = len(names) == 1 and "files_from" not in values
    needs_median = any(request.recipe.spacing_rule == "median" for request in requests)

    with Pipes(may_stream=is_sole and not needs_median) as pipes:
        finder = Finder(values, output, console.tell if values.get("verbose") else None, pipes.streams)
        listed = listed_names(values["files_from"], values.get("null", False)) if "files_from" in values else ()
        found: Iterable[Found] = finder.inputs(map(pipes.source, chain(names, listed)))
        templates = (values.get("name", ""), *(template for _, template in requests[0].templates))
        if any("dir" in fields_in(template) for template in templates):
            found = (_with_folder(item, pipes) for item in found)
        if needs_median:
            found = list(found)
            requests = [
                _with_median(request, pipes.unpacked(found, Finder(values), keeps=False), advice)
                for request in requests
            ]
        found, first = _with_first(found)
        pipes_tar = output == "-" and all(
            item.packed and not item.packed.objects and not item.input.name.lower().endswith(".zip") for item in first
        )
        names_output = not pipes_tar and (output == "-" or _names_one_output(output))
        batch, seen = _batch(requests, values, names_output and output != "-"), _Seen()
        jobs: Collection[Job]
        if names_output:
            jobs = [_only_job(seen.among(pipes.unpacked(found, finder)), output, values, batch, pipes)]
            if values.get("scheduler") and pipes.shown(jobs[0].source.location) != jobs[0].source.location:
                advice.append("one file from an archive or a URL is resized on this machine, and not on the cluster")
                values = {name: value for name, value in values.items() if name != "scheduler"}
                batch = _batch(requests, values, names_output)
        else:
            _check_folder(output, first, values)
            jobs = _jobs_into_folder(seen.among(found), output, values, batch, is_sole and first[0].named, finder)
        if not seen.packed:
            finder.check_masks()
            advice += finder.advice()
        _tell_notes(advice, values)
        address = values.get("scheduler")
        threads = values.get("jobs") or (1 if address else usable_cores())
        if seen.packed or (seen.stores and output != "-") or is_bucket(output) or is_archive_name(output):
            from resizecli.cli.shipping_run import run_shipped

            progress = run_shipped(jobs, batch, values, pipes, finder, output, threads, page)
            _tell_notes(later := finder.advice() if seen.packed and progress.counts.keys() - {"failed"} else [], values)
            advice += later
        else:
            progress = Progress(len(jobs), pipes.shown, batch, values, page, is_piped=output == "-")
            progress.follow(scheduled(jobs, len(jobs), batch, threads, progress.advance, address))
        if output != "-":
            progress.summarise(finder.tally.passed_over)
        if page:
            flagged = page.write(batch, advice, progress.seconds)
            verdict = f"{console.counted(flagged, 'case')} to look at" if flagged else "no case needs a look"
            if not values.get("quiet"):
                console.tell(f"{values['report']}: {verdict}")
    return 1 if progress.counts["failed"] else 0


class _Seen:
    """What kinds of input a run has, beside plain files."""

    packed = stores = False

    def among(self, found: Iterable[Found]) -> Iterator[Found]:
        for item in found:
            if not item.is_plain:
                self.packed |= bool(item.packed)
                self.stores |= (
                    item.input.is_url
                    or registry.by_name(item.input.name) is registry.stores()
                    or bool(registry.store_format(item.input.location))
                )
            yield item


def _with_first(found: Iterable[Found]) -> tuple[Iterator[Found], list[Found]]:
    """Return all the inputs, and the first two."""
    inputs = iter(found)
    if not (first := list(islice(inputs, 2))):
        raise UsageError("the list of files is empty")
    return chain(first, inputs), first


def _tell_notes(notes: Iterable[str], values: Values) -> None:
    for note in () if values.get("quiet") else notes:
        console.tell(f"note: {note}")


def _with_folder(found: Found, pipes: Pipes) -> Found:
    """Give an input its value of {dir}: where it lies under the folder that was named, or else as it was named."""
    source = found.input
    is_listed = found.named and not source.is_url and pipes.shown(source.location) == source.location
    folder = os.path.dirname(source.location) if is_listed else found.subfolder
    return found._replace(input=source._replace(folder="" if folder == os.curdir else folder))


def _names_one_output(output: str) -> bool:
    """Tell whether -o is the name of a file or a store, rather than of a folder for outputs."""
    if registry.is_store_name(Path(output).name):
        return True
    return registry.by_name(os.path.basename(output)) is not None and not os.path.isdir(output)


def _with_median(request: Request, found: Iterable[Found], advice: list[str]) -> Request:
    if request.recipe.spacing_rule == "median":
        from resizecli.run.median import with_median_spacing

        request, line = with_median_spacing(request, (item.input for item in found if not (item.error or item.is_copy)))
        advice.append(line)
    return request


def _batch(requests: Sequence[Request], values: Values, names_output: bool) -> Batch:
    chosen = names_output or "format" in values or "ext" not in fields_in(values.get("name", DEFAULT_NAME))
    return Batch(
        tuple(each for request in requests for each in _in_each_format(request, values, chosen)),
        budget=values.get("max_memory") or (0 if values.get("scheduler") else default_budget()),
        overwrite=values.get("overwrite", False),
        skip_existing=values.get("skip_existing", False),
        dry_run=values.get("dry_run", False),
        details=any(values.get(name) for name in ("json", "report", "verbose", "dry_run")),
        measures_labels="report" in values or values.get("json", False),
        describes_skipped="report" in values,
    )


def _in_each_format(request: Request, values: Values, format_is_chosen: bool) -> Iterator[Request]:
    """Yield a request for each format. A setting such as the quality goes to the formats that take it, if any does."""
    writing, suffixes = request.writing, values.get("format", (None,))
    formats = {suffix: format for suffix in suffixes if (format := registry.by_name(f"a{suffix}"))}
    taken = {suffix: format.settings_taken(tiled=writing.tiled) for suffix, format in formats.items()}
    for suffix in suffixes:
        for_others: dict[str, Any] = dict.fromkeys(set(chain(*taken.values())).difference(taken.get(suffix, ())))
        yield replace(request, writing=replace(writing, **for_others), suffix=suffix, format_is_chosen=format_is_chosen)


def _check_inputs_and_output(names: list[str], output: str, values: Values) -> None:
    if not names and "files_from" not in values:
        raise UsageError("name an input, or give --files-from")
    for name in names:
        if name.replace(".", "", 1).isdecimal() and not os.path.lexists(name):
            raise UsageError(f"{name} is not a file; join the values of a size or scale with x, as in 640x480")
    if "-" in names and values.get("files_from") == "-":
        raise UsageError("standard input cannot hold both a file and the list of files")
    if output == "-" and values.get("skip_existing"):
        raise UsageError("--skip-existing has no output to look at with -o -")
    if output == "-" and values.get("json"):
        raise UsageError("--json and -o - both need standard output; write to a file")
    if values.get("scheduler") == "":
        raise UsageError("--scheduler is empty; give an address, such as tcp://host:8786")
    if values.get("scheduler") and "-" in (*names, output):
        raise UsageError("--scheduler needs files that the workers can see, not pipes")
    if not output:
        raise UsageError("-o is empty; name a file or folder")
    if is_url(output) and not is_bucket(output):
        raise UsageError(f"-o {output}: nothing is written to such a URL; name a local path, or one in s3:// or gs://")
    if is_bucket(output):
        check_bucket_name(output)
    for name in values.keys() & {"like", "crop_to"} if is_bucket(output) else ():
        check_apart(shown_location(values[name]), output.rstrip("/"), values.get("overwrite", False))
    check_written_suffix(output, is_one_input=False)


def _check_folder(output: str, first: Sequence[Found], values: Values) -> None:
    """Refuse an -o that cannot be a folder or an archive, or whose name was surely meant for a file."""
    if output == "-":
        refuse_terminal()
    elif is_archive_name(output):
        if os.path.isdir(output):
            raise UsageError(
                f"-o {output} is a folder, but has the name of an archive; for a folder, give -o {output}/"
            )
    elif os.path.exists(output) and not os.path.isdir(output):
        raise UsageError(f"-o {output} is a file, but here it must be a folder")
    elif registry.store_format(Path(output)):
        raise UsageError(f"-o {output} is a store, but here it must be a folder for the outputs")
    else:  # A folder that happens to hold one picture is still a batch.
        item, is_volume = first[0], first[0].input.series or first[0].input.slices
        is_archive = item.packed and not item.packed.objects
        is_one_input = len(first) == 1 and ((item.named and not is_archive) or bool(is_volume and not item.nested))
        check_written_suffix(output, is_one_input and values.keys().isdisjoint(("name", "files_from", "recursive")))


def _jobs_into_folder(
    found: Iterable[Found], output: str, values: Values, batch: Batch, is_one_file: bool, finder: Finder
) -> Any:
    # An archive that is named alone stands for a folder. Any other is a shard, unless all go into one archive.
    makes_shards = not (is_one_file or output == "-" or is_archive_name(output))
    naming = Naming(output, values.get("name", DEFAULT_NAME), batch.requests, makes_shards)
    jobs = ((job, item) for item in found for job in naming.jobs(item))
    if is_one_file and len(batch.requests) == 1:
        return [job for job, _ in jobs]  # one job can clash with no other
    from resizecli.run.job_list import JobList

    return JobList(jobs, batch, values.get("jobs") or usable_cores(), finder.pass_over)


def _only_job(found: Iterable[Found], output: str, values: Values, batch: Batch, pipes: Pipes) -> Job:
    if for_folders := values.keys() & {"name", "copy"}:
        raise UsageError(f"--{max(for_folders)} applies only when -o is a folder")
    if len(batch.requests) > 1:
        raise UsageError(f"-o {output} takes one target and one format; for several, name a folder")
    (request,) = batch.requests
    inputs = iter(found)
    first, second = next(inputs, None), next(inputs, None)
    if unread := next((item for item in (first, second) if item and item.unread), None):
        return Job(unread.input, None, unread.error)
    if first and second and first.holds_series and first.input.location == second.input.location:
        same_folder = takewhile(
            lambda item: item.input.location == first.input.location, chain([first, second], inputs)
        )
        names = [item.input.series for item in same_folder if item.input.series]
        advice = "choose one with --series, or name a folder for an output of each"
        error = f"-o {output} takes one series, but there are {listing(names)}; {advice}"
        return Job(Input.at(first.input.location), None, error)
    if first and second and first.error and values.get("stack"):
        second = None  # a stack is not made without one of its slices
    if first is None:
        raise UsageError("no input was found")
    if second:
        stacking = "" if values.get("stack") else ", or add --stack if they are the slices of one volume"
        raise UsageError(f"-o {output} takes exactly one input; for several, name a folder{stacking}")
    if first.error:
        return Job(Input.at(first.input.location), None, first.error)
    if output == "-":
        with errors_prefixed_with(pipes.shown(first.input.location)):
            suffix = output_suffix(first.input, request)
        destination = pipes.stand_in_for_output(suffix)
    else:
        if is_bucket(output):
            check_apart(pipes.shown(first.input.location), output.rstrip("/"), overwrite=False)
        destination = Path(output)
        check_format_agrees(destination.name, request.suffix)
    writable_format(destination.name, request.writing)
    return Job(first.input, output.rstrip("/") if is_bucket(output) else str(destination))
