"""An S3 server on loopback, behind a proxy that can be told to misbehave. No client can look for a cloud elsewhere."""

import http.client
import http.server
import json
import os
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from urllib.parse import unquote

KEY, SECRET, TOKEN = "AKIAMADEUPKEY", "made-up-secret", "made-up-token"
_MOTO = """
import logging, sys
from moto.server import ThreadedMotoServer
logging.disable()
server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
server.start()
print(server.get_host_and_port()[1], flush=True)
sys.stdin.read()
"""

# This port is ours for the whole suite. It refuses connections unless a test has asked for the server.
_socket = socket.socket()


def hold_clouds_to_loopback():
    """Give this process, and all that it starts, an endpoint on loopback and made-up keys."""
    _socket.bind(("127.0.0.1", 0))
    endpoint = f"http://127.0.0.1:{_socket.getsockname()[1]}"
    for name in [name for name in os.environ if name.startswith(("AWS_", "GOOGLE_", "BOTO_"))]:
        del os.environ[name]
    account = {
        "gcs_base_url": endpoint,
        "disable_oauth": True,
        "client_email": "",
        "private_key": "",
        "private_key_id": "",
    }
    os.environ.update(
        AWS_ENDPOINT_URL=endpoint,
        AWS_REGION="us-east-1",
        AWS_ACCESS_KEY_ID=KEY,
        AWS_SECRET_ACCESS_KEY=SECRET,
        AWS_SESSION_TOKEN=TOKEN,
        AWS_EC2_METADATA_DISABLED="true",
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
        GOOGLE_SERVICE_ACCOUNT_KEY=json.dumps(account),
        GOOGLE_ALLOW_HTTP="true",
        no_proxy=",".join(filter(None, ["127.0.0.1", os.environ.get("no_proxy")])),
    )


class Request(http.server.BaseHTTPRequestHandler):
    """One request to the proxy. A fault is a function that takes it, and returns True if it has dealt with it."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle_any(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.key = unquote(self.path.partition("?")[0]).strip("/").partition("/")[2]
        self.server.requests.append((self.command, self.key))
        with suppress(OSError):  # The client may have been killed.
            if not self.server.fault(self):
                self.answer(*self.forward())

    do_GET = do_PUT = do_POST = do_HEAD = do_DELETE = handle_any

    def forward(self):
        connection = http.client.HTTPConnection("127.0.0.1", self.server.behind)
        try:
            connection.request(self.command, self.path, self.body, dict(self.headers))
            answer = connection.getresponse()
            return answer.status, answer.read(), answer.getheaders()
        finally:
            connection.close()

    def answer(self, status, body=b"", headers=(), sent=None):
        """With `sent`, the connection closes after so many bytes of the body."""
        self.send_response_only(status)
        fields = {name.lower(): value for name, value in headers}
        fields = {"content-length": len(body)} | {name: value for name, value in fields.items() if name != "connection"}
        for name, value in fields.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body[:sent])
        self.close_connection = sent is not None
        return True

    def log_message(self, *arguments):
        pass


class Proxy(http.server.ThreadingHTTPServer):
    request_queue_size = 256

    def reset(self):
        self.requests, self.fault = [], lambda request: False

    def handle_error(self, request, client_address):
        """Say nothing of a client that has hung up."""


@contextmanager
def served():
    """Start moto and the proxy, and yield the proxy."""
    with subprocess.Popen([sys.executable, "-c", _MOTO], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as moto:
        proxy = Proxy(_socket.getsockname(), Request, bind_and_activate=False)
        proxy.socket.close()
        proxy.socket, proxy.behind = _socket, int(moto.stdout.readline())
        proxy.reset()
        proxy.server_activate()
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()
            moto.kill()
