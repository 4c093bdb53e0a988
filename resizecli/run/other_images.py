"""Reading the images that options name: a reference for its grid, and a mask for its foreground."""

from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

from resizecli.failures import errors_prefixed_with
from resizecli.formats import files
from resizecli.formats.files import Input
from resizecli.formats.interface import ReadOptions
from resizecli.formats.registry import is_archive_name
from resizecli.frozen import replace
from resizecli.paths import refuse_special
from resizecli.run import budget
from resizecli.steps.foreground import foreground_of
from resizecli.steps.recipe import Foreground
from resizecli.steps.reference import reference_of
from resizecli.storage.partial import Scratch
from resizecli.storage.write_rule import change_times


def other_images(names: Mapping[str, str], folder: Path, reading: ReadOptions) -> dict[str, Any]:
    """Return the recipe's fields for the files that some options name. A relative name starts at `folder`."""
    found: dict[str, Any] = {}
    own = ReadOptions(auto_orient=reading.auto_orient, labels=reading.labels)  # The rest describes the input.
    for option, name in names.items():
        place, name = name if files.is_url(name) else folder / name, files.shown_location(name)
        with errors_prefixed_with(name), _readable(place) as source:
            refuse_special(*source.files)
            if option == "like":
                found["reference"] = reference_of(files.read_header(source, own), name)
            else:
                version = tuple((path.absolute(), max(change_times(path), default=0)) for path in source.files)
                found["crop_to"] = _foreground(source, name, replace(own, labels=True), version)
    return found


@contextmanager
def _readable(place: str | Path) -> Iterator[Input]:
    if not ((source := Input.at(place)).is_url or is_archive_name(source.name)):
        yield source
        return
    from resizecli.run.unpacker import only_input

    with Scratch() as scratch:
        yield only_input(place, scratch)


@lru_cache(maxsize=4)  # An input is planned for its name, for each output, and again after a survey.
def _foreground(source: Input, name: str, reading: ReadOptions, version: Hashable) -> Foreground:
    return foreground_of(files.read_header(source, reading), name, budget.resources_within(1))
