"""SimpleITK's images, whose world is LPS."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from resizecli.arrays import Array
from resizecli.formats.files import check_even
from resizecli.formats.in_memory import Reader
from resizecli.formats.interface import ReadOptions, WriteOptions
from resizecli.formats.volumes import affines, components, fitting, marks
from resizecli.frozen import record
from resizecli.messages import ResizeError
from resizecli.model.raster import Measurement, Raster
from resizecli.sources.stored import Decoded
from resizecli.steps.pixels import real_values


@record(eq=False)
class SimpleItkHeader(components.ComponentsHeader):
    """The place of the dimensions beyond the third, which a resize leaves as they are, and what the channels are."""

    spacing: tuple[float, ...]
    origin: tuple[float, ...]


def open_image(image: Any) -> tuple[Reader, None]:
    if image.GetPixelIDTypeAsString().startswith("label"):
        raise ResizeError("SimpleITK's run-length label maps hold no array; convert it with LabelMapToLabel first")
    if not image.GetNumberOfPixels():
        raise ResizeError("this SimpleITK image has no pixels")
    return partial(_read, type(image)(image)), None  # The copy shares its samples until either is changed.


def _read(image: Any, reading: ReadOptions) -> Raster:
    import SimpleITK

    view, rank = SimpleITK.GetArrayViewFromImage(image), image.GetDimension()
    columns = np.reshape(image.GetDirection(), (rank, rank)) * image.GetSpacing()
    axes = fitting.axis_letters(rank)[::-1]
    is_rgb = view.shape[rank:] == (3,) and view.dtype == np.uint8  # as in a MetaImage file
    if view.ndim > rank:
        axes += "S" if is_rgb else "C"
    keys = {key: image.GetMetaData(key) for key in image.GetMetaDataKeys()}
    channels = components.of_channels(keys, image.GetNumberOfComponentsPerPixel())
    return fitting.volume(
        # The view is valid only while the image lives, so the source holds the image itself.
        Decoded(view.shape, view.dtype, lambda _: SimpleITK.GetArrayViewFromImage(image), memory=0),
        axes,
        "simpleitk",
        keys,
        geometry=affines.placed(columns[:3, :3], np.array(image.GetOrigin()[:3]), affines.LPS_TO_RAS),
        header=SimpleItkHeader(channels, image.GetSpacing()[3:], image.GetOrigin()[3:]),
        measurement=Measurement(time_step=image.GetSpacing()[3] if rank > 3 else None),
    )


def export(image: Raster, read: Callable[[Raster], Array], options: WriteOptions) -> Any:
    check_even(image)
    try:
        import SimpleITK
    except ImportError as error:
        raise ResizeError("to_simpleitk needs SimpleITK; run: pip install SimpleITK") from error

    image = fitting.with_c_type(real_values(fitting.with_every_spacing(image)))
    own = image.header if isinstance(image.header, SimpleItkHeader) else None
    if not own:
        image = components.convert(image)
    keys = marks.of_image(image) | components.mark_of(image)
    others = [at for at in fitting.positions(image, "SCQT") if own or image.samples.shape[at] > 1]
    # NIfTI keeps a voxel's components behind a series of one.
    letters = "SCQ" if "T" in image.axes and image.axes.index("T") not in others else "SC"
    channels = [at for at in others if image.axes[at] in letters][:1]
    others = [at for at in others if at not in channels]
    space = fitting.space(image, 3 if others else max(2, fitting.world_rank(image)))
    image = image.arranged([*image.axis_layout(others), *space, *image.axis_layout(channels)])
    rank = len(others) + len(space)
    if rank > 5 or (channels and image.samples.dtype.kind == "c"):
        raise ResizeError(f"a SimpleITK image cannot hold the axes {image.axes} of {image.samples.dtype}")

    result: Any = SimpleITK.GetImageFromArray(read(image), isVector=bool(channels))
    steps, position, directions = np.ones(rank), np.zeros(rank), np.eye(rank)
    steps[:3], steps[3:4] = fitting.spacings_of(image)[:rank], image.measurement.time_step or 1
    if own:
        steps[3:], position[3:] = own.spacing, own.origin
    if image.geometry and image.geometry.placed:
        affine = affines.LPS_TO_RAS @ image.geometry.affine
        steps[:3], position[:3] = affines.column_lengths(affine)[:rank], affine[:3, 3][:rank]
        directions[:3, :3] = affine[:3, :3][:rank, :rank] / steps[:3]
    result.SetSpacing(steps.tolist())
    result.SetOrigin(position.tolist())
    result.SetDirection(directions.ravel().tolist())
    for key, value in keys.items():
        result.SetMetaData(key, value)
    return result
