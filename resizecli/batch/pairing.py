"""Giving each input its output."""

import os
import re
from dataclasses import dataclass
from pathlib import Path, PurePath

from resizecli.batch.inputs import Input
from resizecli.batch.job import Job
from resizecli.errors import ResizeError, UsageError
from resizecli.formats import registry
from resizecli.formats.failures import describe
from resizecli.formats.files import check_format_agrees

DEFAULT_NAME = "{stem}{ext}"

_FIELD = re.compile(r"\{(stem|ext)\}")


@dataclass(frozen=True)
class Naming:
    folder: Path
    template: str = DEFAULT_NAME
    suffix: str | None = None  # from --format

    def __post_init__(self) -> None:
        example = PurePath(self._filled("a", self.suffix or ".png"))
        if re.search("[{}]", str(example)):
            raise UsageError(f"--name {self.template}: its only fields are {{stem}} and {{ext}}")
        if example.anchor or ".." in example.parts:
            raise UsageError(f"--name {self.template} leads out of the output folder; put that part in -o")
        if not registry.by_name(example.name) or self.template.endswith(("/", os.sep)):
            raise UsageError(f"--name {self.template} gives no format; end it with {{ext}}, or a suffix such as .png")
        check_format_agrees(example.name, self.suffix)

    def job(self, found: Input) -> Job:
        if found.error:
            return Job(found.path, None, found.error)
        try:
            suffix = self.suffix or ("{ext}" in self.template and registry.own_suffix(found.path)) or ""
        except (OSError, ResizeError) as error:
            return Job(found.path, None, describe(error, found.path))
        name = found.path.name if found.path.name not in ("", "..") else found.path.resolve().name
        return Job(
            found.path,
            Path(self.folder, found.subfolder, self._filled(registry.split_name(name)[0], suffix)),
        )

    def _filled(self, stem: str, suffix: str) -> str:
        return _FIELD.sub(lambda field: stem if field[1] == "stem" else suffix, self.template)
