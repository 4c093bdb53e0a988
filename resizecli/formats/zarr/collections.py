"""Stores that hold several images: plates, their wells, and the collections of bioformats2raw."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from itertools import count, takewhile
from pathlib import Path, PurePosixPath

from resizecli import buckets
from resizecli.failures import MOST_METADATA_BYTES, counted
from resizecli.formats.interface import WriteOptions
from resizecli.formats.zarr import ngff, nodes, reader
from resizecli.formats.zarr.location import Json, Location
from resizecli.formats.zarr.ngff import ZarrHeader
from resizecli.formats.zarr.nodes import Node, parsing, read_node
from resizecli.frozen import replace
from resizecli.messages import Note, ResizeError, listing
from resizecli.metadata.privacy import Policy
from resizecli.model.raster import Raster
from resizecli.model.space import solve

OME = "OME"  # the group in which bioformats2raw lists the images, and keeps their OME-XML
_XML = "METADATA.ome.xml"
_LAYOUT = "bioformats2raw.layout"
_MOST_IMAGES = 1_000_000

# The fields that a plate and a well need, and those of their acquisitions, which are facts as a photo's date is.
_NEEDED = {"plate": ("rows", "columns", "wells", "field_count"), "well": ("images",)}
_OF_ACQUISITIONS = ("name", "description", "starttime", "endtime")


@parsing()
def images_in(store: Path | str) -> tuple[str, ...]:
    """Return the paths of a store's images, unless it is one image or holds only one beside its OME-XML."""
    root = read_node(Location(store))
    if root is None or root.array or "multiscales" in (attributes := ngff.ome_attributes(root)):
        return ()
    if attributes.keys() & _NEEDED:
        fields = (
            (well, image["path"]) for well in _wells(root) for image in ngff.ome_attributes(well)["well"]["images"]
        )
        paths = (well.location.child(path).key.rstrip("/") for well, path in fields)
        return tuple(dict.fromkeys(counted(paths, "images", _MOST_IMAGES)))
    series = _series(root) if _LAYOUT in attributes else ()
    return series if len(series) > 1 else ()


def _wells(root: Node) -> list[Node]:
    plate = ngff.ome_attributes(root).get("plate")
    return buckets.each(root.required_child, (well["path"] for well in plate["wells"])) if plate else [root]


def _series(root: Node) -> tuple[str, ...]:
    """Return the paths of the images that the OME-XML describes, in its order."""
    listed = (group := root.child(OME)) and ngff.ome_attributes(group).get("series")
    paths = counted(listed or takewhile(root.child, map(str, count())), "images", _MOST_IMAGES)
    return tuple(dict.fromkeys(root.location.child(path).key.rstrip("/") for path in paths))


@parsing()
def finish_collection(store: Path | str, contents: Path | str, options: WriteOptions) -> list[Note]:
    """Write the groups that hold a new store's images together, and its root last."""
    old, new, images, policy = read_node(Location(store)), Location(contents), images_in(store), options.policy
    first = read_node(new.child(images[0])) if images else None
    if old is None or first is None:
        raise ResizeError("the store has changed since it was opened; run again")
    holders = {"", *(f"{parent}/" for image in images for parent in PurePosixPath(image).parents[:-1])}
    groups: dict[str, Json] = {key: {} for key in holders}
    lost: list[str] = []
    used = [*images, *holders, OME]
    for node in {each.location.key: each for each in (old, *_wells(old))}.values():
        key, attributes = node.location.key, ngff.ome_attributes(node)
        groups[key] = {kind: _kept(attributes[kind], kind, policy) for kind in _NEEDED if kind in attributes}
        lost += reader.other_attributes(node, [*_NEEDED, _LAYOUT])
        lost += reader.other_groups(node, (path.removeprefix(key) for path in used if path.startswith(key)), key)
    if _LAYOUT in ngff.ome_attributes(old):
        series = [path for path in _series(old) if path in images] or images
        groups[""] = groups[""] | {_LAYOUT: 3}
        groups[f"{OME}/"] = {"series": list(series)}
        lost += _write_xml(old, Node(new, first.version, {}, None), series, policy)

    def write(key: str) -> None:
        attributes = ngff.as_attributes(first.version, groups[key]) if groups[key] else {}
        for name, value in nodes.group_files(first.version, attributes).items():
            new._replace(key=key).write_json(name, value)

    buckets.each(write, groups.keys() - {""})
    write("")
    return [Note("metadata-dropped", f"not kept in the store: {listing(list(dict.fromkeys(lost)))}")] if lost else []


def _kept(fields: Json, kind: str, policy: Policy) -> Json:
    """Return what an output keeps of a plate's or a well's metadata."""
    if policy.level == "everything":
        return {name: value for name, value in fields.items() if name != "version"}
    facts = _OF_ACQUISITIONS if policy.level == "listed" else ()
    kept = _only(fields, (*_NEEDED[kind], *facts[:1]))
    if "acquisitions" in fields:
        kept["acquisitions"] = [_only(each, ("id", "maximumfieldcount", *facts)) for each in fields["acquisitions"]]
    return kept


def _only(fields: Json, names: Iterable[str]) -> Json:
    return {name: fields[name] for name in names if name in fields}


def _write_xml(old: Node, new: Node, series: Sequence[str], policy: Policy) -> Iterator[str]:
    """Make the OME-XML true of the new images, and yield the names of whatever is not kept."""
    from resizecli.formats.tiff import ome

    def resized(path: str) -> Raster:
        before, after = (reader.read_group(each.required_child(path)) for each in (old, new))
        assert isinstance(before.header, ZarrHeader)
        assert isinstance(after.header, ZarrHeader)
        return replace(after, to_input=solve(ngff.affine_of(before.header.axes), ngff.affine_of(after.header.axes)))

    with closing(old.location.files()) as files:
        xml = files.read(f"{OME}/{_XML}", MOST_METADATA_BYTES)
    if xml is not None:
        images = buckets.each(resized, series)
        data, lost = ome.for_store(xml, images, policy)
        if data:
            new.location.child(OME).write(_XML, data)
        yield from lost
