"""Finding the pictures and volumes among the files and folders that a user named."""

import errno
import os
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from copy import copy
from functools import lru_cache
from itertools import accumulate, chain, repeat, tee
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from resizecli import paths
from resizecli.failures import describe
from resizecli.formats import companions, files, registry, table
from resizecli.formats.files import Input
from resizecli.formats.interface import ReadOptions
from resizecli.formats.registry import archive_stem, is_archive_name
from resizecli.formats.table import Format
from resizecli.messages import ResizeError, UsageError, listing
from resizecli.paths import is_litter, is_special, prefix_of, real_name, refuse_special

if TYPE_CHECKING:
    from resizecli.storage.catalog import Catalog
    from resizecli.storage.members import Packed

_MOST_ROUTES = 100  # through one link; folders that link to one another have more than could ever be walked
# Synology and macOS keep thumbnails and resource forks in the first two, and Windows hides the others.
_SYSTEM_FOLDERS = ("@eadir", "__macosx", "$recycle.bin", "system volume information")
_GDAL_SUFFIXES = (".msk", ".ovr")  # TIFFs that hold another image's validity mask and overviews
_OPTIONS = ("recursive", "exclude", "copy", "masks", "series", "stack", "files_from", "name", "overwrite", "verbose")
_PATTERNS = {"exclude": "nothing", "copy": "no file that is not an image", "masks": "no input"}
_MOST_SERIES_NAMED = 1000
_AMONG_PICTURES = "an archive that lies among images is not opened; name it on its own"
_IS_FOLDER = "it is a folder, which -r would look in"
_NO_IMAGE = "it is no picture or volume"
_NO_SERIES = "--series chooses among the series of a DICOM folder or file, and this is neither"


class Found(NamedTuple):
    """An input, with how it was come upon."""

    input: Input
    subfolder: str = ""  # where it lies under the folder that was named
    named: bool = False
    error: str | None = None
    holds_series: bool = False  # it is a folder of DICOM files
    nested: bool = False  # such a folder lies below the one that was named
    is_plain: bool = False  # its folder lists it as a file that is no link, and its format has no other parts
    is_copy: bool = False  # it is no image, and --copy matches it
    partners: tuple[str, ...] = ()  # the images beside a copy that it is named after, as a.png is for a.txt
    unread: bool = False  # the error is that it was found in a folder, and is of a kind that is not read
    packed: "Packed | None" = None  # it is an archive or some objects, which hold the real inputs
    is_vacant: bool = False  # the error is that nothing was found

    @classmethod
    def at(cls, path: Path, subfolder: str = "", **facts: Any) -> "Found":
        return cls(Input.at(path), subfolder, **facts)

    @classmethod
    def archive(cls, source: Input, subfolder: str = "", named: bool = False) -> "Found":
        from resizecli.storage.members import Packed

        return cls(source, subfolder, named, packed=Packed(source.address or source.location, subfolder=subfolder))


class Tally:
    """What a search has seen beside its inputs."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self.passed_over = self.names = 0
        # These are told even without -v, the first of each kind. One on a pattern goes when the pattern matches.
        self.notes: dict[object, str] = {
            (option, pattern): f"--{option} {pattern} matches {what}"
            for option, what in _PATTERNS.items()
            for pattern in values.get(option, ())
        }
        self.unmatched: list[int | str] = list(values.get("series", ()))
        self.series: dict[str, None] = {}  # the names of some that were found


class Finder:
    """Finds inputs as the parsed options say, and counts all else. Nothing is sought in the output, which is `avoided`.

    `tell` gets a line for each file or folder that is passed over. `pipes` are the names of those that hold a tar file.
    """

    def __init__(
        self,
        values: Mapping[str, Any],
        avoided: paths.AnyPath = "",
        tell: Callable[[str], object] | None = None,
        pipes: Container[str] = (),
    ) -> None:
        self.values, self.tally = {name: values[name] for name in _OPTIONS if name in values}, Tally(values)
        self._recursive, self._exclude = values.get("recursive", False), values.get("exclude", ())
        self._copy, self._tell, self._pipes, self._output = values.get("copy", ()), tell, pipes, str(avoided)
        self._avoided = os.stat(avoided) if os.path.exists(avoided) else None
        self._followed = Counter[str]()  # how often each link has led to a folder
        self._images_by_stem = lru_cache(maxsize=1)(_images_by_stem)
        self._archives: list[Found] | None = []  # those in the folder that is being searched
        self._shown: Callable[[str], str] = str
        self._is_member: Callable[[str], bool] = bool
        self._known: Container[str] = ()
        self._copies_rest = False

    def for_copy(
        self, shown: Callable[[str], str], is_member: Callable[[str], bool], known: Container[str], copies_rest: bool
    ) -> "Finder":
        """Return a finder for the copy of a parcel, which adds to the same tally and skips the files that are `known`.

        It opens no archive in an archive.
        """
        finder = copy(self)
        finder._recursive, finder._exclude, finder._archives = True, (), None
        finder._shown, finder._is_member, finder._known, finder._copies_rest = shown, is_member, known, copies_rest
        return finder

    def find(self, sources: Iterable[Input], *, in_order: bool = False) -> Iterator[Found]:
        """Yield the inputs that these files, folders and URLs stand for. Those of a folder are sorted if `in_order`."""
        excluded, took_any = None, False
        for source, subfolder in _with_own_names(sources) if self._recursive else zip(sources, repeat("")):
            # The folders in a file's path count too, so that a list from `find` is treated as its tree would be.
            is_file = self._exclude and not (source.is_url or os.path.isdir(source.location))
            if self._exclude and self._is_excluded(source.as_matched, *(source.path.parents if is_file else ())):
                excluded = source
            else:
                took_any = True
                found = self._at_url(source, subfolder) if source.is_url else self._named(source.path, subfolder)
                yield from sorted(found, key=lambda item: Path(item.input.location)) if in_order else found
        if excluded and not took_any:
            yield Found(excluded, error="--exclude leaves out every input that was named")

    def inputs(self, sources: Iterable[Input], *, in_order: bool = False) -> Iterator[Found]:
        """Yield what `find` does, with an input for each DICOM series or stack."""
        values, found = self.values, self.find(sources, in_order=in_order)
        for count, item in enumerate(found := self._heeding_masks(found) if "masks" in values else found):
            if values.get("stack") or "series" in values or item.holds_series:
                rest = _joined(map(_suggesting_exclude, chain([item], found)), self)
                rest = _by_series(rest, self, values.get("series", ()), took_any=count > 0)
                yield from _stacked(rest, self._recursive, "files_from" in values) if values.get("stack") else rest
            else:
                yield _suggesting_exclude(item) if item.unread else item

    def pass_over(self, what: object, why: str) -> None:
        if self._is_member(str(what)) or not os.path.isfile(str(what)):
            self.tally.passed_over += 1
            if self._tell:
                self._tell(f"passed over {self._shown(str(what))}: {why}")

    def note(self, kind: object, text: str) -> None:
        self.tally.notes.setdefault(kind, self._shown(text))

    def hear(self, tally: Tally, lines: Iterable[str]) -> None:
        """Take in the tally of a worker's search, and the lines that it has told."""
        own, patterns = self.tally, Tally(self.values).notes.keys()
        own.passed_over, own.names = own.passed_over + tally.passed_over, own.names + tally.names
        own.unmatched = [term for term in own.unmatched if term in tally.unmatched]
        own.series |= tally.series if len(own.series) < _MOST_SERIES_NAMED else {}
        matched = patterns - (own.notes.keys() & tally.notes.keys())
        own.notes = {kind: note for kind, note in (tally.notes | own.notes).items() if kind not in matched}
        if self._tell:
            for line in lines:
                self._tell(line)

    def advice(self) -> list[str]:
        """Return the notes on the whole search."""
        return [*self.tally.notes.values(), *([self.vacancy("")] if self.tally.unmatched else [])]

    def vacancy(self, place: str) -> str:
        """Say why a folder, an archive or a prefix gives no input."""
        if unmatched := self.tally.unmatched:
            there = (
                f"there are {listing(list(self.tally.series))}" if self.tally.series else "no DICOM series was found"
            )
            return f"no series matches --series {' or '.join(map(str, unmatched))}; {there}"
        others = " that --exclude leaves in" if self._exclude else ""
        hint = "" if self._recursive or place == "archive" else "; -r looks in subfolders too"
        return f"the {place} holds no pictures or volumes{others}{hint}"

    def check_masks(self) -> None:
        """Refuse patterns for masks if none matches, since every mask would then be blended."""
        patterns = self.values.get("masks", ())
        if patterns and self.tally.names > 1 and all(("masks", each) in self.tally.notes for each in patterns):
            raise UsageError(f"--masks {patterns[0]} matches no input; give the end of a path, such as '*_seg.nii.gz'")

    def _heeding_masks(self, found: Iterable[Found]) -> Iterator[Found]:
        for item in found:
            if not item.packed or item.packed.named:
                self._heed_masks(item.input.as_matched)
            yield item

    def _heed_masks(self, *names: paths.AnyPath) -> None:
        self.tally.names += self._archives is not None
        self._matching("masks", self.values["masks"], names)

    def catalog(self, is_archive: bool) -> "Catalog":
        from resizecli.storage.catalog import Catalog

        return Catalog(is_archive, self.values.get("stack", False), binds_captions="name" in self.values)

    def filter_under(self, root: str) -> Callable[[str], bool]:
        """Return what tells whether a member of an archive or a prefix is to be looked at, by its path there."""

        def takes(path: str) -> bool:
            *folders, name = path.split("/")
            location = f"{root}/{path}"
            above = [f"{root}/{folder}" for folder in accumulate(folders, "{}/{}".format)]
            if name.startswith(".resizecli-") or (self._exclude and self._is_excluded(location, *above)):
                return False
            if is_litter(name) or any(map(_is_hidden, folders)):
                self.pass_over(location, _NO_IMAGE if is_litter(name) else "it lies in a hidden or system folder")
                return False
            if "masks" in self.values:
                self._heed_masks(location, *above[-1:])
            return True

        return takes

    def copies(self, location: paths.AnyPath) -> bool:
        """Tell whether --copy takes a file that is no image."""
        return bool(self._copy and self._matching("copy", self._copy, [self._shown(str(location))]))

    def _at_url(self, source: Input, subfolder: str) -> Iterator[Found]:
        from resizecli.storage import remote
        from resizecli.storage.members import Member, Packed

        try:
            kind = remote.kind_of(source)
            if paths.is_bucket(self._output):
                check_apart(source.location, self._output.rstrip("/"), self.values.get("overwrite", False))
            if kind == "prefix":
                yield from self._unless_vacant(self._under_prefix(source.location, subfolder), source, "prefix")
            elif kind == "file" and self.values.get("stack"):
                raise ResizeError("--stack takes a prefix or an archive of slices, and not their URLs one by one")
            elif kind == "file":
                folder, _, name = source.location.rpartition("/")
                own = Member(name if paths.is_bucket(folder) else source.name, 0, 0, source.address)
                yield Found(source, named=True, packed=Packed(folder, (own,), named=True))
            else:
                yield Found.archive(source, named=True) if kind == "archive" else Found(source, named=True)
        except UsageError:
            raise
        except ResizeError as error:
            yield Found(source, named=True, error=describe(error, source.location))

    def _under_prefix(self, prefix: str, subfolder: str) -> Iterator[Found]:
        from resizecli.storage import remote
        from resizecli.storage.members import Packed

        def enters(folder: str) -> bool:
            if not self._recursive:
                self.pass_over(f"{prefix}/{folder}", _IS_FOLDER)
            return self._recursive and f"{prefix}/{folder}" != self._output.rstrip("/") and takes(folder)

        def place_of(path: str) -> str:
            return os.path.join(subfolder, *path.split("/")[:-1])

        takes, catalog = self.filter_under(prefix), self.catalog(is_archive=False)
        for member in remote.listing(prefix, enters, takes):
            if isinstance(member, str):
                yield Found(Input.at(f"{prefix}/{member}"), place_of(member))
            elif is_archive_name(url := f"{prefix}/{member.name}") and not self.copies(url):
                self._hold_archive(Input.at(url), place_of(member.name))
            else:
                catalog.add(member)
        for parcel in catalog.parcels(lambda member: member):
            objects = []
            for member in parcel:
                if member.is_other and not self.copies(f"{prefix}/{member.name}"):
                    self.pass_over(f"{prefix}/{member.name}", _NO_IMAGE)
                else:
                    objects.append(member)
            if objects:
                first, packed = Input.at(f"{prefix}/{objects[0].name}"), Packed(prefix, tuple(objects), subfolder)
                yield Found(first, subfolder, is_copy=not catalog.images, packed=packed)

    def _hold_archive(self, source: Input, subfolder: str) -> None:
        assert self._archives is not None
        if paths.absolute(source.location) != paths.absolute(self._output or os.curdir):
            self._archives.append(Found.archive(source, subfolder))

    def _unless_vacant(self, found: Iterable[Found], source: Input, place: str) -> Iterator[Found]:
        """Yield what a search finds. The archives that it has met are inputs only if it finds no image."""
        has_any = has_images = False
        for item in found:
            has_any, has_images = True, has_images or not item.is_copy
            yield item
        archives = self._archives or []
        for item in archives:
            if not has_images:
                yield item
            elif registry.by_name(archive_stem(item.input.name)):
                yield item._replace(packed=None, error=_AMONG_PICTURES, unread=True)
            else:
                self.pass_over(item.input.location, _AMONG_PICTURES)
                self.note("archives", f"{item.input.location}: {_AMONG_PICTURES}")
        if not (has_any or archives):
            yield Found(source, error=self.vacancy(place), is_vacant=True)
        archives.clear()

    def _named(self, path: Path, subfolder: str) -> Iterator[Found]:
        is_other = self._copy and os.path.isfile(path) and not (registry.by_name(path.name) or _header_of(path))
        if is_other and self.copies(path):
            yield self._as_copy(path)._replace(named=True)
        elif str(path) in self._pipes or (
            self._archives is not None and is_archive_name(path.name) and os.path.isfile(path)
        ):
            yield Found.archive(Input.at(path), named=True)
        elif not os.path.isdir(path):
            yield Found.at(_header_of(path) or path, named=True, error=_fault_of_named(path))
        elif registry.store_format(path):
            yield Found.at(path, named=True)
        elif kind := table.of_folder(path):
            yield Found.at(path, named=True, error=str(kind.refusal))
        else:
            yield from self._unless_vacant(self._walk(path, subfolder, []), Input.at(path), "folder")

    def _walk(self, folder: Path, subfolder: str, ancestors: list[os.stat_result]) -> Iterator[Found]:
        subfolders: list[str] = []
        try:
            status = folder.stat()
            if any(os.path.samestat(status, ancestor) for ancestor in ancestors):
                yield Found.at(folder, error="this symbolic link loops back to a folder that holds it")
                return
            if ancestors and folder.is_symlink():
                self._followed[link := real_name(folder)] += 1
                if self._followed[link] == _MOST_ROUTES + 1:
                    yield Found.at(
                        folder, error=f"over {_MOST_ROUTES} routes lead through this symbolic link; remove some"
                    )
                if self._followed[link] > _MOST_ROUTES:
                    return
            yield from self._listed(folder, subfolder, subfolders)
        except OSError as error:
            yield Found.at(folder, error=describe(error, folder))
            return
        for name in sorted(subfolders):
            yield from self._walk(folder / name, os.path.join(subfolder, name), [*ancestors, status])

    def _listed(self, folder: Path, subfolder: str, subfolders: list[str]) -> Iterator[Found]:
        """Yield the inputs that lie in a folder itself, and add the folders to enter to `subfolders`."""
        excludes_any = False
        undecided: list[str] = []  # bare samples may look like anything, so these wait until every header is seen
        data_files: set[Path] = set()
        prefix = prefix_of(str(folder))
        with os.scandir(folder) as entries:
            for entry in entries:
                location = prefix + entry.name
                if entry.name.startswith(".resizecli-") or location in self._known:
                    continue
                if self._exclude and self._is_excluded(location):
                    excludes_any = True
                elif not (is_file := entry.is_file(follow_symlinks=False)) and os.path.isdir(entry):
                    yield from self._of_subfolder(folder / entry.name, subfolder, subfolders)
                elif is_litter(entry.name) or (not is_file and is_special(entry)):
                    self.pass_over(location, _NO_IMAGE)
                elif not (format := registry.by_name(entry.name)) or format.reads_folders:
                    undecided.append(entry.name)
                elif format.shares(entry.name) and not registry.has_signature(location, format):
                    yield from self._other(folder / entry.name, subfolder, _NO_IMAGE)
                elif format.may_be_no_image and self._is_other_array(location):
                    yield self._as_copy(folder / entry.name, subfolder)
                elif not format.has_parts:
                    yield Found(Input(location, entry.name), subfolder, is_plain=is_file)
                elif not _header_of(path := folder / entry.name):
                    data_files.update(companions.data_files(path))
                    yield Found.at(path, subfolder)
        has_series = False
        for path in (folder / name for name in undecided):
            if path in data_files or any(companions.images_of(path)):
                continue
            if self._archives is not None and is_archive_name(path.name) and not self.copies(path):
                self._hold_archive(Input.at(path), subfolder)
                continue
            try:
                answer = self._format_of(path)
            except (OSError, ResizeError) as error:
                is_unread = isinstance(error, table.UnreadError)
                if is_unread and self.copies(path):
                    yield self._as_copy(path, subfolder)
                else:
                    yield Found.at(path, subfolder, error=describe(error, path), unread=is_unread)
                continue
            if isinstance(answer, str):
                yield from self._other(path, subfolder, answer)
            elif answer.reads_folders:
                has_series = True
            else:
                yield Found.at(path, subfolder)
        if has_series:
            # The reader would list the folder anew, so it is told which files are left if some are excluded.
            left = (folder.absolute() / name for name in sorted(undecided) if not name.startswith("."))
            source = Input.at(folder)._replace(slices=tuple(left) if excludes_any else ())
            yield Found(source, os.path.dirname(subfolder), holds_series=True, nested=bool(subfolder))

    def _is_other_array(self, location: str) -> bool:
        """Tell whether an array is to be copied: because --copy names its suffix, or as a vector in a shard."""
        suffix = os.path.splitext(location)[1].lower()
        if self._matching(
            "copy", [each for each in self._copy if each.lower().endswith(suffix)], [self._shown(location)]
        ):
            return True
        if not self._copies_rest:
            return False
        try:
            return sum(length > 1 for length in files.read_header(Input.at(location)).samples.shape) < 2
        except (OSError, ResizeError):  # It holds text, records or one number.
            return True

    def _of_subfolder(self, path: Path, subfolder: str, subfolders: list[str]) -> Iterator[Found]:
        """Yield a folder that is one image, or add one that is to be entered to `subfolders`."""
        if self._avoided and os.path.samestat(path.stat(), self._avoided):
            return
        if _is_hidden(path.name):
            self.pass_over(path, "it is a hidden or system folder")
        elif registry.store_format(path):
            yield Found.at(path, subfolder)
        elif kind := table.of_folder(path):
            yield Found.at(path, subfolder, error=str(kind.refusal), unread=True)
        elif self._recursive:
            subfolders.append(path.name)
        else:
            self.pass_over(path, _IS_FOLDER)

    def _format_of(self, path: Path) -> Format | str:
        """Return the format of a file whose name does not make it an input, or else why it is none."""
        if not os.path.exists(path):
            raise ResizeError("this symbolic link is broken, or loops")
        if path.name.lower().endswith(_GDAL_SUFFIXES):
            return "it belongs to another image"
        try:
            format = registry.by_name(path.name) or registry.by_content(path)
            if format.signature_weak and not files.lacks_extra(format):
                files.read_uncorrected(Input.at(path), ReadOptions())
        except table.UnreadError:
            raise
        except (OSError, ResizeError) as error:
            return describe(error, path) if isinstance(error, OSError) else _NO_IMAGE
        return _NO_IMAGE if path.name == "DICOMDIR" else format

    def _other(self, path: Path, subfolder: str, why: str) -> Iterator[Found]:
        """Yield a file that is no image if it is to be copied, or else pass it over."""
        if self.copies(path) or (self._copies_rest and path.name != "DICOMDIR"):
            yield self._as_copy(path, subfolder)
        else:
            self.pass_over(path, why)

    def _as_copy(self, path: Path, subfolder: str = "") -> Found:
        images = self._images_by_stem(path.parent).get(path.stem, ())
        partners = tuple(
            name for name in images if name != path.name and not paths.matches(path.with_name(name), self._exclude)
        )
        return Found.at(path, subfolder, is_copy=True, partners=partners)

    def _is_excluded(self, path: str, *folders: paths.AnyPath) -> bool:
        """Tell whether a pattern matches a path or one of these folders above it, and if so pass it over."""
        named = [each for each in (path, *map(str, folders)) if Path(each).name not in ("", "..")]
        if matching := self._matching("exclude", self._exclude, named):
            self.pass_over(path, f"it matches --exclude {matching[0]}")
        return bool(matching)

    def _matching(self, option: str, patterns: Sequence[str], names: Sequence[paths.AnyPath]) -> list[str]:
        """Return an option's patterns that match any of the names, and drop the notes that they match nothing."""
        matching = [pattern for pattern in patterns if any(paths.matches(name, [pattern]) for name in names)]
        for pattern in matching:
            self.tally.notes.pop((option, pattern), None)
        return matching


def _is_hidden(folder: str) -> bool:
    return (folder.startswith(".") and folder != os.pardir) or folder.lower() in _SYSTEM_FOLDERS


def check_apart(source: str, output: str, overwrite: bool) -> None:
    """Refuse an output in a bucket that could replace an input. Nothing there is resized in place."""
    if source == output or (overwrite and source.startswith(f"{output}/")):
        relation = "is" if source == output else "holds"
        raise UsageError(f"-o {output} {relation} the input {source}; in a bucket, outputs need a place of their own")


def _with_own_names(sources: Iterable[Input]) -> Iterator[tuple[Input, str]]:
    """Pair each source with the subfolder of its outputs. Each of several folders keeps its name, as with `cp -r`."""
    sources = iter(sources)
    for first in sources:
        if not _is_tree(first):
            yield first, ""
            continue
        rest, ahead = tee(sources)
        are_several = any(map(_is_tree, ahead))
        del ahead  # It would hold on to all the rest.
        for each in chain([first], rest):
            yield each, os.path.basename(os.path.abspath(each.location)) if are_several and _is_tree(each) else ""


def _images_by_stem(folder: Path) -> dict[str, list[str]]:
    """Return the names of a folder's images by the stems of their captions, such as a.txt or a.png.txt."""
    found: dict[str, list[str]] = {}
    for name in filter(registry.by_name, sorted(os.listdir(folder))):
        for stem in (registry.split_name(name)[0], name):
            found.setdefault(stem, []).append(name)
    return found


def _is_tree(source: Input) -> bool:
    if source.is_url:
        return paths.is_bucket(source.location) and not (registry.by_name(source.name) or is_archive_name(source.name))
    return os.path.isdir(source.location) and not registry.store_format(source.path)


def _suggesting_exclude(found: Found) -> Found:
    """Add the other way out to the error of a file that was found in a folder and is not read."""
    if not found.unread:
        return found
    path = found.input.path
    suffix = "".join(path.suffixes[-2:]) if path.suffix.lower() == ".gz" else path.suffix
    pattern = f"*{suffix}" if suffix else path.name
    return found._replace(error=f"{found.error}, or leave it out with --exclude '{pattern}'")


def _fault_of_named(path: Path) -> str | None:
    try:
        refuse_special(path)
        if "*" in str(path) or "?" in str(path):
            path.stat()
    except ResizeError as error:
        return describe(error, path)
    except OSError as error:
        if error.errno == errno.EINVAL:  # what Windows says of a wildcard
            return "no file matches this pattern; check the path"
    return None


def _header_of(path: Path) -> Path | None:
    """Return the image whose data or companion this is, so that `*` and `find` make one job of them."""
    if header := companions.header_of(path):
        return header
    if registry.by_name(path.name) and not registry.is_data_name(path.name):
        return None
    if image := next(companions.images_of(path), None):
        return image
    stems = (path.name[:at] for at, letter in enumerate(path.name) if letter == "." and at)
    headers = (path.parent / (stem + suffix) for stem in stems for suffix in ("", ".nhdr", ".mhd", ".NHDR", ".MHD"))
    return next((header for header in headers if path in companions.data_files(header)), None)


def _joined(found: Iterator[Found], finder: Finder) -> Iterator[Found]:
    """Give each series that is spread over folders to the first of them, as its slices."""
    from resizecli.formats import series

    items = list(found)  # any later folder may hold another part
    changed = series.joined_files({at: item.input for at, item in enumerate(items) if item.holds_series})
    for at, item in enumerate(items):
        if at not in changed:
            yield item
        elif changed[at]:
            folder = item.input.path
            if others := [path.parent for path in changed[at] if path.parent != folder.absolute()]:
                note = f"{folder}: its series goes on in the folder {others[0].name}, and the parts are one input"
                finder.note("joined", note)
            yield item._replace(input=item.input._replace(slices=changed[at]))


def _by_series(found: Iterable[Found], finder: Finder, wanted: Sequence[int | str], took_any: bool) -> Iterator[Found]:
    """Split each DICOM folder into its series of images. If some are wanted, leave out everything else."""
    from resizecli.formats import series

    tally, first = finder.tally, None
    for item in found:
        if item.is_copy or item.packed:
            took_any |= bool(item.packed)
            yield item
            continue
        first, source = first or item, item.input
        if wanted and item.named and not (item.error or source.is_url) and series.is_dicom(source.path):
            item = item._replace(holds_series=True)  # one file may hold several, as a localiser does
        if wanted and item.unread:
            item = item._replace(error=None)
        try:
            in_folder = series.series_in(source.path, source.slices) if item.holds_series else []
        except Exception:  # reading it fails in the same way, and then only its own job does
            in_folder = []
        if not in_folder:
            will_fail = item.error or item.holds_series or not (source.is_url or os.path.exists(source.location))
            if will_fail or not wanted or item.named:
                took_any = True
                yield item if will_fail or not wanted else item._replace(error=_NO_SERIES)
            else:
                finder.pass_over(source.location, "--series takes only DICOM")
            continue
        images = series.images_among(in_folder)
        tally.series |= dict.fromkeys(each.name for each in images if len(tally.series) < _MOST_SERIES_NAMED)
        matches = {term: series.matching(images, term) for term in wanted}
        tally.unmatched = [term for term in tally.unmatched if not matches[term]]
        for each in in_folder:
            if each.skipped and not wanted:
                finder.pass_over(f"{source.location} (series {each.name})", each.skipped)
                note = f"{source.location}: passed over the series {each.name}: {each.skipped}"
                finder.note(each.skipped, note)
            elif wanted and not any(each in chosen for chosen in matches.values()):
                finder.pass_over(f"{source.location} (series {each.name})", "--series does not choose it")
            else:
                took_any = True
                yield item._replace(input=series.input_of(each, images, source))
    if first and not took_any:
        cause = finder.vacancy("folder") if tally.unmatched else "the folder's DICOM files are not images"
        is_own = first.named or first.holds_series or first.input.is_url
        yield Found(Input.at(first.input.location if is_own else first.input.path.parent), error=cause, is_vacant=True)


def _stacked(found: Iterable[Found], for_each_folder: bool, has_list: bool) -> Iterator[Found]:
    """Join the files into one stack, or into one for each folder. Stores and DICOM series are volumes already."""
    from resizecli.formats import series, slice_names

    groups: dict[Path | None, list[Found]] = {}
    incomplete = set()
    for item in found:
        is_volume = item.input.is_url or item.packed or os.path.isdir(item.input.location)
        group = Path(item.input.location).parent if for_each_folder else None
        if item.error and not (for_each_folder and is_volume):
            incomplete.add(group)
        if item.error or is_volume or item.is_copy:
            yield item._replace(partners=())  # A slice has no output of its own.
        else:
            groups.setdefault(group, []).append(item)
    for items in (items for group, items in groups.items() if group not in incomplete):
        slices = [item.input.path for item in items]
        folder = Input.at(slice_names.common_folder(slices))
        if has_list and all(item.named for item in items):
            stack = folder._replace(slices=slice_names.in_listed_order(slices), listed=True)
        elif own := series.of_one_series(slices):
            stack = own._replace(location=folder.location, name=folder.name)
        else:
            stack = folder._replace(slices=slice_names.in_natural_order(slices))
        yield Found(stack, str(Path(items[0].subfolder).parent) if for_each_folder else "")
