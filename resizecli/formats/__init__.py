"""Files, behind one read and one write.

Each format in the catalogue has a module here, imported on first use, with:

    read(path, options) -> Image              from headers alone; the samples are decoded when asked for
    adapt(image, suffix, options) -> Image    what the format can hold of it, with a note for each loss, or a
                                              ResizeError; also from headers alone. `suffix` is in lower case.
    write(image, destination, options)        of an adapted image; the bytes do not depend on the thread count
                                              or on how the samples are split into chunks

Bad data is refused with a ResizeError; `libraries.decoding` makes one of what a library raises. Any other exception
is reported as a fault of the system, or of ours.
"""

from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from resizecli.errors import ResizeError
from resizecli.formats import catalogue
from resizecli.formats.atomic import Destination
from resizecli.formats.options import ReadOptions, WriteOptions
from resizecli.formats.write_rule import WriteRule

if TYPE_CHECKING:
    from resizecli.imaging.image import Image


def read(path: Path, options: ReadOptions | None = None) -> "Image":
    image: Image = _module(catalogue.by_content(path)).read(path, options or ReadOptions())
    return image


def adapt(image: "Image", name: str, options: WriteOptions) -> "Image":
    """`image` as a file called `name` will hold it."""
    adapted: Image = _writer(name).adapt(image, catalogue.split_name(name)[1].lower(), options)
    return adapted


def write(image: "Image", path: Path, options: WriteOptions, rule: WriteRule | None = None) -> None:
    """Write what `adapt` returned, if `rule` allows it. Without a rule, any file may be replaced."""
    with Destination(path, rule or WriteRule(overwrite=True)) as destination:
        _writer(path.name).write(image, destination, options)


def _writer(name: str) -> ModuleType:
    format = catalogue.by_name(name)
    if format is None:
        raise ResizeError(f"the name {name} has no format's suffix; add one, such as .png or .nii.gz")
    if format.written_as:
        raise ResizeError(f"{format.name} is read but not written; use {format.written_as}")
    return _module(format)


def _module(format: catalogue.Format) -> ModuleType:
    return import_module(f"{__name__}.{format.name}")
