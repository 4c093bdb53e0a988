"""The one thing that writes an output, for the command, `Image.save` and a cluster alike."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from resizecli.formats import files
from resizecli.formats.interface import Assignment, Folder, RegionMaker, WriteOptions, WritePlan
from resizecli.frozen import cached_property
from resizecli.messages import Listener, Note
from resizecli.model.raster import Companion, Raster
from resizecli.paths import AnyPath, is_bucket
from resizecli.run import budget
from resizecli.sources.source import Resources, ignore
from resizecli.storage.atomic import ImageOfStore, Output, ScratchFile
from resizecli.storage.partial import work_folder
from resizecli.storage.write_rule import WriteRule

if TYPE_CHECKING:
    from resizecli.storage.bucket_stores import BucketStore

_SMALL_OUTPUT = 1 << 20  # bytes, for which the disk is not asked
_MOST_GROWTH = 1000  # a store that grows by more is likelier a mistake than sparse


def output_at(
    path: AnyPath, rule: WriteRule, companions: Sequence[Companion] = (), region_maker: RegionMaker | None = None
) -> "Output | BucketStore":
    """Return the destination of an output on a disk, or of a store in a bucket."""
    if not (isinstance(path, str) and is_bucket(path)):
        return Output(path, rule, companions, region_maker)
    from resizecli.storage.bucket_stores import BucketStore

    return BucketStore(path, rule, companions, region_maker)


class Task:
    """The `result` of an `original`, fitted to the format of a file called `name` and to the limits in `resources`.

    Only `run` reads any samples, so a dry run stops after `check`.
    """

    def __init__(
        self, original: Raster, result: Raster, name: str, options: WriteOptions, resources: Resources
    ) -> None:
        self.image = files.adapt(result, name, options)
        self._original, self._name, self._options = original, name, options
        self._format = files.writable_format(name, options)
        self._threads, self._budget = resources.threads, resources.memory
        self._memory = budget.sample_memory(resources.memory)

    @cached_property
    def needs(self) -> WritePlan:
        return files.plan_write(self.image, self._name, self._options, Resources(self._threads, self._memory))

    def check(self, path: AnyPath) -> None:
        """Refuse work that would lose a part of the store at `path`, or that needs too much memory or disk."""
        if self._format.folder_markers:
            files.module_of(self._format).check_nothing_lost(Path(path), self.image, self._options)
        if self.needs.memory > self._memory:
            raise budget.memory_error(self.needs.memory, self._budget, self._description())
        if self.needs.disk > _SMALL_OUTPUT and not is_bucket(str(path)):
            has_grown = self.image.samples.nbytes > _MOST_GROWTH * self._original.samples.nbytes
            may_be_nearly_empty = self.needs.may_be_sparse and not has_grown
            may_be_nearly_written = work_folder(Path(path)).exists()
            if not (may_be_nearly_empty or may_be_nearly_written):
                budget.check_disk(self.needs.disk, Path(path), self._description())

    def _description(self) -> str:
        return f"making {self.image.size_as_text} of its {self._original.size_as_text}"

    def run(
        self,
        path: AnyPath,
        rule: WriteRule,
        note: Listener = ignore,
        advance: Callable[[float], object] = ignore,
        region_maker: RegionMaker | None = None,
        into: Folder | None = None,
    ) -> None:
        """Make the samples, and write them with their companions if `rule` allows it. See `Job` for `into`."""
        resources, companions = Resources(self._threads, self._memory, note, advance), self.image.companions
        if companions:
            rule.check(path)  # before the work of making them
            companions = tuple(files.with_data(each, self.image, resources) for each in companions)
        destination: ImageOfStore | ScratchFile | Output | BucketStore
        if into:
            destination = ImageOfStore(path, rule, into, region_maker)
        elif rule.is_for_scratch and not (companions or self._format.has_parts):
            destination = ScratchFile(path, rule)
        else:
            destination = output_at(path, rule, companions, region_maker)
        with destination as output:
            files.write(self.image, self._format, output, self._options, resources)

    def run_part(self, assignment: Assignment, resources: Resources) -> list[Note]:
        """Write some regions of a store, for the `region_maker` of the same task in another process."""
        module = files.module_of(self._format)
        notes: list[Note] = module.write_regions(self.image, self._options, assignment, resources)
        return notes
