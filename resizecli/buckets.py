"""Objects in S3 and Google Cloud Storage, by their URLs. obstore makes the requests, and repeats those that fail.

Its errors quote whole requests and answers, which may hold a key, so none of their text is passed on.
"""

import os
import re
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cache, lru_cache
from io import BufferedReader, BytesIO, RawIOBase
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from resizecli.messages import ResizeError, ResumableError, missing_extra
from resizecli.paths import check_bucket_name

_REQUESTS_AT_ONCE = 16
PAGE = 1000  # objects, which is the most that S3 lists or deletes in one request
_PART_BYTES = 8 << 20  # The time-out is for a whole request, so a larger object goes in parts.
_MOST_PARTS = 10_000  # of an upload
_READ_AHEAD_BYTES = 1 << 20
_KEY_LIFETIME = timedelta(minutes=10)  # botocore renews a key before it has less than this left
_LAST_LETTER = "\U0010ffff"

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class Object(NamedTuple):
    url: str
    size: int
    time: int  # in nanoseconds
    tag: str | None  # changes whenever its contents do


class TakenError(ResizeError):
    """An object is there already."""


class ForbiddenError(ResumableError):
    """The credentials do not allow a request."""


class _AbsentError(ResumableError):
    pass


class _PastEndError(ResumableError):
    pass


def each(work: Callable[[_Item], _Result], items: Iterable[_Item]) -> list[_Result]:
    """Do something that waits for the network to several items at once."""
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        futures = [pool.submit(work, item) for item in items]
        wait(futures, return_when="FIRST_EXCEPTION")
        pool.shutdown(cancel_futures=True)
    return [future.result() for future in futures]


def head(url: str) -> Object | None:
    """Return the object at a URL, if there is one."""
    with suppress(_AbsentError):
        if _split(url)[1]:
            return _object(url, _ask(url, "read", lambda store, key: store.head(key)))
    return None


def pages(prefix: str, after: str = "") -> Iterator[list[Object]]:
    """Yield all the objects under a prefix in order of their names, from the first that comes `after` a URL."""
    bucket, offset = _split(prefix)[0], _split(after)[1] if after else None
    stream = _ask(prefix, "list", lambda store, key: store.list(key, offset=offset, chunk_size=PAGE))
    while page := _ask(prefix, "list", lambda store, key: next(stream, None)):
        yield [_object(f"{bucket}/{found['path']}", found) for found in page]


def under(prefix: str, after: str = "") -> Iterator[Object]:
    return (found for page in pages(prefix, after) for found in page)


def past(folder: str) -> str:
    """Return a URL that comes after all those in a folder."""
    return f"{folder}/{_LAST_LETTER}"


def entries(prefix: str) -> tuple[list[str], list[Object]]:
    """Return the names of the folders directly under a prefix, and the objects there."""
    bucket, found = _split(prefix)[0], _ask(prefix, "list", lambda store, key: store.list_with_delimiter(key))
    folders = [path.rpartition("/")[2] for path in found["common_prefixes"]]
    return folders, [_object(f"{bucket}/{one['path']}", one) for one in found["objects"]]


def starting_with(starts: Iterable[str]) -> Iterator[Object]:
    """Yield the objects that lie in the folder of one of these URLs, and whose own begins with it."""
    folder, page, is_last = "", list[Object](), False
    for start in sorted(set(starts), key=lambda url: url.rpartition("/")):
        if folder != (own_folder := start.rpartition("/")[0]):
            folder, page, is_last = own_folder, [], False
        after = start
        while True:  # One page often serves many neighbours.
            yield from (found for found in page if found.url.startswith(start) and "/" not in found.url[len(start) :])
            if is_last or (page and page[-1].url > start + _LAST_LETTER):
                break
            after = max(after, page[-1].url) if page else after
            page = next(pages(folder, after), [])
            is_last = len(page) < PAGE


def read(url: str, most: int, start: int | None = None, tag: str | None = None) -> tuple[bytes, Object] | None:
    """Return up to `most` bytes of an object, if there is one. A negative `start` counts from its end.

    Without `start`, an object that is larger gives no bytes. With `tag`, it must still have that one.
    """
    options: dict[str, Any] = {"if_match": tag} if tag else {}
    if start is not None:
        options["range"] = {"suffix": -start} if start < 0 else (start, start + most)

    def get(store: Any, key: str) -> tuple[bytes, Object]:
        answer = store.get(key, options=options)
        found = _object(url, answer.meta)
        return b"" if start is None and found.size > most else bytes(answer.bytes()), found

    try:
        return _ask(url, "read", get)
    except _AbsentError:
        return None
    except _PastEndError:
        return (b"", found) if (found := head(url)) else None


def part_of(found: Object, start: int, length: int) -> bytes:
    """Return some bytes of an object, which must be as it was when it was listed."""
    if start >= found.size:
        return b""
    answer = read(found.url, length, None if length >= found.size and not start else start, found.tag)
    if answer is None or answer[1].size != found.size:
        raise _changed(found.url)
    return answer[0]


def download(found: Object, path: Path) -> None:
    def fetch(start: int) -> None:
        data = part_of(found, start, _PART_BYTES)
        with path.open("r+b") as file:
            file.seek(start)
            file.write(data)

    with path.open("xb") as file:
        if found.size <= _PART_BYTES:
            file.write(part_of(found, 0, _PART_BYTES))
    if found.size > _PART_BYTES:
        each(fetch, range(0, found.size, _PART_BYTES))


def opened(found: Object) -> BufferedReader:
    """Return an object as a file, of which only what is read is fetched."""
    return BufferedReader(_Ranges(found), _READ_AHEAD_BYTES)


class _Ranges(RawIOBase):
    def __init__(self, found: Object) -> None:
        self._object, self._position = found, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._object.size)[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = part_of(self._object, self._position, min(len(buffer), _PART_BYTES))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


def put(url: str, contents: bytes | Path, *, replace: bool = True) -> None:
    """Write an object, which appears only when it is whole. Without `replace`, raise TakenError if another is there."""
    size = len(contents) if isinstance(contents, bytes) else contents.stat().st_size
    with suppress(TakenError):
        # An upload in parts takes no condition, so the bucket is asked just before it.
        if size > _PART_BYTES and (replace or not head(url)):
            part = max(_PART_BYTES, -(-size // _MOST_PARTS))
            _ask(url, "write", lambda store, key: store.put(key, contents, chunk_size=part))
            return
        if size <= _PART_BYTES:
            mode = "overwrite" if replace else "create"
            _ask(url, "write", lambda store, key: store.put(key, contents, mode=mode, use_multipart=False))
            return
    # A request or a task is repeated if its answer was lost, and then it finds its own object.
    with BytesIO(contents) if isinstance(contents, bytes) else contents.open("rb") as file:
        there, starts = head(url), range(0, size, _PART_BYTES)
        if (
            not there
            or there.size != size
            or any(part_of(there, at, _PART_BYTES) != file.read(_PART_BYTES) for at in starts)
        ):
            raise TakenError(url)


def copy(old: str, new: str) -> None:
    _ask(new, "write", lambda store, key: store.copy(_split(old)[1], key))


def delete(urls: Iterable[str]) -> None:
    urls = iter(urls)
    while page := list(islice(urls, PAGE)):
        _ask(page[0], "delete", lambda store, key: store.delete([_split(url)[1] for url in page]))


def _split(url: str) -> tuple[str, str]:
    """Split a URL into that of its bucket and a key. Unlike a web address, it has no escapes and no query."""
    scheme, _, rest = url.partition("://")
    bucket, _, key = rest.partition("/")
    check_bucket_name(url)
    return f"{scheme}://{bucket}", key.strip("/")


def _object(url: str, found: dict[str, Any]) -> Object:
    return Object(url, found["size"], int(found["last_modified"].timestamp()) * 10**9, found["e_tag"])


def _changed(url: str) -> ResizeError:
    return ResizeError(f"{url} has changed or gone since it was listed; run again")


def _ask(url: str, verb: str, request: Callable[[Any, str], _Result]) -> _Result:
    """Make a request, which is given the client and the key."""
    if threading.current_thread() is threading.main_thread():  # It would not hear Ctrl-C while the client waits.
        return each(lambda own: _ask(url, verb, own), [request])[0]
    bucket, key = _split(url)
    settings = tuple(item for item in os.environ.items() if item[0].startswith(("AWS_", "GOOGLE_")))
    if _first_user() != os.getpid():  # The client's threads are gone, so it would wait for ever.
        raise ResizeError("a process that was forked after a bucket was used cannot use one; start it with 'spawn'")
    with _connecting:
        store = _client(bucket, settings)
    try:
        return request(store, key)
    except Exception as error:
        if isinstance(error, OSError) and error.errno:  # It is about a file on this machine.
            raise
        raise _failure(url, verb, error) from None


_connecting, _first_user = threading.Lock(), cache(os.getpid)


@lru_cache(maxsize=16)
def _client(bucket: str, settings: object) -> Any:
    """Return the client of a bucket. A new one is made whenever the environment's `settings` differ."""
    try:
        from obstore.store import GCSStore, S3Store

        scheme, _, name = bucket.partition("://")
        return GCSStore(name) if scheme == "gs" else S3Store(name, **_aws_settings())
    except ImportError as error:
        raise missing_extra("a bucket", "cloud") from error
    except Exception as error:
        cause = f"cannot set up the client for {bucket} ({type(error).__name__})"
        raise ResumableError(f"{cause}; check its name, the credentials and any profile") from None


def _aws_settings() -> dict[str, Any]:
    """Find the keys, the region and the endpoint as Amazon's own tools do, since obstore reads no profile."""
    import botocore.session

    session = botocore.session.get_session()
    credentials, environment = session.get_credentials(), os.environ

    def current_keys() -> dict[str, Any]:
        key, secret, token, *_ = credentials.get_frozen_credentials()
        expiry = datetime.now(UTC) + _KEY_LIFETIME
        return {"access_key_id": key, "secret_access_key": secret, "token": token, "expires_at": expiry}

    settings = {
        "region": environment.get("AWS_REGION") or session.get_config_variable("region"),
        "endpoint": environment.get("AWS_ENDPOINT_URL_S3")
        or environment.get("AWS_ENDPOINT_URL")
        or session.get_scoped_config().get("endpoint_url"),
        "credential_provider": credentials and current_keys,
        "skip_signature": not credentials,  # A public bucket needs no keys.
        # Only an endpoint that the user names can be plain HTTP.
        "client_options": {"allow_http": True, "timeout": environment.get("AWS_TIMEOUT", "30s")},
    }
    return {name: value for name, value in settings.items() if value}


def _failure(url: str, verb: str, error: Exception) -> ResizeError:
    kind, text = type(error).__name__, str(error)
    status = re.search(r"status code: (\d{3}[A-Za-z ]*)", text)
    code = re.search(r"<Code>([A-Za-z]{1,40})</Code>", text)
    if kind == "AlreadyExistsError":
        return TakenError(url)
    if kind == "PreconditionError":
        return _changed(url)
    cause, advice = "the connection failed", "check the network and the endpoint, then run again"
    if kind == "InvalidPathError":
        cause, advice = "a key has an empty part, a dot for a part, or a control character", "rename that object"
    elif code and code[1] == "NoSuchBucket":
        cause, advice = "there is no such bucket", "check its name"
    elif isinstance(error, FileNotFoundError):
        return _AbsentError(f"cannot {verb} {url}: it was not found; check the URL")
    elif status and status[1].startswith("416"):
        return _PastEndError(f"cannot {verb} {url}: it is shorter than it was")
    elif "redirect" in text.partition("Debug source")[0].lower():
        cause, advice = "the bucket is in another region", "set AWS_REGION"
    elif status:
        cause = f"the server answers {status[1].strip()}" + (f", {code[1]}" if code else "")
        advice = "check the credentials, the region and the permissions" if status[1] < "405" else "run again later"
    elif re.search("timed? ?out", text, re.IGNORECASE):
        cause = "the request timed out"
    is_forbidden = status and status[1].startswith(("401", "403"))
    return (ForbiddenError if is_forbidden else ResumableError)(f"cannot {verb} {url}: {cause}; {advice}")
