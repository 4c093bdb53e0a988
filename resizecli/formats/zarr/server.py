"""Fetching a store's files over HTTP, within limits of size and time.

TensorStore's own driver takes 204 and 304 for a missing chunk, ignores Retry-After, and holds a body of any size.
"""

import gzip
import http.client
import io
import re
import socket
import ssl
import threading
import time
import zlib
from base64 import b64encode
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from email.utils import parsedate_to_datetime
from functools import cache, partial
from http import HTTPStatus
from itertools import count
from typing import Any
from urllib.parse import SplitResult, quote, unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

from resizecli import __version__
from resizecli.frozen import cached_property
from resizecli.messages import ResumableError, one_line

_PATIENCE_SECONDS = 30
_LEAST_BYTES = 100_000  # that an unfinished answer must bring in that time
_MOST_TIMEOUTS = 2
_PAUSES = (0.2, 0.5, 1, 2)  # in seconds, before each further try
_MOST_WAITS, _MOST_WAITING_SECONDS = 20, 120  # for one file, at the server's request
_PASSING_FAULTS = (408, 429, 500, 502, 503, 504)
_PIECE_BYTES = 256 << 10
_ABSENT_KEY = "no-such-file"
_URL_SYNTAX = "/%?:@!$&'()*+,;=[]"
_WEB_PAGE = re.compile(rb"\s*<(!doctype html|html)", re.IGNORECASE)


class _BadAnswerError(Exception):
    """An answer that asking again would not change."""


class _BusyError(Exception):
    def __init__(self, response: http.client.HTTPResponse) -> None:
        super().__init__(f"the server answers {response.status} {response.reason}")
        self.seconds = _seconds_until(response.getheader("Retry-After", ""))


class Server:
    """The files under a URL. Any thread may read them, and connections stay open until `close`."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._idle: deque[http.client.HTTPConnection] = deque()
        self._closed = threading.Event()
        self._quiet_until = 0.0  # a request to wait holds for every thread

    def close(self) -> None:
        self._closed.set()
        while self._idle:
            self._idle.pop().close()

    def read(self, key: str, most: int, start: int | None = None) -> bytes | None:
        """Return a file as `Folder.read` does."""
        answer = self._fetch(key, most, start)
        if answer == HTTPStatus.FORBIDDEN and not self.forbids_absent_files:
            raise _cannot_fetch(key, "the server answers 403 Forbidden")
        return answer if isinstance(answer, bytes) else None

    def folders(self, key: str) -> list[str]:
        """Return none, since a server cannot be asked for them."""
        return []

    def names(self, key: str) -> Iterator[str]:
        return iter(())

    @cached_property
    def forbids_absent_files(self) -> bool:
        """S3 answers 403 in place of 404 to those who may not list its files."""
        return self._fetch(_ABSENT_KEY, _PIECE_BYTES, None) == HTTPStatus.FORBIDDEN

    def _fetch(self, key: str, most: int, start: int | None) -> bytes | int:
        try:
            try:
                connection = self._idle.pop()
            except IndexError:
                connection = self._route.connect()
            try:
                return self._retry(connection, key, most, start)
            finally:
                self._idle.append(connection)
                if self._closed.is_set():
                    connection.close()
        except (_BadAnswerError, _BusyError, OSError, ValueError, http.client.HTTPException) as error:
            is_slow = isinstance(error, TimeoutError)
            cause = f"timed out: the server sent little or nothing for {_PATIENCE_SECONDS} s" if is_slow else None
            raise _cannot_fetch(key, cause or one_line(error)) from error

    @cached_property
    def _route(self) -> "_Route":
        return _Route(urlsplit(self._url))

    def _retry(self, connection: http.client.HTTPConnection, key: str, most: int, start: int | None) -> bytes | int:
        """Ask again after each fault that may pass, until the tries or the time for waiting run out."""
        pauses, timeouts, waits, waited, pause = iter(_PAUSES), count(1), count(1), 0.0, 0.0
        while not self._closed.wait(max(pause, self._quiet_until - time.monotonic())):
            try:
                return _ask(connection, self._route, key, most, start)
            except (_BusyError, OSError, http.client.HTTPException) as error:
                if isinstance(error, _BusyError) and error.seconds is not None:
                    pause = max(error.seconds, _PAUSES[0])
                    waited += pause
                    if next(waits) > _MOST_WAITS or waited > _MOST_WAITING_SECONDS:
                        raise _BadAnswerError(f"{error}, and asks to wait {pause:.0f} s more") from error
                    self._quiet_until = max(self._quiet_until, time.monotonic() + pause)
                    continue
                pause = next(pauses, 0)
                if not pause or (isinstance(error, TimeoutError) and next(timeouts) == _MOST_TIMEOUTS):
                    raise
        raise _BadAnswerError("the run has stopped")


def _cannot_fetch(key: str, cause: str) -> ResumableError:
    return ResumableError(f"cannot fetch {key} ({cause}); check the URL and the network, then run again")


class _Route:
    """The way to a URL's server, which is through a proxy if the environment names one."""

    def __init__(self, url: SplitResult) -> None:
        self._url, self._host = url, url.netloc.rpartition("@")[2]
        self._proxy = _proxy_for(url.scheme, self._host)
        self._is_relayed = self._proxy is not None and url.scheme == "http"  # https goes through a tunnel
        self.headers = {"User-Agent": f"resizecli/{__version__}", **_login(url, "Authorization")}
        if self._proxy and self._is_relayed:
            self.headers |= _login(self._proxy, "Proxy-Authorization")

    def connect(self) -> http.client.HTTPConnection:
        host = self._proxy.netloc.rpartition("@")[2] if self._proxy else self._host
        if self._url.scheme == "http":
            return http.client.HTTPConnection(host, timeout=_PATIENCE_SECONDS)
        connection = http.client.HTTPSConnection(host, timeout=_PATIENCE_SECONDS, context=_tls())
        if self._proxy:
            connection.set_tunnel(self._host, headers=_login(self._proxy, "Proxy-Authorization"))
        return connection

    def target(self, key: str) -> str:
        path = f"{self._url.path.rstrip('/')}/{quote(key)}" + (f"?{self._url.query}" if self._url.query else "")
        return (f"http://{self._host}" if self._is_relayed else "") + quote(path, safe=_URL_SYNTAX)


def _proxy_for(scheme: str, host: str) -> SplitResult | None:
    proxy = getproxies().get(scheme)
    return None if not proxy or proxy_bypass(host) else urlsplit(proxy if "//" in proxy else f"//{proxy}")


def _login(url: SplitResult, header: str) -> dict[str, str]:
    """Return the header for a name and password that are a part of a URL."""
    pair = unquote(f"{url.username}:{url.password or ''}").encode()
    return {header: f"Basic {b64encode(pair).decode()}"} if url.username else {}


@cache
def _tls() -> ssl.SSLContext:
    return ssl.create_default_context()


def _ask(connection: http.client.HTTPConnection, route: _Route, key: str, most: int, start: int | None) -> bytes | int:
    """Return the bytes, or a status that may mean that there is no such file."""
    headers = dict(route.headers)
    if start is not None:
        headers["Range"] = f"bytes={start}" if start < 0 else f"bytes={start}-{start + most - 1}"
    connection.response_class = partial(_response, most)  # type: ignore[assignment]
    try:
        connection.request("GET", route.target(key), headers=headers)
        with connection.getresponse() as response:
            if response.status in (HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND):
                response.read(_PIECE_BYTES)
                if not response.isclosed():  # the rest of this answer would be taken for the next
                    connection.close()
                return response.status
            _check_status(response, start)
            return _body(response, most)
    except BaseException:
        connection.close()  # it opens again for the next request
        raise


def _check_status(response: http.client.HTTPResponse, start: int | None) -> None:
    if response.status in _PASSING_FAULTS:
        raise _BusyError(response)
    if start is not None and response.status == 200:
        raise _BadAnswerError("the server does not answer range requests, which shards need, or it wants a login")
    if response.status != (200 if start is None else 206):
        raise _BadAnswerError(f"the server answers {response.status} {response.reason}")
    if start is not None and start >= 0 and not response.getheader("Content-Range", "").startswith(f"bytes {start}-"):
        raise _BadAnswerError("the server answers range requests with other bytes")


def _body(response: http.client.HTTPResponse, most: int) -> bytes:
    stream = gzip.GzipFile(fileobj=response) if response.getheader("Content-Encoding") == "gzip" else response
    body = io.BytesIO()
    try:
        while piece := stream.read(_PIECE_BYTES):
            if body.tell() + len(piece) > most:
                raise _too_long(most)
            body.write(piece)
    except (EOFError, zlib.error) as error:
        raise ConnectionError("the answer's gzip stream is damaged") from error
    if response.length:
        raise ConnectionError("the answer ends early")
    if _WEB_PAGE.match(data := body.getvalue()):
        raise _BadAnswerError("the server sends a web page, such as one for logging in")
    return data


def _too_long(most: int) -> _BadAnswerError:
    return _BadAnswerError(f"the answer is larger than this file can be, which is {most:,} bytes")


def _seconds_until(retry_after: str) -> float | None:
    if retry_after.strip().isdecimal():
        return float(retry_after)
    with suppress(ValueError, OverflowError):
        return parsedate_to_datetime(retry_after).timestamp() - time.time()
    return None


def _response(most: int, sock: socket.socket, *arguments: Any, **keywords: Any) -> http.client.HTTPResponse:
    response = http.client.HTTPResponse(sock, *arguments, **keywords)
    response.fp = io.BufferedReader(_Metered(response.fp.detach(), most))
    return response


class _Metered(io.RawIOBase):
    """The bytes of one answer, with its headers. A socket's own time-out misses a server that drips them for ever."""

    def __init__(self, stream: io.RawIOBase, most: int) -> None:
        self._stream, self._most = stream, most
        self._total = self._total_at_mark = 0
        self._mark = time.monotonic()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        if self._total - self._total_at_mark >= _LEAST_BYTES:
            self._total_at_mark, self._mark = self._total, time.monotonic()
        if time.monotonic() - self._mark > _PATIENCE_SECONDS:
            raise TimeoutError
        if self._total > 2 * (self._most + _PIECE_BYTES):  # with ample room for headers and framing
            raise _too_long(self._most)
        received = self._stream.readinto(buffer) or 0
        self._total += received
        return received

    def close(self) -> None:
        self._stream.close()
        super().close()
