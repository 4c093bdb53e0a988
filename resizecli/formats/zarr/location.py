"""Where a group or an array is: in a folder, or under a URL."""

import json
import os
from pathlib import Path
from typing import Any, NamedTuple

from resizecli.errors import ResizeError, one_line
from resizecli.formats.partial_folder import ResumableError
from resizecli.formats.paths import refuse_special

Json = dict[str, Any]

_RETRIES = {"max_retries": 4, "initial_delay": "0.2s", "max_delay": "2s"}  # by default, it tries for 15 minutes


class Location(NamedTuple):
    root: Path | str  # a folder, or a URL
    key: str = ""  # the path from the root, which is empty or ends in a slash

    @property
    def is_remote(self) -> bool:
        return isinstance(self.root, str)

    def child(self, path: str) -> "Location":
        """Return a location that the store's metadata names, which must lie inside the store."""
        parts = [part for part in path.split("/") if part not in ("", ".")]
        if not parts or ".." in parts or path.startswith("/") or set(path) & set("\\:\0"):
            raise ResizeError(f"its metadata names {path!r}, which is no path inside the store")
        return Location(self.root, f"{self.key}{'/'.join(parts)}/")

    def kvstore(self) -> Json:
        """Return TensorStore's description of this place."""
        if isinstance(self.root, Path):
            return {"driver": "file", "path": f"{self.root.absolute().resolve() / self.key}/"}
        url, mark, query = self.root.partition("#")[0].partition("?")
        base = f"{url.rstrip('/')}/{mark}{query}".replace(" ", "%20")
        return {"driver": "http", "base_url": base, "path": self.key, "http_request_retries": _RETRIES}

    def read(self, name: str) -> bytes | None:
        """Return a file's contents, or None if there is no such file."""
        if isinstance(self.root, Path):
            path = self.root / self.key / name
            refuse_special(path)
            return path.read_bytes() if path.exists() else None
        import tensorstore

        try:
            found = tensorstore.KvStore.open(self.kvstore()).result().read(name).result()
        except ValueError as error:
            cause = one_line(error).partition(" [source")[0]
            raise ResumableError(f"cannot fetch {self.key}{name} ({cause}); check the URL and the network") from error
        return found.value if found.state == "value" else None

    def read_json(self, name: str) -> Json | None:
        if (data := self.read(name)) is None:
            return None
        try:
            return dict(json.loads(data))
        except (ValueError, TypeError, RecursionError) as error:
            raise ResizeError(f"its {self.key}{name} is not valid JSON; the store is damaged") from error

    def write_json(self, name: str, value: Json) -> None:
        folder = Path(self.root, self.key)
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / name).open("wb") as file:
            file.write(json.dumps(value, indent=2).encode() + b"\n")
            file.flush()
            os.fsync(file.fileno())  # as the chunks are, since the store may replace another

    def folders(self) -> list[str]:
        """Return the names of the folders here. A server cannot be asked for them."""
        if self.is_remote:
            return []
        return sorted(path.name for path in Path(self.root, self.key).iterdir() if path.is_dir())
