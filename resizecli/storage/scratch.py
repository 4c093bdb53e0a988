"""A temporary folder, in which files stand for those of pipes, archives and buckets. Codecs need files on a disk."""

import re
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path

from resizecli.frozen import cached_property
from resizecli.messages import ResizeError

# A folder named by a number alone would let the random name above it call a file a mask.
_STAND_IN = re.compile(r"copy\d+")


class Scratch(ExitStack):
    """The folder is made when it is first needed, in `parent` or else in TMPDIR, and is removed at the end."""

    def __init__(self, parent: Path | None = None) -> None:
        super().__init__()
        self._parent, self._numbers = parent, count()
        self._stand_ins: dict[str, tuple[str, str]] = {}  # each path and what it stands for, by its own folder's name

    @cached_property
    def folder(self) -> Path:
        import tempfile

        folder = Path(tempfile.mkdtemp(prefix="resizecli-", dir=self._parent)).absolute()
        self.callback(self.remove)
        return folder

    def remove(self) -> None:
        if "folder" in vars(self):
            shutil.rmtree(self.folder, ignore_errors=True)

    def stand_in(self, name: str, path: str | None = None) -> Path:
        """Return a new path, in a folder that exists, for what the user knows as `name`.

        It ends as that name does, or else as `path`, since folders' names tell masks and are matched by patterns.
        """
        own = self.folder / f"copy{next(self._numbers)}"
        own.mkdir()
        parts = (re.sub('[:*?"<>|]', "_", part) for part in re.split(r"[/\\]", path or name))
        local = own.joinpath(*[part for part in parts if part.strip(".")] or ["_"])
        local.parent.mkdir(parents=True, exist_ok=True)
        self._stand_ins[own.name] = str(local), name
        return local

    def drop(self, stand_in: Path) -> None:
        own = stand_in.relative_to(self.folder).parts[0]
        shutil.rmtree(self.folder / own, ignore_errors=True)
        del self._stand_ins[own]

    def shown(self, text: str) -> str:
        """Return a path or a message with the names that the user knows."""
        for own in _STAND_IN.findall(text) if self._stand_ins else ():
            if names := self._stand_ins.get(own):
                text = text.replace(*names)
        return text

    @contextmanager
    def showing(self) -> Iterator[None]:
        """Give any error the names that the user knows."""
        try:
            yield
        except ResizeError as error:
            error.args = tuple(self.shown(part) if isinstance(part, str) else part for part in error.args)
            raise
