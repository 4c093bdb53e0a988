"""The options of `resizecli resize`."""

from collections.abc import Callable
from importlib import import_module
from types import SimpleNamespace
from typing import Annotated

from typer import Argument, Option

Text = str | None


def _completing(names: str) -> Callable[[], list[str]]:
    return lambda: list(getattr(import_module("resizecli.resample.method"), names))


def resize(
    output: Annotated[str, Option("-o", "--output", metavar="OUT", help="A file, a folder, or - for standard output.")],
    inputs: Annotated[
        list[str] | None, Argument(metavar="INPUT...", help="Files, folders, or - for standard input.")
    ] = None,
    scale: Annotated[Text, Option(metavar="S", help="Target: 0.5, 1/3, 50% or 0.5x0.5x1.")] = None,
    size: Annotated[
        Text, Option(metavar="WxH", help="Target: exactly 640x480 or 128x128x64; 640x keeps the aspect.")
    ] = None,
    fit: Annotated[Text, Option(metavar="WxH", help="Target: the largest size inside this box.")] = None,
    cover: Annotated[Text, Option(metavar="WxH", help="Target: fill this box, and crop the centre.")] = None,
    spacing: Annotated[Text, Option(metavar="MM", help="Target: a sample spacing of 1, 0.8x0.8x3 or 0.5um.")] = None,
    like: Annotated[Text, Option(metavar="REF", help="Target: this file's shape and place in the world.")] = None,
    enlarge: Annotated[bool, Option("--enlarge", help="Let --fit enlarge.")] = False,
    output_size: Annotated[Text, Option(metavar="WxH", help="Keep the --scale, and crop or fill to this size.")] = None,
    modcrop: Annotated[int | None, Option(metavar="N", min=1, help="First crop to a multiple of N.")] = None,
    match: Annotated[
        str,
        Option(
            metavar="NAME",
            help="Take every default from matlab, matlab-double, pillow, torch, opencv or onnx.",
            autocompletion=_completing("MATCHES"),
        ),
    ] = "matlab",
    kernel: Annotated[
        Text,
        Option(
            metavar="NAME",
            help="cubic (default), linear (default for labels), nearest, box, lanczos2, lanczos3, gaussian, "
            "hamming, nearest-exact, lanczos4 or area.",
            autocompletion=_completing("KERNELS"),
        ),
    ] = None,
    sigma: Annotated[float | None, Option(metavar="X", help="The width of the gaussian kernel (default 2).")] = None,
    kernel_file: Annotated[Text, Option(metavar="FILE", help="A 2D or 3D blur kernel in .npy or .mat.")] = None,
    antialias: Annotated[
        bool | None, Option(help="Widen the kernel when shrinking (default: as --match does).")
    ] = None,
    padding: Annotated[
        Text,
        Option(
            metavar="RULE",
            help="reflect (MATLAB's), mirror, replicate, wrap, zero or exclude.",
            autocompletion=_completing("PADDINGS"),
        ),
    ] = None,
    align_corners: Annotated[bool, Option("--align-corners", help="The first and last samples stay put.")] = False,
    fill: Annotated[Text, Option(metavar="VALUE", help="The value outside the input (default 0), or edge.")] = None,
    labels: Annotated[bool | None, Option(help="The data is a label map (default: as the header says).")] = None,
    dtype: Annotated[Text, Option(metavar="TYPE", help="The output's type, such as uint16 or float32.")] = None,
    clamp: Annotated[bool, Option("--clamp", help="Keep results inside the input's own range.")] = False,
    linear_light: Annotated[bool, Option("--linear-light", help="Filter sRGB pictures in linear light.")] = False,
    draft: Annotated[
        bool, Option("--draft", help="Allow approximate shortcuts, such as shrinking a JPEG while decoding.")
    ] = False,
    format: Annotated[Text, Option(metavar="SUFFIX", help="The output format, such as png or nii.gz.")] = None,
    quality: Annotated[
        int | None, Option(metavar="N", min=1, max=100, help="For JPEG, WebP, AVIF and JPEG 2000.")
    ] = None,
    compression: Annotated[
        int | None, Option(metavar="N", min=0, max=9, help="Lossless effort: 0 is none, 9 is smallest.")
    ] = None,
    strip: Annotated[bool, Option("--strip", help="Drop metadata, converting colours to sRGB first.")] = False,
    no_auto_orient: Annotated[bool, Option("--no-auto-orient", help="Do not turn pictures upright first.")] = False,
    name: Annotated[Text, Option(metavar="TEMPLATE", help="Output names in a folder (default {stem}{ext}).")] = None,
    recursive: Annotated[bool, Option("-r", "--recursive", help="Look in subfolders, and mirror the tree.")] = False,
    files_from: Annotated[Text, Option(metavar="FILE", help="Take inputs from a list; - is standard input.")] = None,
    null: Annotated[bool, Option("-0", "--null", help="The list is NUL-separated.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace existing outputs.")] = False,
    skip_existing: Annotated[bool, Option("--skip-existing", help="Leave existing outputs, to resume a run.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Say what would be written, from headers alone.")] = False,
    jobs: Annotated[
        int | None,
        Option("-j", "--jobs", metavar="N", min=1, max=4096, help="Threads in all (default: the usable cores)."),
    ] = None,
    max_memory: Annotated[
        Text, Option(metavar="SIZE", help="Such as 500MB (default: 3/4 of what this process may use).")
    ] = None,
    scheduler: Annotated[Text, Option(metavar="ADDRESS", help="Run on this Dask scheduler's workers.")] = None,
    json: Annotated[bool, Option("--json", help="Print a JSON line for each input.")] = False,
    quiet: Annotated[bool, Option("-q", "--quiet", help="Print only errors.")] = False,
    verbose: Annotated[bool, Option("-v", "--verbose", help="Show each file's plan.")] = False,
) -> int:
    """Resize pictures, volumes and folders of them.

    Give exactly one target. Sizes are width first for pictures, and x, y, z for volumes; one value serves all axes.

    \b
    Examples:
      resizecli resize photo.jpg -o small.jpg --fit 1600
      resizecli resize HR -o LR --scale 1/4 --modcrop 4 --name 'X4/{stem}x4{ext}'
      resizecli resize ct.nii.gz -o ct_1mm.nii.gz --spacing 1
      resizecli resize mask.nii.gz -o mask_1mm.nii.gz --like ct_1mm.nii.gz --labels
      resizecli resize photos -r -o 224 --size 224 --match torch --kernel linear
    """
    options = SimpleNamespace(**locals())
    from resizecli.cli.resize_run import run_resize

    return run_resize(options)
