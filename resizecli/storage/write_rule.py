"""The one rule that decides whether a path may be written, and telling whether an input is still what it was."""

import os
import stat
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple, Self, TypeVar

from resizecli import paths
from resizecli.formats import companions, registry
from resizecli.formats.files import Input, module_of
from resizecli.frozen import cached_property
from resizecli.messages import ResizeError, option
from resizecli.metadata.privacy import Policy
from resizecli.model.raster import Companion
from resizecli.paths import AnyPath
from resizecli.storage.partial import partial_path

File = TypeVar("File", Path, os.DirEntry[str])

# A store may have millions of files. Its reader also checks the time of each one that it opens.
_MOST_WATCHED = 2000


class OutputExistsError(ResizeError):
    def __init__(self, path: AnyPath) -> None:
        super().__init__(f"{path} exists; add ", option("overwrite", True))
        self.path = path

    def __reduce__(self) -> tuple[type[Self], tuple[AnyPath]]:
        return type(self), (self.path,)


class CompanionChanges(NamedTuple):
    """What writing an output does to the files beside it."""

    new: dict[Path, Companion]
    old: list[Path]  # those that are replaced, or removed since they would not be true of it


_NO_CHANGES = CompanionChanges({}, [])


class WriteRule:
    """No file of an output replaces a file without `overwrite`, and none ever replaces a file of an input.

    The exception is work in place: with `overwrite`, an output may take the place of its `source` as a whole.
    Nothing is deleted beside the image that is replaced, such as a store's tables or another header's data.
    An output's companions are files of it, and so are any old ones that readers would take for its own.
    One rule serves any number of outputs.

    The repr of `settings` has all else that decides the samples; without them, no store is resumed.
    `suffixes` are those of all the outputs that the run makes of the source.
    `images` are the paths of those in the output, if it is a store of several.
    An output that `is_for_scratch` is made in a folder of the run's own, on its way into an archive.
    """

    def __init__(
        self,
        overwrite: bool,
        source: Input | None = None,
        other_inputs: Collection[Path] = (),
        settings: object = None,
        suffixes: Collection[str] = (),
        images: Sequence[str] = (),
        is_for_scratch: bool = False,
    ) -> None:
        self.overwrite, self.input, self.other_inputs = overwrite, source, other_inputs
        self.settings, self.suffixes, self.images = settings, suffixes, images
        self._snapshot: Snapshot | None = None
        self.is_for_scratch = is_for_scratch

    @cached_property
    def source(self) -> Path | None:
        return None if self.input is None or self.input.is_url else self.input.path

    def check(self, path: AnyPath) -> None:
        """Raise a ResizeError unless every file of the output at `path` may be written."""
        if not (companions.may_have_parts(str(path)) or os.path.lexists(path)):
            return
        existing = list(filter(os.path.lexists, companions.output_files(output := Path(path))))
        for file in existing:
            self._check_spares_inputs(file, output)
        for file in sorted(existing, key=lambda file: file != output):
            if not self.overwrite and not is_orphan(file, output):
                raise OutputExistsError(file)
        for file in existing:
            self._check_spares_others(file, output)

    def check_companions(self, path: AnyPath, wanted: Sequence[Companion]) -> CompanionChanges:
        """Return what giving an output these companions takes, or raise a ResizeError if that is not allowed."""
        # An image that comes from memory has no companions to give, and its caller looks after any that are there.
        there = companions.found_beside(path) if self.input else []
        if not (wanted or there):
            return _NO_CHANGES
        output, new, kept = Path(path), dict[Path, Companion](), list[Path]()
        for companion in wanted:
            if self._is_there(file := output.with_name(companion.name), companion, output):
                kept.append(file)
            else:
                new[file] = companion
        old = list(filter(os.path.lexists, new))
        for file in old:
            self._check_spares_inputs(file, output)
            if other := next((each for each in self._sharers(file, output) if not self._is_remade(each, output)), None):
                raise ResizeError(f"{file} belongs to {other}, and would not be true of both; choose another output")
            if new[file].kind == "bids" and self.overwrite and not companions.is_bids_sidecar(file, output.name):
                raise ResizeError(f"{file} is no BIDS sidecar, and would be lost; move it, or choose another output")
        for _, file in there:
            if not any(paths.replaces(file, each) for each in (*kept, *old)) and not self._sharers(file, output):
                self._check_spares_inputs(file, output)
                old.append(file)
        for file in old:
            if not self.overwrite and not is_orphan(file, output):
                raise OutputExistsError(file)
            is_through_link = self.source and self.source.is_symlink() and self.is_in_place(output)
            if is_through_link and not self._belongs_to_source(file):
                cause = f"{file} was not read through the link {self.source}"
                raise ResizeError(f"{cause}, and would be lost; name {output}")
        return CompanionChanges(new, old)

    def _is_there(self, file: Path, companion: Companion, output: Path) -> bool:
        """Tell whether `file` already serves as this companion. Images that differ only in format share theirs."""
        if not os.path.isfile(file):
            return False
        may_stay = companion.is_unchanged and (companion.data is None or not self.is_in_place(output))
        if may_stay and self._belongs_to_source(file):
            return True
        return file.stat().st_size == len(companion.data or b"") and file.read_bytes() == companion.data

    def _belongs_to_source(self, file: Path) -> bool:
        own = companions.found_beside(self.source) if self.source else ()
        return any(paths.replaces(file, each) for _, each in own)

    def _sharers(self, file: Path, output: Path) -> list[Path]:
        """Return the other images that have `file` for a companion."""
        header = companions.output_files(output)[0]
        return [image for image in companions.images_of(file) if not paths.replaces(header, image)]

    def _is_remade(self, image: Path, output: Path) -> bool:
        """Tell whether the run replaces `image` too, and gives it the same companions as `output`."""
        is_alike = companions.has_directions(image.name) == companions.has_directions(output.name)
        return self.overwrite and is_alike and registry.split_name(image.name)[1] in self.suffixes

    def watch_source(self) -> "Snapshot":
        """Return the source as it was when this was first called. An output is refused if it changes after that."""
        self._snapshot = self._snapshot or Snapshot(self.input)
        return self._snapshot

    def is_in_place(self, output: Path) -> bool:
        """Tell whether `output` would take the place of the source."""
        if not self.overwrite or self.source is None:
            return False
        return paths.replaces(companions.output_files(output)[0], companions.header_of(self.source) or self.source)

    def _check_spares_inputs(self, file: Path, output: Path) -> None:
        try:
            status = file.stat()
        except OSError:  # a broken link
            return
        if stat.S_ISDIR(status.st_mode):
            self._check_folder(file)
        for store in self._input_stores:
            if store in file.resolve().parents:
                cause = f"{file} is a part of the input {store}"
                raise ResizeError(f"{cause}, and is never replaced; choose another output")
        for read, owner in self._input_files.get(stamp(status), ()):
            if paths.same_file(file, read) and not self._goes_with_source(file, output, read, owner):
                role = "the input" if read == owner else "a file of the input"
                raise ResizeError(f"{file} is {role} {owner}, and is never replaced; choose another output")

    def _check_spares_others(self, file: Path, output: Path) -> None:
        if format := registry.is_store_name(file.name) and registry.store_format(file):
            module_of(format).check_replaceable(file, self.is_in_place(output), self.images)
        elif other := companions.other_owner(file, output):
            role = "another image" if other == file else f"the data of {other}"
            raise ResizeError(f"{file} is {role}, and would be lost; move it, or choose another output")

    def _check_folder(self, folder: Path) -> None:
        """Refuse to replace a folder, unless it is a store that holds no input but the source itself."""
        if not registry.is_store_name(folder.name):
            raise ResizeError(f"{folder} is a folder; move it, or choose another output")
        if not registry.store_format(folder):
            raise ResizeError(f"{folder} is a folder that is no Zarr store; move it, or choose another output")
        real = folder.resolve()
        for path in filter(None, (self.source, *self.other_inputs)):
            if path != self.source and paths.same_file(folder, path):
                raise ResizeError(f"{folder} is the input {path}, and is never replaced; choose another output")
            if any(paths.same_file(real, parent) for name in paths.real_names(path) for parent in Path(name).parents):
                raise ResizeError(f"{folder} holds the input {path}, and is never replaced; choose another output")
            linked = () if paths.same_file(folder, path) else companions.linked_stores(path)
            if any(paths.same_file(real, store) for store in linked):
                cause = f"the input {path} links into {folder}"
                raise ResizeError(f"{cause}, which is never replaced; choose another output")

    @cached_property
    def _input_stores(self) -> list[Path]:
        inputs = filter(None, (self.source, *self.other_inputs))
        return [path.resolve() for path in inputs if os.path.isdir(path) and registry.store_format(path)]

    def _goes_with_source(self, file: Path, output: Path, read: Path, owner: Path) -> bool:
        """Tell whether `file`, which is the file `read` of the input `owner`, is replaced as part of the source."""
        if self.source is None:
            return False
        old_header, new_header = companions.header_of(self.source) or self.source, companions.output_files(output)[0]
        if not paths.same_file(new_header, old_header):
            return False
        if file == new_header and owner == self.source:
            return True
        if not paths.replaces(file, read):  # only another link to it is replaced
            return True
        return all(paths.replaces(new_header, header) for header in (old_header, companions.header_of(owner) or owner))

    @cached_property
    def _input_files(self) -> dict[str, list[tuple[Path, Path]]]:
        """Each input's files, with that input. They are kept by stamp, so that few need a closer look."""
        found: dict[str, list[tuple[Path, Path]]] = {}
        for owner in filter(None, (self.source, *self.other_inputs)):
            files = (*companions.input_files(owner), *(file for _, file in companions.found_beside(owner)))
            for file, its_stamp in _stamped(files):
                found.setdefault(its_stamp, []).append((file, owner))
        return found


def journal_path(header: Path) -> Path:
    """Return the file that lists the stamps of a header's other files, old and new, while they are being renamed."""
    return partial_path(header, ".journal")


def is_orphan(file: Path, output: Path) -> bool:
    """Tell whether `file` is the data or a companion of `output` that a killed run left without its header."""
    header = companions.output_files(output)[0]
    if file == header or os.path.lexists(header):
        return False
    try:
        return stamp(file.lstat()).encode() in journal_path(header).read_bytes().split()
    except OSError:
        return False


def missing_companion(output: Path, source: Input, policy: Policy) -> str | None:
    """Return the name of a companion that an output would have been given, and lacks."""
    kinds = ["bvec", "bval", "bids"] + ([] if policy.level == "nothing" or policy.strips_location else ["world"])
    for kind, file in () if source.is_url else companions.found_beside(source.path):
        if kind in kinds:
            name = companions.name_beside(output.name, kind, file.name, source.name)
            if not os.path.lexists(output.with_name(name)) and kind not in dict(companions.found_beside(output)):
                return name
    return None


def is_finished(output: Path) -> bool:
    """Tell whether some run has given `output` its name."""
    if os.path.isdir(output):
        return registry.is_store_name(output.name) and registry.store_format(output) is not None
    return os.path.lexists(output) and not is_orphan(output, output)


def stamp(status: os.stat_result) -> str:
    """Return a file's size and time, which are the same under each of its names and survive renaming."""
    return f"{status.st_size}@{status.st_mtime_ns}"


def file_stamps(path: Path) -> Iterator[str]:
    """Yield the name, size and time of each file of an input."""
    if not os.path.isdir(path):
        yield from (f"{file.name} {found}" for file, found in _stamped(companions.input_files(path)))
    elif registry.store_format(path):
        files = (entry for entry in paths.walk(path) if not (paths.is_folder(entry) or paths.is_litter(entry.name)))
        yield from (f"{entry.path} {found}" for entry, found in _stamped(files))
    else:
        with suppress(OSError), os.scandir(path) as entries:
            yield from (f"{entry.name} {found}" for entry, found in _stamped(entries) if _is_slice(entry.path, found))


def change_times(path: Path) -> Iterator[int]:
    """Yield the times of an image's files and companions, in nanoseconds. Of a large store, only some are seen."""
    beside = (found for _, found in _stamped(file for _, file in companions.found_beside(path)))
    own = islice(file_stamps(path), _MOST_WATCHED if registry.store_format(path) else None)
    return (int(each.rpartition("@")[2]) for each in chain(own, beside))


def _stamped(files: Iterable[File]) -> Iterator[tuple[File, str]]:
    for file in files:
        with suppress(OSError, ValueError):  # whatever is wrong with it is for its reader to say
            yield file, stamp(file.stat())


@lru_cache(maxsize=1 << 15)  # each series of a folder asks about all its files
def _is_slice(name: str, stamp: str) -> bool:
    return companions.is_slice(Path(name))


class Snapshot:
    """The stamps that the files of an input have at one moment. A URL has none."""

    def __init__(self, source: Input | None = None) -> None:
        watched = (source.location, *map(str, source.slices)) if source and not source.is_url else ()
        if source and source.part and os.path.isdir(source.location):
            watched = (os.path.join(source.location, source.part),)
        if source and source.one_of_several:
            from resizecli.formats.series import own_files

            watched = tuple(map(str, own_files(source)))
        self._stamps = list(zip(watched, map(_watched_stamps, watched), strict=True))

    def check_unchanged(self) -> None:
        for path, stamps in self._stamps:
            if _watched_stamps(path) != stamps:
                raise ResizeError(f"{path} has changed since it was opened; open it again")


def _watched_stamps(path: str) -> object:
    try:
        status = os.stat(path)
    except OSError:  # Whatever is wrong with it is for its reader to say.
        return None
    if not (companions.may_have_parts(path) or stat.S_ISDIR(status.st_mode)):
        return status.st_size, status.st_mtime_ns
    return set(islice(file_stamps(Path(path)), _MOST_WATCHED if registry.store_format(path) else None))
