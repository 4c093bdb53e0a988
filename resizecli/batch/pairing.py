"""Giving each input its outputs."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath

from resizecli.api.request import Request
from resizecli.batch.inputs import Input
from resizecli.batch.job import Job, Variant
from resizecli.errors import UsageError
from resizecli.formats import files, registry
from resizecli.formats.failures import describe
from resizecli.formats.templates import TARGET_FIELDS, check_fields, fields_in, filled, name_fields
from resizecli.pipeline.resize import resize
from resizecli.wording import option

DEFAULT_NAME = "{stem}{ext}"
_FIELDS = ("stem", "ext", *TARGET_FIELDS)


class Naming:
    """Names the outputs in a folder by a template."""

    def __init__(self, folder: Path, template: str, variants: Sequence[Variant]) -> None:
        self._folder, self._template, self._variants = folder, template, variants
        self._fields = fields_in(template)
        check_fields(option("name", template), template, _FIELDS)
        for _, writing, suffix in variants:
            example = PurePath(filled(template, dict.fromkeys(_FIELDS, "a") | {"ext": suffix or ".png"}))
            if example.anchor or ".." in example.parts:
                raise UsageError(f"--name {template} leads out of the output folder; put that part in -o")
            if not registry.by_name(example.name) or template.endswith(("/", os.sep)):
                raise UsageError(f"--name {template} gives no format; end it with {{ext}}, or a suffix such as .png")
            files.check_format_agrees(example.name, suffix)
            if suffix or not template.endswith("{ext}"):  # then it is wrong usage, rather than a fault of each file
                files.writable_format(example.name, writing)

    def jobs(self, found: Input) -> Iterator[Job]:
        if found.error:
            yield Job(found.path, None, found.error)
            return
        fitted = set()
        for number, (request, _, suffix) in enumerate(self._variants):
            try:
                own = suffix or ("ext" in self._fields and registry.own_suffix(found.path)) or ""
                fields = name_fields(found.path) | {"ext": own} | self._target_fields(found.path, request)
            except Exception as error:
                yield Job(found.path, None, describe(error, found.path), number)
                continue
            name = filled(self._template, fields)
            # A picture that is smaller than several boxes fits each of them alike, and is written once.
            result = (name, fields.get("width"), fields.get("height"), fields.get("depth"))
            if request.recipe.target != "fit" or result not in fitted:
                fitted.add(result)
                yield Job(found.path, Path(self._folder, found.subfolder, name), None, number)

    def _target_fields(self, path: Path, request: Request) -> dict[str, str]:
        wanted, recipe = self._fields.intersection(TARGET_FIELDS), request.recipe
        fields = {"factor": _factor([float(scale or 1) for scale in recipe.values])} if recipe.target == "scale" else {}
        if wanted <= fields.keys():
            return fields
        request = request.for_input(path)
        resized = resize(files.read(path, request.reading), request.recipe)
        size, grid = resized.image.size, resized.mapping.grids.get("X")
        lengths = {name: str(size.get(axis, 1)) for name, axis in (("width", "X"), ("height", "Y"), ("depth", "Z"))}
        return {"factor": _factor([grid.scale if grid else 1.0]), **lengths, **fields}


def _factor(scales: Sequence[float]) -> str:
    """Spell how many times smaller or larger the result is: 4 for a scale of 1/4 or of 4."""
    factors = [f"{max(scale, 1 / scale):.6g}" for scale in scales]
    return factors[0] if len(set(factors)) == 1 else "x".join(factors)
