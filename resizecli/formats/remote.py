"""URLs as inputs. Importing this loads no codec.

An input is a Path everywhere, and a Path would change a URL's slashes. So a URL is carried as an absolute path that
leads to no file, and that ends in the URL's last name.
"""

import os
import re
from pathlib import Path

_URL = re.compile(r"[a-z][a-z0-9+.-]+://", re.IGNORECASE)
_ROOT = os.path.join(os.path.abspath(os.sep), ".resizecli-url", "")


def is_url(name: str) -> bool:
    return _URL.match(name) is not None and not os.path.lexists(name)


def path_of(name: str | os.PathLike[str]) -> Path:
    """Return the path of an input that a user named, which may be a URL."""
    if not isinstance(name, str) or not is_url(name):
        return Path(name)
    from urllib.parse import quote, unquote

    last = unquote(re.split("[?#]", name)[0].rstrip("/").rpartition("/")[2])
    plain = re.sub(r"[/\\:\0]", "_", last).strip(".") or "_"  # it becomes the name of an output
    return Path(_ROOT, quote(os.fsencode(name), safe=""), plain)


def url_of(path: Path) -> str | None:
    """Return the URL that a path stands for, as it was typed, or None for a local path."""
    if not str(path).startswith(_ROOT):
        return None
    from urllib.parse import unquote_to_bytes

    return os.fsdecode(unquote_to_bytes(path.parent.name))


def shown(path: Path) -> str:
    """Return an input's name for messages."""
    return url_of(path) or str(path)
