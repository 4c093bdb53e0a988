"""`resizecli info`."""

from typing import Annotated, Any

from typer import Argument, Option

from resizecli.cli import console
from resizecli.cli.option_table import with_options
from resizecli.run import options


@with_options({"Reading": (*options.READING, options.EXCLUDE)})
def info(
    files: Annotated[list[str], Argument(metavar="FILE...", help="Files, folders, or - for standard input.")],
    recursive: Annotated[bool, Option("-r", "--recursive", help="Look in subfolders too.")] = False,
    json: Annotated[bool, Option("--json", help="Print a JSON line for each file or series.")] = False,
    **given: Any,
) -> int:
    """Show size, type, axes, spacing and orientation, and anything odd in the header."""
    from resizecli.cli.files import Pipes, header_of, inputs_named
    from resizecli.run.records import image_record

    values = options.parsed(given, options.OPTIONS | {"exclude": options.EXCLUDE}) | {"recursive": recursive}
    status = 0
    with Pipes() as pipes:
        for found in inputs_named(files, pipes, values, keeps=False):
            location, series = pipes.shown(found.input.location), found.input.series or None
            name, image = found.input.shown(location), header_of(found, values)
            which = {"input": name if found.input.part else location, "series": series}
            if isinstance(image, str):
                status = 1
                console.tell_error(f"{name}: {image}")
                if json:
                    console.output_json(which | {"error": image})
            elif json:
                console.output_json(which | {"error": None} | image_record(image))
            else:
                record = image_record(image)
                facts = _facts(record)
                if series and not found.input.one_of_several:
                    facts.append(f"series {series}")
                console.output(f"{name}: {', '.join(facts)}")
                for note in record["notes"]:
                    console.output(f"  note: {note}")
    return status


def _facts(record: dict[str, Any]) -> list[str]:
    facts = [record["format"], "x".join(map(str, record["size"])), record["dtype"]]
    facts.append(f"axes {record['axes']} {tuple(record['shape'])}")
    if record["colour"]:
        facts.append(record["colour"])
    facts += [flag for flag in ("alpha", "labels") if record[flag]]
    if record["spacing"]:
        widest = max(filter(None, record["spacing"]), default=1)
        factor, unit = (1e6, "nm") if widest < 1e-5 else (1000, "um") if widest < 0.05 else (1, "mm")
        lengths = (f"{value * factor:.6g}" if value else "?" for value in record["spacing"])
        facts.append(f"spacing {'x'.join(lengths)} {unit}")
    for name, text in (("dpi", "{} dpi"), ("map_pixel", "pixels of {} map units")):
        if record[name]:
            facts.append(text.format("x".join(dict.fromkeys(f"{value:.5g}" for value in record[name]))))
    if record["nodata"] is not None:
        facts.append(f"nodata {float(record['nodata']):.10g}")
    if record["orientation"]:
        facts.append(f"orientation {record['orientation']}")
    if (record["slope"], record["intercept"]) != (1, 0):
        facts.append(f"slope {record['slope']:g}, intercept {record['intercept']:g}")
    if record["time_step"]:
        facts.append(f"time step {record['time_step']:g} s")
    facts += record["metadata"]
    return [*facts, "holds a location"] if record["location"] else facts
