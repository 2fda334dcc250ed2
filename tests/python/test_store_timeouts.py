"""An object store that does not answer ends a run after its timeout. The stores here are mocks on the loopback."""

import contextlib
import http.server
import json
import socket
import subprocess
import sys
import threading
import urllib.parse

import pandas as pd
import pytest

from support import SHOAL, command

ROWS = pd.DataFrame({"label": [0, 1] * 20, "user": ["a", "b"] * 20})
FILES = {"rows.csv": ROWS.to_csv(index=False).encode(), "rows.parquet": ROWS.to_parquet()}
PROGRAMS = {"plug-in": (SHOAL,), "pyarrow": (sys.executable, "-m", "shoal")}


def url(port, path):
    return f"gs://anonymous@bucket/{path}?endpoint_override=127.0.0.1:{port}&scheme=http"


@contextlib.contextmanager
def serving(ranges):
    """Google's JSON API, as far as it takes to read FILES. It falls silent after that many reads of a range.

    With None, it sends no file at all.
    """
    left, ended = iter(range(ranges or 0)), threading.Event()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            name = urllib.parse.urlsplit(self.path).path.rpartition("/")[2]
            content, headers = FILES[name], {}
            if "alt=media" not in self.path:
                content = json.dumps({"bucket": "bucket", "name": name, "size": len(content), "generation": 1}).encode()
            elif ranges is None or ("Range" in self.headers and next(left, None) is None):
                ended.wait()
                return
            elif wanted := self.headers["Range"]:
                first, _, last = wanted.removeprefix("bytes=").partition("-")
                last = min(int(last or len(content)), len(content) - 1)
                headers["Content-Range"] = f"bytes {first}-{last}/{len(content)}"
                content = content[int(first) : last + 1]
            self.send_response(206 if headers else 200)
            for key, value in {**headers, "Content-Length": len(content)}.items():
                self.send_header(key, str(value))
            self.end_headers()
            with contextlib.suppress(ConnectionError):
                self.wfile.write(content)

        def log_message(self, *arguments):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield server.server_port
        finally:
            ended.set()
            server.shutdown()
            thread.join()


def run(program, *words, status):
    result = subprocess.run([*PROGRAMS[program], *words], capture_output=True, text=True, timeout=100)
    assert result.returncode == status, result.stderr
    return result


@pytest.mark.parametrize("program", PROGRAMS)
@pytest.mark.parametrize("name", FILES)
def test_rows_are_read_from_a_store_that_answers(name, program):
    with serving(ranges=100) as port:
        assert run(program, "inspect", url(port, name), status=0).stdout.startswith("40 rows")


@pytest.mark.parametrize("program", PROGRAMS)
@pytest.mark.parametrize(("name", "ranges"), [("rows.csv", None), *(("rows.parquet", count) for count in range(3))])
def test_a_store_that_falls_silent_is_given_up(name, ranges, program):
    with serving(ranges) as port:
        said = run(program, "train", url(port, name), "--timeout", "1", status=2).stderr
    assert f"{name}: cannot be read" in said
    assert "nothing came for 1 s" in said


@pytest.mark.parametrize("listens", [True, False])
@pytest.mark.parametrize("flag", ["", "--out", "--resume-from", "--warm-start"])
def test_a_store_that_never_answers_is_given_up(flag, listens, monkeypatch):
    monkeypatch.setenv("SHOAL_PYTHON", sys.executable)
    ROWS.to_csv("rows.csv", index=False)
    with socket.socket() as store:
        store.bind(("127.0.0.1", 0))
        if listens:
            store.listen()
        place = url(store.getsockname()[1], "run")
        words = ("rows.csv", flag, place) if flag else (place,)
        said = command("train", *words, "--timeout", 1, status=1 if flag else 2).stderr
    assert said.startswith("error: gs://bucket/run: cannot")
    assert "nothing came for 1 s" in said or not listens
