"""The one rule that decides whether a path may be written. Importing this loads no codec."""

import os
import stat
from collections.abc import Collection
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Self

from resizecli.errors import ResizeError
from resizecli.formats import companions, paths, registry
from resizecli.formats.partial import partial_path
from resizecli.formats.stamps import Snapshot, stamp
from resizecli.threads import cached_property
from resizecli.wording import option


class OutputExistsError(ResizeError):
    def __init__(self, path: Path) -> None:
        super().__init__(f"{path} exists; add ", option("overwrite", True))
        self.path = path

    def __reduce__(self) -> tuple[type[Self], tuple[Path]]:
        return type(self), (self.path,)


@dataclass(frozen=True)
class WriteRule:
    """No file of an output replaces a file without `overwrite`, and none ever replaces a file of an input.

    The exception is work in place: with `overwrite`, an output may take the place of its `source` as a whole.
    Nothing is deleted beside the image that is replaced, such as a store's tables or another header's data.
    One rule serves any number of outputs.
    """

    overwrite: bool
    source: Path | None = None
    other_inputs: Collection[Path] = ()
    settings: object = None  # its repr has all else that decides the samples; without it, no store is resumed
    slices: Collection[Path] = ()  # those of `other_inputs` that hold the source's samples

    def check(self, output: Path) -> None:
        """Raise a ResizeError unless every file of `output` may be written."""
        existing = [file for file in companions.output_files(output) if os.path.lexists(file)]
        for file in existing:
            self._check_spares_inputs(file, output)
        for file in sorted(existing, key=lambda file: file != output):
            if not self.overwrite and not is_orphan(file, output):
                raise OutputExistsError(file)
        for file in existing:
            self._check_spares_others(file, output)

    @cached_property
    def snapshot(self) -> Snapshot:
        """The source as it was when this was first asked for. An output is refused if it changes after that."""
        return Snapshot((self.source, *self.slices) if self.source else ())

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
                raise ResizeError(
                    f"{file} is a part of the input {store}, and is never replaced; choose another output"
                )
        for read, owner in self._input_files.get(stamp(status), ()):
            if paths.same_file(file, read) and not self._goes_with_source(file, output, read, owner):
                role = "the input" if read == owner else "a file of the input"
                raise ResizeError(f"{file} is {role} {owner}, and is never replaced; choose another output")

    def _check_spares_others(self, file: Path, output: Path) -> None:
        if format := registry.is_store_name(file.name) and registry.store_format(file):
            import_module(format.module).check_replaceable(file, self.is_in_place(output))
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
            if not paths.same_file(folder, path) and any(
                paths.same_file(real, store) for store in companions.linked_stores(path)
            ):
                raise ResizeError(
                    f"the input {path} links into {folder}, which is never replaced; choose another output"
                )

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
        return paths.replaces(new_header, old_header) and paths.replaces(
            new_header, companions.header_of(owner) or owner
        )

    @cached_property
    def _input_files(self) -> dict[str, list[tuple[Path, Path]]]:
        """Each input's files, with that input. They are kept by stamp, so that few need a closer look."""
        found: dict[str, list[tuple[Path, Path]]] = {}
        for owner in filter(None, (self.source, *self.other_inputs)):
            for file in companions.input_files(owner):
                try:
                    found.setdefault(stamp(file.stat()), []).append((file, owner))
                except OSError:
                    continue
        return found


def journal_path(header: Path) -> Path:
    """Return the file that lists the stamps of a header's data files, old and new, while they are being renamed."""
    return partial_path(header, ".journal")


def is_orphan(file: Path, output: Path) -> bool:
    """Tell whether `file` is the data of `output` that a killed run left without its header."""
    header = companions.output_files(output)[0]
    if file == header or os.path.lexists(header):
        return False
    try:
        return stamp(file.lstat()).encode() in journal_path(header).read_bytes().split()
    except OSError:
        return False


def is_finished(output: Path) -> bool:
    """Tell whether a resumed run has nothing to do for `output`."""
    if os.path.isdir(output):
        return registry.is_store_name(output.name) and registry.store_format(output) is not None
    return os.path.lexists(output) and not is_orphan(output, output)
