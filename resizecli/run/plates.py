"""Resizing a plate, or any other store of several images. Each is a job, and the store is named when all are done."""

from contextlib import ExitStack

from resizecli.formats import files, registry
from resizecli.formats.interface import Folder
from resizecli.messages import ResizeError, ResumableError
from resizecli.run.jobs import Batch, Job, Outcome, failure, outcome_without_work, skipped
from resizecli.run.task import output_at


class Plate(ExitStack):
    """The work of one job, whose input has these `images`. `jobs` are those that are still to be done."""

    def __init__(self, job: Job, images: tuple[str, ...], batch: Batch) -> None:
        super().__init__()
        self.jobs: list[Job] = []
        self._job, self._images, self._writing = job, images, batch.requests[job.request].writing
        self._folder: Folder | None = None
        rule, output = batch.rule_for(job, images), str(job.destination)
        try:
            if rule.is_in_place(job.path):
                raise ResizeError("a store of several images is not resized in place; choose another output")
            if decided := outcome_without_work(job, batch, rule):
                self._decided = [decided]
                return
            if not batch.dry_run:
                self.enter_context(destination := output_at(output, rule))
                self._folder = destination.open_folder(repr((images, self._writing)))
            into, self._decided = self._folder or Folder(job.path, job.path, is_resumed=False), []
            for image in images:
                part = Job(job.source._replace(part=image), f"{output}/{image}", request=job.request, into=into)
                if into.is_resumed and files.is_store(part.output):
                    self._decided.append(skipped(part, batch))
                else:
                    self.jobs.append(part)
        except Exception as error:
            self.__exit__(type(error), error, None)
            self.jobs, self._decided, self._folder = [], [failure(job, error)], None

    def finish(self, outcomes: list[Outcome]) -> list[Outcome]:
        """Take the outcomes of `jobs`. Return all that are to be reported, with the store's own if it fails."""
        outcomes = [*self._decided, *outcomes]
        try:
            with self:
                if failed := sum(outcome.status == "failed" for outcome in outcomes if outcome.job.into):
                    cause = f"it is not written, since {failed:,} of its {len(self._images):,} images failed"
                    raise ResumableError(f"{cause}; the same command keeps the others and tries those again")
                if self._folder:
                    finish = files.module_of(registry.stores()).finish_collection
                    notes = finish(files.store_root(self._job.source), self._folder.contents, self._writing)
                    outcomes[-1] = outcomes[-1]._replace(notes=(*outcomes[-1].notes, *notes))
        except Exception as error:
            outcomes.append(failure(self._job, error))
        return outcomes


def images_of(job: Job) -> tuple[str, ...]:
    """Return the paths of the images that a job stands for, if it takes a store of several to another store."""
    is_to_store = job.destination and not job.is_copy and registry.by_name(job.name) is registry.stores()
    return files.images_in(job.source) if is_to_store else ()
