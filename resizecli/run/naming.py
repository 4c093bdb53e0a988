"""Naming the outputs of each input."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import PurePath

from resizecli.failures import describe
from resizecli.formats import files, registry, table
from resizecli.formats.files import Input
from resizecli.formats.interface import WriteOptions
from resizecli.formats.registry import is_archive_name
from resizecli.messages import ResizeError, UsageError, option
from resizecli.model.raster import Raster
from resizecli.paths import TARGET_FIELDS, check_fields, fields_in, filled, prefix_of
from resizecli.run.jobs import Job
from resizecli.run.planning import lost_samples
from resizecli.run.request import Request
from resizecli.run.search import Found
from resizecli.steps.orientation import slice_facing_z
from resizecli.steps.recipe import Recipe
from resizecli.steps.resize import ResizePlan, resize

DEFAULT_NAME = "{stem}{ext}"
_FIELDS = ("stem", "ext", "series", "dir", *TARGET_FIELDS)
_SUFFIX = re.compile(r"\.[a-z][a-z0-9]{0,5}", re.IGNORECASE)  # so out_0.5 and 1.5mm have none
# People hope for one such file from many inputs too.
_COLLECTIONS = (".pdf", ".svg", ".mp4", ".mov", ".avi", ".mkv", ".webm", ".gz", ".zst", ".7z", ".npz", ".mat", ".pt")


class Naming:
    """Names the outputs in a folder by a template. If it `makes_shards`, each archive gives one of its own name."""

    def __init__(self, folder: str, template: str, requests: Sequence[Request], makes_shards: bool = False) -> None:
        self._folder, self._template, self._requests, self._makes_shards = folder, template, requests, makes_shards
        self._fields = fields_in(template)
        self._target_fields = self._fields.intersection(TARGET_FIELDS)
        check_fields(option("name", template), template, _FIELDS)
        for request in requests:
            example = PurePath(filled(template, dict.fromkeys(_FIELDS, "a") | {"ext": request.suffix or ".png"}))
            if example.anchor or ".." in example.parts:
                raise UsageError(f"--name {template} leads out of the output folder; put that part in -o")
            if not registry.by_name(example.name) or template.endswith(("/", os.sep)):
                raise UsageError(f"--name {template} gives no format; end it with {{ext}}, or a suffix such as .png")
            files.check_format_agrees(example.name, request.suffix)
            if request.suffix or not template.endswith("{ext}"):  # Then it is wrong usage, and no fault of each file.
                files.writable_format(example.name, request.writing)

    def jobs(self, found: Found) -> list[Job]:
        source, folder, jobs, fitted = found.input, self._folder_of(found), [], set()
        if found.error:
            return [Job(source, None, found.error)]
        if packed := found.packed:  # Its inputs are named once they have been fetched.
            if packed.objects or not self._makes_shards:
                return [Job(source, None, packed=packed)]
            shard = prefix_of(self._folder, found.subfolder) + source.name
            return [Job(source, shard, packed=packed._replace(subfolder=""))]
        if found.is_copy:
            return [Job(source, name, is_copy=True) for name in self._names_of_copy(found)]
        prefix = prefix_of(self._folder, "" if "dir" in self._fields else folder)
        for number, request in enumerate(self._requests):
            needs_header = self._target_fields - {"factor"} if request.recipe.target == "scale" else self._target_fields
            try:
                suffix = output_suffix(source, request, found.is_plain) if "ext" in self._fields else ""
                resized = _resized(source, request) if needs_header else None
            except Exception as error:
                jobs.append(Job(source, None, describe(error, source.location), number))
                continue
            fields = source.fields(self._template) | {"ext": suffix, "dir": folder}
            if self._target_fields:
                fields |= _target_fields(request.recipe, resized)
            name = filled(self._template, fields)
            name = _inside(name) if "/" in name or os.sep in name else name
            if resized and (request.recipe.target in ("fit", "area") or request.recipe.enlarge is False):
                # A picture that is smaller than several targets stays as it is for each, and is written once.
                if (result := (name, *resized.mapping.size.values())) in fitted:
                    continue
                fitted.add(result)
            jobs.append(Job(source, prefix + name, None, number))
        return jobs

    def _folder_of(self, found: Found) -> str:
        """Return an input's place in the tree. Its outputs go there, unless the template says where with {dir}."""
        folder = _inside(found.input.folder) if "dir" in self._fields else found.subfolder
        if found.nested and "stem" not in self._fields and "series" in self._fields:
            return os.path.join(folder, found.input.name)  # Neighbouring folders have series of one name.
        return folder

    def _names_of_copy(self, found: Found) -> list[str]:
        """Return where a file is copied to. A caption goes with each output of its images."""
        source, (stem, suffix) = found.input, os.path.splitext(found.input.name)
        if self._template == DEFAULT_NAME or not found.partners:
            return [prefix_of(self._folder, self._folder_of(found)) + source.name]
        names = []
        for image in found.partners:
            partner = Input.at(source.path.with_name(image))._replace(folder=source.folder)
            outputs = filter(None, (job.destination for job in self.jobs(Found(partner, found.subfolder))))
            names += [(output if image == stem else registry.split_name(output)[0]) + suffix for output in outputs]
        return list(dict.fromkeys(names))


def _inside(path: str) -> str:
    """Return a path without the parts that would lead out of a folder."""
    pure = PurePath(path)
    return os.sep.join(part for part in pure.parts if part not in (pure.anchor, os.pardir))


def output_suffix(source: Input, request: Request, is_file: bool = False) -> str:
    """Return the suffix of an output whose name does not give one: that of --format, or else the input's own.

    An input whose format is not written gets the first of that format's stand-ins that holds the result.
    """
    if request.suffix:
        return request.suffix
    usual, *fallbacks = registry.own_suffixes(source.location, is_file) if is_file else source.own_suffixes()
    if fallbacks:
        with suppress(Exception):  # its job will say what is wrong with it
            result = _resized(source, request).image
            return next((each for each in (usual, *fallbacks) if _holds(each, result, request.writing)), usual)
    return usual


def _holds(suffix: str, image: Raster, writing: WriteOptions) -> bool:
    try:
        return not lost_samples(image, files.adapt(image, f"a{suffix}", writing))
    except ResizeError:
        return False


def _resized(source: Input, request: Request) -> ResizePlan:
    request = request.for_input(source)
    first = source._replace(part=next(iter(files.images_in(source)), ""))  # It speaks for a whole plate.
    return resize(files.read(first, request.reading), request.recipe)


def _target_fields(recipe: Recipe, resized: ResizePlan | None) -> dict[str, str]:
    """Return the width, height and factor, as far as they are known."""
    fields = {}
    if resized:
        size, grid = slice_facing_z(resized.image).size, resized.mapping.grids.get("X")
        fields = {"width": str(size.get("X", 1)), "height": str(size.get("Y", 1))}
        fields["factor"] = _factor([grid.scale if grid else 1.0])
    if recipe.target == "scale":
        fields["factor"] = _factor([float(scale or 1) for scale in recipe.values])
    return fields


def _factor(scales: Sequence[float]) -> str:
    """Spell how many times smaller or larger the result is: 4 for a scale of 1/4 or of 4."""
    factors = [f"{max(scale, 1 / scale):.6g}" for scale in scales]
    return factors[0] if len(set(factors)) == 1 else "x".join(factors)


def check_written_suffix(output: str, is_one_input: bool) -> None:
    """Refuse an -o that seems to name a file, but in no format that is written.

    With one input, any suffix seems so. With more, -o is a folder as a rule, and only a well-known suffix does.
    """
    name = os.path.basename(output)  # it is empty after a closing slash
    if os.path.isdir(output) or registry.by_name(name) or is_archive_name(name):
        return
    suffix = os.path.splitext(name)[1]
    if table.by_name(name) or suffix.lower() in _COLLECTIONS or (is_one_input and _SUFFIX.fullmatch(suffix)):
        advice = f"use a suffix such as .png, .tif, .nii.gz or .npy, or for a folder give -o {output}/"
        raise UsageError(f"-o {output}: {suffix} files are not written; {advice}")
