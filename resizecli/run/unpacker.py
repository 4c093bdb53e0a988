"""Finding the inputs in archives and buckets, by searching each parcel as the folder that it has been copied to."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from resizecli.failures import describe
from resizecli.formats import companions, registry
from resizecli.formats.files import Input, shown_location
from resizecli.formats.registry import archive_stem
from resizecli.messages import ResizeError, listing
from resizecli.run.search import Finder, Found
from resizecli.storage import unpacking
from resizecli.storage.archives import Stream
from resizecli.storage.members import Member, Packed
from resizecli.storage.partial import Scratch
from resizecli.storage.unpacking import Archive, Parcel


class Searched(NamedTuple):
    parcel: Parcel
    found: list[Found]  # in the order of its members


class Unpacker:
    """Copies packed inputs to a scratch folder. `finder` knows the options, and hears of all that is passed over."""

    def __init__(self, finder: Finder, scratch: Scratch, pipes: Mapping[str, Stream] | None = None) -> None:
        self.finder, self.scratch, self.pipes = finder, scratch, pipes or {}
        self.expected = 0  # about how many inputs the latest archive holds, or 0 if that cannot be known yet

    def unpacked(self, item: Found, *, keeps: bool = True, only: Callable[[Input], object] = bool) -> Iterator[Found]:
        """Yield the inputs that a packed one holds. Unless it `keeps` them, each is good only until the next."""
        assert item.packed
        try:
            for parcel, found in (
                self.of_objects([item.packed]) if item.packed.objects else self.of_archive(item.packed)
            ):
                yield from (found := [each for each in found if only(each.input)])
                if not (keeps and found):
                    self.scratch.drop(parcel.folder)
        except (ResizeError, OSError) as error:
            yield item._replace(packed=None, error=describe(error, item.input.location))

    def of_archive(self, packed: Packed, copies_rest: bool = False, is_glance: bool = False) -> Iterator[Searched]:
        """Yield an archive's parcels. With `copies_rest`, its other files are to be copied too."""
        finder, name, catalog = self.finder, shown_location(packed.root), self.finder.catalog(is_archive=True)
        pipe, has_images = self.pipes.get(packed.root), False

        def copies() -> bool:
            return copies_rest and not catalog.is_dicom_export  # An export's other files name the patient.

        def is_wanted(member: Member) -> bool:
            is_private = member.name.lower().endswith(".xmp")  # It may hold a location.
            return not member.is_other or finder.copies(f"{name}/{member.name}") or (copies() and not is_private)

        with Archive(packed.root, self.scratch, pipe, is_glance) as archive:
            for parcel in archive.parcels(catalog, finder.filter_under(name), is_wanted):
                self.expected = 0 if pipe else catalog.images
                searched = self._searched(parcel, packed, is_wanted, copies())
                has_images = has_images or not all(item.is_copy for item in searched.found)
                yield searched
        if not has_images:
            raise ResizeError(finder.vacancy("archive"))

    def of_objects(self, packs: Sequence[Packed]) -> list[Searched]:
        parcels = unpacking.fetched(packs, self.scratch)
        return [self._searched(parcel, packed, bool, False) for parcel, packed in zip(parcels, packs, strict=True)]

    def _searched(self, parcel: Parcel, packed: Packed, is_wanted: unpacking.Wanted, copies_rest: bool) -> Searched:
        root, places, found, others = str(parcel.folder), dict[str, int](), list[Found](), set[str]()
        for at, member in enumerate(parcel.members):
            places.setdefault(path := parcel.path_of(member), at)
            folder, _, name = member.name.rpartition("/")
            others |= {path} if member.is_other else set()
            if not is_wanted(member):
                self.finder.pass_over(self.scratch.shown(path), "it is no picture or volume")
            elif member.fault:
                found.append(Found(Input(path, name), error=member.fault))
            elif member.is_other:
                found.append(_placed(Found(Input(path, name), folder, is_copy=True), root, packed))
        broken = {path for path, at in places.items() if parcel.members[at].fault}
        start = parcel.path_of(parcel.members[0]) if packed.named else root
        if os.path.exists(start) and start not in broken:
            finder = self.finder.for_copy(self.scratch.shown, places.__contains__, others, copies_rest)
            for item in finder.inputs([Input.at(start)]):
                is_only_inherited = item.is_copy and item.input.location not in places
                if not (item.is_vacant or is_only_inherited or item.input.location in broken):
                    found.append(_checked(_placed(item, root, packed), root, broken))

        def position(item: Found) -> int:
            location = item.input.location
            if location in places:
                return places[location]
            return next((at for path, at in places.items() if path.startswith(location + os.sep)), 0)

        return Searched(parcel, sorted(found, key=position))


def _placed(item: Found, root: str, packed: Packed) -> Found:
    """Give an input its place under the folder that was named. An archive that is one image lends it its stem."""
    source, subfolder = item.input, os.path.join(packed.subfolder, item.subfolder).rstrip(os.sep)
    name = archive_stem(source.name) if source.location == root else source.name
    return item._replace(input=source._replace(name=name, folder=subfolder), subfolder=subfolder, named=packed.named)


def _checked(item: Found, root: str, broken: set[str]) -> Found:
    """Fail an input that lacks one of its files, or whose header names a file of this machine."""
    source = item.input
    if item.error or item.is_copy or not (broken or companions.may_have_parts(source.location)):
        return item
    is_folder, stem = os.path.isdir(source.location), registry.split_name(source.location)[0]
    for path in broken:
        is_beside = path.startswith(f"{stem}.") and companions.ENDING.search(path)
        if path.startswith(source.location + os.sep) or is_beside:
            return item._replace(error=f"its file {os.path.basename(path)} could not be read")
    outside = () if is_folder else companions.input_files(source.path)
    if not all(os.path.normpath(file).startswith(root + os.sep) for file in outside):
        return item._replace(error="its header names a file outside the archive or the prefix")
    return item


def only_input(name: str | os.PathLike[str], scratch: Scratch, values: Mapping[str, Any] | None = None) -> Input:
    """Return the one image that a URL or an archive holds, which is copied to a scratch folder unless it is a store."""
    finder = Finder(values or {})
    unpack, items = Unpacker(finder, scratch).unpacked, finder.inputs([Input.at(name)])
    found = [each for item in items for each in (unpack(item) if item.packed else [item])]
    if error := next(filter(None, (item.error for item in found)), None if found else finder.vacancy("prefix")):
        raise ResizeError(scratch.shown(error))
    if len(found) > 1:
        names = listing([item.input.series or item.input.name for item in found])
        raise ResizeError(f"it holds several images, where one is needed: {names}")
    return found[0].input
