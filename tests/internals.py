"""The only place that names the package's insides, for the tests that its public interface cannot serve.

Each function imports what it needs. So a module that moves fails only the tests that need it, and a command that is
started with a stand-in loads nothing early. An `image` is always a `resizecli.Image`.
"""

from contextlib import contextmanager
from dataclasses import replace
from pkgutil import resolve_name
from types import SimpleNamespace

_LIMITS = {
    "values in a compared band": "analysis.metrics:_BAND_VALUES",
    "scores in a tile": "steps.argmax:_SCORES_PER_TILE",
    "labels that keep their volume": "steps.balance:MOST_LABELS",
    "ballots": "backends.cpu.ballots:_MOST_BALLOTS",
    "taps in a piece of a table": "resample.separable:PIECE_TAPS",
    "samples of a reused table": "resample.separable:_MOST_REUSED_SAMPLES",
    "chunks in a worker's region": "sources.planner:_MOST_CHUNKS",
}


def _get(name):
    return resolve_name(f"resizecli.{name}")


def _place(name):
    """Return the owner of `module:attribute` or `module:Class.attribute`, and the attribute's name."""
    owner, _, attribute = name.rpartition("." if "." in name.partition(":")[2] else ":")
    return _get(owner), attribute


def _set(name, value, setter=setattr):
    owner, attribute = _place(name)
    getattr(owner, attribute)  # Setting a name that has gone would silently do nothing.
    setter(owner, attribute, value)


def _before(name, action, setter=setattr):
    original = _get(name)

    def act_and_call(*arguments, **keywords):
        action(*arguments)
        return original(*arguments, **keywords)

    _set(name, act_and_call, setter)


# Limits and choices


def set_limit(monkeypatch, name, value):
    _set(_LIMITS[name], value, monkeypatch.setattr)


def treat_every_grid_as_oblique(monkeypatch):
    _set("steps.reference:parallel_grids", lambda *_: None, monkeypatch.setattr)


def step_functions():
    """Return the function of each row in the table of steps."""
    rows = [*_get("steps.resize:PREPARING"), *_get("steps.resize:RESIZING")]
    return [_get("steps.resize:_function_of")(row) for row in rows]


# Images that no small file gives


def _raster(image):
    return image._raster


def _image(raster):
    import resizecli

    origin = _get("api.origins:Origin")(_get("formats.in_memory:reader_of")(raster))
    return resizecli.Image(origin, _get("formats.interface:ReadOptions")())


def with_facts(raster, **facts):
    """Change some fields of an image's inside, in whichever of its records they are."""
    for record in ("picture", "measurement"):
        own = {name: facts.pop(name) for name in getattr(raster, record)._fields if name in facts}
        facts[record] = getattr(raster, record)._replace(**own)
    return replace(raster, **facts)


def with_header(image, **facts):
    """Return the image as if its header gave a `colour`, `nodata`, `padding_value`, `padding_limit` or `rescale`."""
    return _image(with_facts(_raster(image), **facts))


def with_source(image, source):
    return _image(replace(_raster(image), samples=source))


def streamed(image, chunks):
    """Return the image with samples that can only be read in order. Each pass takes them from `chunks()`."""
    return with_source(image, _get("sources.stored:Streamed")(image.shape, image.dtype, lambda _: chunks()))


def turned(image, origins, flips):
    """Permute and reverse the axes. The option `orient` does so only for an image that is placed in the world."""
    return _image(_get("steps.orientation:turned")(_raster(image), origins, flips))


def pyramid_level(image, size):
    return _image(_get("steps.pyramid:halved")(_raster(image), size, _get("steps.recipe:Recipe")()))


# Reading


def source_of(image):
    return _raster(image).samples


def stored_values(image):
    return source_of(image).read()


def nodata_of(image, real=False):
    raster = _raster(image)
    return (_get("steps.pixels:real_values")(raster) if real else raster).nodata


def slabs(image, threads, memory):
    return source_of(image).chunks(_get("sources.source:Resources")(threads, memory))


def read_in_regions(image, extent, spills=False, backwards=False):
    """Return the stored values and the notes, made in regions of `extent`. Axes are in the order of `image.axes`."""
    import numpy as np

    from tests.support import index_of, regions_of

    raster = _raster(image)
    source, notes = raster.samples, list(raster.notes)
    extent = tuple(extent[at] for at in np.argsort(raster.user_order))
    result, regions = np.empty(source.shape, source.dtype), regions_of(source.shape, extent)
    demand = _get("sources.planner:Demand")(extent, len(regions), in_order=not backwards, threads=2, spills=spills)
    with source.open(demand, _get("sources.source:Resources")(2, note=notes.append)) as read:
        for region in reversed(regions) if backwards else regions:
            result[index_of(region)] = read(region)
    return result.transpose(raster.user_order), tuple(notes)


def gathered(read, inputs):
    """Return the input of a resampler's task, from a function that reads a region."""
    return _get("steps.resampled:gather")(read, inputs)


# Parts of commands, without the files


def compare(a, b):
    return _get("analysis.metrics:compare")(_raster(a), _raster(b))


def preview_sheet(named_images):
    preview, scene = _get("analysis.preview"), _get("analysis.drawing:Scene")
    rows = (preview.row(name, _raster(image), scene(_raster(image))) for name, image in named_images)
    return preview.sheet(rows).samples.read()


def preview_slices(image, cuts):
    return _get("analysis.drawing:_slices")(_raster(image), cuts)


def parsed_option(name, text):
    value = _get("run.options:OPTIONS")[name].parse(name, text)
    return (value.size, value.start) if name == "region" else value


def input_at(place):
    return _get("formats.files:Input").at(place)


def exif_turned_and_scaled(data):
    """Take EXIF through all that reads or edits it, as when a picture of 9x9 is turned and becomes 5x5."""
    exif = _get("metadata.exif")
    placement = _get("metadata.placement:Placement")((5, 5), (9, 9), (5 / 9, 5 / 9), (0, 0), transposed=False)
    exif.dpi(data)
    return exif.made_true(exif.upright(data, True), placement, [])


def code_points_of(profile):
    return _get("metadata.profiles:code_points")(profile)


def matlab_cube(values):
    return _get("backends.matlab_cubic:cube")(values)


# Memory and threads


def memory_gate(budget):
    """Return a function that gives a context in which so many bytes of the budget are taken."""
    gate = _get("run.budget:MemoryGate")(budget)

    @contextmanager
    def taking(size):
        taken = gate.take(size)
        yield
        gate.give_back(taken)

    return taking


def check_memory(needed, limit):
    _get("run.budget:check_memory")(needed, limit, "it")


def default_budget_on_windows(monkeypatch):
    _set("run.budget:sys", SimpleNamespace(platform="win32"), monkeypatch.setattr)
    return _get("run.budget:default_budget")()


def default_threads():
    return _get("threads:usable_cores")()


def forget_cpu_quotas():
    _get("cgroups:cpu_quotas").cache_clear()


# Moments to watch or to stop at


def watch_cpu_inputs(monkeypatch, tell):
    _before("backends.cpu.program:Program.__call__", lambda _, array: tell(array), monkeypatch.setattr)


def watch_cpu_threads(monkeypatch, tell):
    _before("backends.cpu.runner:_Fused.__call__", lambda _, __, threads: tell(threads), monkeypatch.setattr)


def table_builder():
    """Return the owner and the name of a function that is called while a table of weights is built."""
    return _place("resample.separable:used_columns")


def dicom_parser():
    """Return the owner and the name of a function that is called while a DICOM folder is parsed."""
    return _place("formats.dicom.series:read_header")


def postponing_forks():
    return _get("forks:postponed")


def register_torch_operator():
    _get("api.tensors.operator")


# These last for the rest of the process, so they are for commands and workers that a test starts.


def before_compiling(action):
    _get("backends.cpu.native:before_compiling").append(action)


PNG_READER_FILE = "png.py"


def while_reading_png(action):
    _before("formats.pictures.png:_read_header", lambda *_: action())


def before_naming(action):
    """Call `action` with an output's path, once it is written and before it gets that name."""
    _before("storage.atomic:Output._commit", lambda output: action(output.path))


def once_started(action):
    """Call `action` when the command has set its process up, which it does before any library is loaded."""
    _before("cli.app:run", lambda _: action())


def stop_while_naming(status):
    with _get("storage.atomic:_naming"):
        _get("cli.console:stop")(status)


def behave_as_on_windows():
    _set("cli.console:WINDOWS", True)
    _set("storage.partial:Partial", _get("storage.partial:WindowsPartial"))


def before_jobs_in_the_parent(action):
    _before("run.scheduler:Threads.send", lambda *_: action())


def before_a_worker_serves(action):
    _before("run.processes:_serve", lambda *_: action())


def spawn_workers_for_any_batch():
    _set("run.scheduler:_INPUTS_FOR_SPAWNING", 2)
    _set("run.processes:can_fork", lambda: False)


def before_cluster_jobs(action):
    """Call `action` with the paths of the outputs, as a Dask worker starts on an input."""
    _before("run.cluster:_do_once", lambda jobs, *_: action([job.path for job in jobs]))


def repeat_cluster_jobs():
    _before("run.cluster:_do_once", _get("run.cluster:_do_once"))


def before_a_store_region(action):
    _before("formats.zarr.writer:from_tiles", lambda *_: action())


def write_report(path, named_records):
    """Write the page of a run that had these records, whose inputs are shown by other names."""
    page, job, at = _get("report.page:Page")({"report": path}, []), _get("run.jobs:Job"), _get("formats.files:Input").at
    for record, name in named_records:
        page.entries.add(record, job(at(record["input"]), record["output"]), name)
    page.write(_get("run.jobs:Batch")((_get("run.request:resolve_request")({"scale": (1,)}),), 1 << 30), [], 0)
