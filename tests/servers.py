"""A server on a free port of loopback, and a client for it."""

import contextlib
import http.client
import json
import re
import socket
import subprocess
import tempfile
from pathlib import Path

from support import SHOAL, wait_until


class Server:
    def __init__(self, process, log):
        self.process, self.log = process, log.read_text
        wait_until(lambda: "serving " in self.log() or process.poll() is not None)
        assert process.poll() is None, self.log()
        self.port = int(re.search(r"at http://\S+:(\d+)", self.log())[1])

    def connect(self):
        return contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=30))

    def open_socket(self):
        return socket.create_connection(("127.0.0.1", self.port), timeout=30)

    def send(self, path, body=None, status=200, **headers):
        """A body makes it a POST. One that is no bytes is sent as JSON."""
        with self.connect() as connection:
            data = body if body is None or isinstance(body, bytes) else json.dumps(body)
            connection.request("GET" if body is None else "POST", path, data, headers)
            response = connection.getresponse()
            text = response.read().decode()
        assert response.status == status, text
        return json.loads(text) if response.headers["Content-Type"] == "application/json" else text

    def predict(self, rows, **others):
        return self.send("/predict", {"rows": rows, **others})["predictions"]

    def version(self):
        return self.send("/columns")["version"]


@contextlib.contextmanager
def serving(folder, *flags, program=None, env=None):
    words = [str(word) for word in program or (SHOAL, "serve", folder, "--port", 0, *flags)]
    with tempfile.NamedTemporaryFile() as log, subprocess.Popen(words, stderr=log, env=env) as process:
        try:
            yield Server(process, Path(log.name))
        finally:
            process.kill()


def records(frame):
    """Returns the rows as JSON has them, with None for a missing value."""
    return json.loads(frame.to_json(orient="records", double_precision=15)) or [{}] * len(frame)
