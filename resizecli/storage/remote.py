"""Inputs in buckets and on web servers: telling what a URL names, listing a prefix, and fetching files."""

import os
import re
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from email.utils import parsedate_to_datetime
from functools import lru_cache
from itertools import accumulate, islice
from pathlib import Path
from typing import Any, Literal

from resizecli import __version__, buckets
from resizecli.formats import companions, files, parts, registry, table
from resizecli.formats.files import Input
from resizecli.formats.registry import is_archive_name
from resizecli.messages import ResizeError, ResumableError, missing_extra
from resizecli.paths import is_bucket
from resizecli.storage.members import START_BYTES, Member

_SNIFFED_AT_ONCE = 256
_PATIENCE_SECONDS = 30
_PIECE_BYTES = 1 << 20
_PASSING_FAULTS = (408, 429, 500, 502, 503, 504)
_TRIES = 4
_BIDS_DEPTH = 5  # of a scan in its dataset
_IN_A_STORE = re.compile(r"(^|/)(zarr\.json|\.z[a-z]+|(c[./])?\d+([./]\d+)+)$")


def kind_of(source: Input) -> Literal["store", "archive", "file", "prefix"]:
    """Tell what a URL names. The server is asked only if the name does not say."""
    url = source.location
    if not (is_bucket(url) or url.lower().startswith(("http://", "https://"))):
        raise ResizeError("only s3, gs, http and https URLs are read; give one of those, or download it first")
    if is_archive_name(source.name):
        return "archive"
    if registry.is_store_name(source.name):
        return "store"
    if url.count("/") > 2 and (registry.by_name(source.name) or table.by_name(source.name)):
        return "file"
    if is_bucket(url):
        return "store" if store_time(url) is not None else "file" if buckets.head(url) else "prefix"
    lies_in_store = any(map(registry.is_store_name, url.split("/")))
    return "store" if lies_in_store or files.is_store(source) else "file"


def store_time(url: str) -> int | None:
    """Return when the store at a URL in a bucket was finished, or None if there is none."""
    found = buckets.each(buckets.head, (f"{url}/{marker}" for marker in registry.stores().folder_markers))
    return max((each.time for each in found if each), default=None)


def listing(prefix: str, enters: Callable[[str], bool], takes: Callable[[str], bool]) -> Iterator[Member | str]:
    """Yield the objects under a prefix that `takes` allows, and the path of each store, which is not looked into.

    Both are given paths. A folder that `enters` refuses is skipped, unless it is a store.
    """
    found = _listing(prefix, enters, takes)
    while some := list(islice(found, _SNIFFED_AT_ONCE)):
        unknown = [each for each in some if isinstance(each, Member) and parts.needs_start(each.name)]
        starts = dict(zip(unknown, buckets.each(_with_start, unknown), strict=True))
        yield from (starts.get(each, each) if isinstance(each, Member) else each for each in some)


def _listing(prefix: str, enters: Callable[[str], bool], takes: Callable[[str], bool]) -> Iterator[Member | str]:
    enters, is_store = lru_cache(64)(enters), lru_cache(64)(lambda path: store_time(f"{prefix}/{path}") is not None)
    after, skipped = "", None
    while True:
        page = next(buckets.pages(prefix, after), [])
        for found in page:
            path = found.url.removeprefix(prefix)[1:]
            # Some programs mark a folder with an empty object of its name.
            if (skipped and path.startswith(f"{skipped}/")) or not (
                found.size or re.search(r"[^/]\.(?!zarr$)[^./]+$", path)
            ):
                continue
            skipped, may_be_in_store = None, _IN_A_STORE.search(path)
            for folder in accumulate(path.split("/")[:-1], "{}/{}".format):
                is_named = registry.is_store_name(folder.rpartition("/")[2])
                if (is_named or may_be_in_store) and is_store(folder):
                    yield from [folder] if takes(folder) else []
                elif enters(folder):
                    continue
                skipped = folder
                break
            if not skipped and takes(path):
                yield Member(path, found.size, found.time, found)
        if len(page) < buckets.PAGE:
            return
        after = buckets.past(f"{prefix}/{skipped}") if skipped else page[-1].url


def _with_start(member: Member) -> Member:
    try:
        return member._replace(start=buckets.part_of(member.handle, 0, START_BYTES))
    except ResizeError as error:
        return member._replace(fault=str(error))


def related(urls: Iterable[str]) -> list[buckets.Object]:
    """Return the objects at these URLs, and those beside them that have the same stems."""
    stems, starts = set[tuple[str, str]](), set[str]()
    for folder, _, name in (url.rpartition("/") for url in urls):
        stems.add((folder, stem := parts.stem_of(name)))
        starts.add(f"{folder}/{stem}." if name.startswith(f"{stem}.") else f"{folder}/{name[:-1]}")
        starts |= {f"{folder}/bv"} if stem == "data" else set()
    found = ((each, *each.url.rpartition("/")[::2]) for each in buckets.starting_with(starts))
    return list(dict.fromkeys(each for each, folder, name in found if (folder, parts.stem_of(name)) in stems))


def required(url: str) -> buckets.Object:
    if found := buckets.head(url):
        return found
    raise ResizeError("there is no such object; check the URL")


def fetch_named(address: str, path: Path) -> None:
    """Copy a file that the user has named. From a bucket, its data and companions come too."""
    if not is_bucket(address):
        download(address, path)
        return
    fetch(found := required(address), path)
    folder = address.rpartition("/")[0]
    with suppress(buckets.ForbiddenError):  # Many may read an object who may not list its neighbours.
        for other in related([address]):
            name = other.url.rpartition("/")[2]
            is_header = registry.is_data_name(path.name) and name.lower().endswith((".hdr", ".hdr.gz"))
            if other != found and (is_header or parts.role_of(name, b"", False).gives):
                fetch(other, path.with_name(name))
        for other in buckets.under(address.removesuffix(path.suffix)) if path.suffix.lower() == ".mrxs" else ():
            fetch(other, path.parent / other.url.removeprefix(folder)[1:])
    for file in companions.input_files(path):
        is_lacking = file.is_relative_to(path.parent) and ".." not in file.parts and not file.exists()
        if is_lacking and (data := buckets.head(f"{folder}/{file.relative_to(path.parent).as_posix()}")):
            fetch(data, file)


def fetch_inherited(url: str, path: Path) -> None:
    """Copy what a BIDS scan may inherit from the folders above it to the same places above its copy."""
    scan = path.name
    for folder in islice(path.parents, min(_BIDS_DEPTH, url.count("/") - 2)):
        url = url.rpartition("/")[0]
        for found in _objects_in(url, int(time.monotonic()) // 60):
            if parts.may_be_inherited(name := found.url.rpartition("/")[2], scan) and not (folder / name).exists():
                fetch(found, folder / name)


@lru_cache(maxsize=32)  # All the scans of a dataset ask about its root.
def _objects_in(folder: str, minute: int) -> list[buckets.Object]:
    with suppress(buckets.ForbiddenError):
        return buckets.entries(folder)[1]
    return []


def fetch(found: buckets.Object, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    buckets.download(found, path)
    os.utime(path, ns=(found.time, found.time))


def download(address: str, path: Path) -> None:
    """Copy a file from a web server. obstore would refuse an answer that does not announce its length."""
    try:
        import requests
        from urllib3.util import Retry
    except ImportError as error:
        raise missing_extra("reading a file from a URL", "cloud") from error

    retry: Any = Retry(_TRIES, status_forcelist=_PASSING_FAULTS, backoff_factor=0.2, raise_on_status=False)
    settings: dict[str, Any] = {"timeout": _PATIENCE_SECONDS, "verify": os.environ.get("SSL_CERT_FILE", True)}
    try:
        with requests.Session() as session:
            session.mount(address.partition(":")[0].lower(), requests.adapters.HTTPAdapter(max_retries=retry))
            session.headers["User-Agent"] = f"resizecli/{__version__}"
            with session.get(address, stream=True, **settings) as answer, path.open("xb") as file:
                if answer.status_code != 200:
                    raise ResumableError(f"the server answers {answer.status_code}; check the URL and any login")
                file.writelines(answer.iter_content(_PIECE_BYTES))
    except requests.RequestException as error:  # Its text quotes the URL, with any signature.
        cause = f"it cannot be fetched ({type(error).__name__})"
        raise ResumableError(f"{cause}; check the URL and the network, then run again") from None
    changed = 0.0  # A file of unknown age is never newer than its output.
    with suppress(ValueError, OverflowError):
        changed = parsedate_to_datetime(answer.headers.get("Last-Modified", "")).timestamp()
    os.utime(path, (changed, changed))
