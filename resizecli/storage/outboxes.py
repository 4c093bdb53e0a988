"""Taking finished outputs from a scratch folder to a bucket or an archive."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from resizecli import buckets
from resizecli.formats import companions, parts, registry
from resizecli.messages import ResizeError
from resizecli.paths import is_bucket
from resizecli.storage import archives, remote
from resizecli.storage.atomic import Output
from resizecli.storage.partial import Scratch
from resizecli.storage.write_rule import OutputExistsError, WriteRule

ROUNDING = 10**9 - 1  # A bucket rounds its times down, which would make an output seem older than it is.


def files_of(output: str) -> list[str]:
    """Return the files of a finished output. The one that a reader opens comes last."""
    beside = [str(file) for _, file in companions.found_beside(output)]
    if not companions.may_have_parts(output):
        return [*beside, output]
    if os.path.isdir(output):
        return [*beside, *sorted(str(path) for path in Path(output).rglob("*") if path.is_file())]
    return [*beside, *(str(file) for file in reversed(companions.output_files(Path(output))) if file.exists())]


class Mirror:
    """A folder that stands for a bucket while some of its objects are made, so that the write rule holds there too.

    It starts with the objects that these outputs could replace or share. Images are empty unless they are `compared`.
    """

    def __init__(self, urls: Sequence[str], scratch: Scratch, *, overwrite: bool, compared: bool) -> None:
        self._prefix = "/".join(urls[0].split("/")[:3])
        self.folder = scratch.stand_in(self._prefix)
        found = {each.url: each for each in remote.related(urls)}
        outputs = [[self._url(file) for file in companions.output_files(Path(self.path(url)))] for url in urls]
        # A killed run may have left data without its header. The upload accepts that if it has the same bytes.
        for _, *data in () if overwrite else (each for each in outputs if each[0] not in found):
            for url in data:
                found.pop(url, None)
        wanted = {url for each in outputs for url in each} if compared else set()

        def copy(old: buckets.Object) -> tuple[str, int]:
            (path := Path(self.path(old.url))).parent.mkdir(parents=True, exist_ok=True)
            if old.url in wanted or (companions.ENDING.search(path.name) and not parts.is_data(path.name)):
                buckets.download(old, path)
            else:
                path.touch()
            os.utime(path, ns=(old.time + ROUNDING,) * 2)
            return str(path), path.stat().st_mtime_ns

        self._old = dict(buckets.each(copy, (each for each in found.values() if each.size or "." in each.url[-8:])))

    def path(self, url: str) -> str:
        return os.path.normpath(str(self.folder) + url.removeprefix(self._prefix))

    def _url(self, path: str | Path) -> str:
        return f"{self._prefix}/{Path(path).relative_to(self.folder).as_posix()}"

    def upload(self, output: str) -> None:
        """Make the bucket agree with an output here. Its header goes first and comes last, to match its data."""
        *others, header = files_of(output)
        changed = [file for file in others if self._old.get(file) != os.stat(file).st_mtime_ns]
        folder, stem = os.path.dirname(output), parts.stem_of(os.path.basename(output))
        beside = (file for file in self._old if os.path.dirname(file) == folder and not os.path.exists(file))
        gone = [file for file in beside if parts.stem_of(os.path.basename(file)) == stem]
        if header in self._old and (changed or gone):
            gone.insert(0, header)
        buckets.delete(map(self._url, gone))
        for file in (*changed, header):
            _upload(Path(file), self._url(file), replace=file in self._old)


@contextmanager
def uploading(url: str, rule: WriteRule) -> Iterator[str]:
    """Give the place where one output for a bucket is to be made, and then deliver it."""
    if not is_bucket(url):
        raise ResizeError(f"{url}: nothing is written to such a URL; name a local path, or one in s3:// or gs://")
    source = rule.input.location if rule.input else ""
    if source == url or source.startswith(f"{url}/"):
        raise ResizeError(f"{url} is the input, and nothing in a bucket is resized in place; choose another output")
    if is_written_directly(url):
        yield url
        return
    with Scratch() as scratch, scratch.showing():
        mirror = Mirror([url], scratch, overwrite=rule.overwrite, compared=False)
        yield mirror.path(url)
        mirror.upload(mirror.path(url))


def _upload(path: Path, url: str, replace: bool) -> None:
    try:
        buckets.put(url, path, replace=replace)
    except buckets.TakenError:
        raise OutputExistsError(url) from None


def check_archive(location: str, rule: WriteRule) -> None:
    """Raise a ResizeError unless an archive may be written at a path or a URL."""
    if not is_bucket(location):
        rule.check(location)
    elif not rule.overwrite and buckets.head(location):
        raise OutputExistsError(location)


class NewArchive(ExitStack):
    """An archive that is being written to a path, a URL or a `pipe`. `commit` gives it its end.

    It gets its name when the `with` block ends without error.
    """

    def __init__(self, location: str, rule: WriteRule, scratch: Scratch, pipe: Any = None) -> None:
        super().__init__()
        self._location, self._rule, self._path, self._file = location, rule, Path(location), pipe
        if is_bucket(location):
            self._path = scratch.stand_in(location)
            self.callback(scratch.drop, self._path)
            self._file = self.enter_context(self._path.open("wb"))
        elif not pipe:
            self._file = self.enter_context(Output(location, rule)).open()
        self._writer = archives.writer(self._file, location)
        if not pipe:  # An unfinished pipe gets no end, so that its reader can tell.
            self.callback(self._let_go)

    def _let_go(self) -> None:
        """Close a writer that has failed, which would otherwise try that once its file is gone."""
        with suppress(OSError, ValueError):
            self._writer.close()

    def add(self, files: Iterable[tuple[str, str, int]]) -> None:
        """Add files, each given by its name in the archive, its path and its time."""
        for file in files:
            self._writer.add(*file)
        self._file.flush()

    def commit(self) -> None:
        self._writer.close()
        self._file.flush()
        if is_bucket(self._location):
            _upload(self._path, self._location, self._rule.overwrite)


def is_written_directly(destination: str) -> bool:
    """Tell whether an output outside any archive needs no scratch folder. A store may be larger than any disk."""
    return not is_bucket(destination) or registry.is_store_name(destination.rpartition("/")[2])
