"""The server refuses bad requests quickly and clearly, guards its port, and stops without losing an answer."""

import contextlib
import http.client
import json
import os
import signal
import sys

import pytest

from labelled_rows import make_visits
from servers import serving
from support import command, wait_until

ROW = {"user": "u1", "item": "i2", "price": 3.5}
BODY = json.dumps({"rows": [ROW]}).encode()
HEAD = b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % len(BODY)


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    folder = tmp_path_factory.mktemp("small")
    make_visits()[["click", *ROW]].to_csv(folder / "rows.csv", index=False)
    command("train", folder / "rows.csv", "--model", "deepfm", "--epochs", 1, "--out", folder / "run")
    return folder / "run"


@pytest.fixture(scope="module")
def server(small):
    with serving(small, "--max-rows", 5, "--max-body", 2000) as started:
        yield started


def answer_on(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    with response:
        return response.status, json.loads(response.read())


def tensor(name, data, datatype="BYTES", shape=None):
    return {"name": name, "datatype": datatype, "shape": shape or [len(data)], "data": data}


@pytest.mark.parametrize(
    ("path", "body", "status", "message"),
    [
        ("/predict", b"", 400, "JSON"),
        ("/predict", b'{"rows": [{"user": "u1"', 400, "JSON"),
        ("/predict", BODY + b"{}", 400, "JSON"),
        ("/predict", b'{"rows": [{"user": "\xff"}]}', 400, "UTF-8"),
        ("/predict", b'{"rows": [' + b'{"a":' * 100 + b"1" + b"}" * 100 + b"]}", 400, "deep"),
        ("/predict", b'{"rows": [], "rows": []}', 400, '"rows" twice'),
        ("/predict", [ROW], 400, "JSON object"),
        ("/predict", {"row": [ROW]}, 400, "Did you mean rows?"),
        ("/predict", {"shared": ROW}, 400, 'lacks "rows"'),
        ("/predict", {"rows": ROW}, 400, "must be a list"),
        ("/predict", {"rows": [ROW, [1, 2]]}, 400, "row 2 must be an object"),
        (
            "/predict",
            {"rows": [{"usre": 1, "item": 2, "price": 3}]},
            400,
            "lacks the column user. Check the spelling of usre.",
        ),
        ("/predict", {"rows": [ROW, {**ROW, "price": "low"}]}, 400, 'row 2: column "price"'),
        ("/predict", {"rows": [{**ROW, "item": ["a", "b"]}]}, 400, '"item" holds a list'),
        ("/predict", {"rows": [ROW], "shared": {"user": 1}}, 400, "shared, and also in row 1"),
        ("/predict", {"rows": [ROW] * 6}, 413, "limit of 5 rows"),
        ("/predict", b" " * 2001, 413, "limit of 2,000 bytes"),
        ("/predict", None, 405, "takes POST"),
        ("/score", {}, 404, "/predict"),
        ("/v2/models/m/infer", {}, 400, "inputs"),
        ("/v2/models/m/infer", b"[" * 100 + b"]" * 100, 400, "deep"),
        ("/v2/models/m/infer", {"inputs": [tensor("user", ["a"], shape=[4, 2**62])]}, 400, "the shape"),
        ("/v2/models/m/infer", {"inputs": [tensor("user", ["a", "b"], shape=[1])]}, 400, "more values than"),
        ("/v2/models/m/infer", {"inputs": [tensor("user", ["a"], shape=[2**60])]}, 413, "limit of 5 rows"),
        ("/v2/models/m/infer", {"inputs": [tensor("user", ["a"], "TEXT")]}, 400, 'no datatype "TEXT"'),
        ("/v2/models/m/infer", {"inputs": [tensor("user", [1, 2]), tensor("item", [1, 2, 3])]}, 400, "another has 2"),
        ("/v2/models/m/versions/1/infer", {}, 404, "is not served"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_request_is_refused_and_changes_nothing(server, path, body, status, message):
    before = server.predict([ROW])
    assert message in server.send(path, body, status)["error"]
    assert server.predict([ROW]) == before


def test_what_is_not_plain_http_is_refused(server):
    assert "headers are over" in server.send("/health", None, 431, Cookie="x" * 20_000)["error"]
    assert "compressed" in server.send("/predict", BODY, 415, **{"Content-Encoding": "gzip"})["error"]
    assert "localhost" in server.send("/predict", BODY, 403, Host="shop.example")["error"]
    for request, status in ((b"\x16\x03\x01 hello\r\n\r\n", 400), (HEAD.replace(b"h: ", b"h: 99999"), 413)):
        with server.open_socket() as connection:
            connection.sendall(request)
            assert answer_on(connection)[0] == status


def test_requests_may_come_in_chunks_and_a_row_may_leave_out_a_value(server):
    with server.connect() as connection:
        connection.request("POST", "/predict", iter([BODY[:9], BODY[9:]]))
        assert json.load(connection.getresponse())["predictions"] == server.predict([ROW])
    assert server.predict([ROW, {"user": "u1"}]) == server.predict([ROW, {"user": "u1", "item": None, "price": None}])
    assert server.predict([]) == []


def test_slow_clients_hold_up_nobody_and_time_out(small):
    with serving(small, "--threads", 1, "--timeout", 1) as server, contextlib.ExitStack() as stack:
        slow = [stack.enter_context(server.open_socket()) for _ in range(2)]
        slow[0].sendall(HEAD[:20])
        slow[1].sendall(HEAD + BODY[:5])
        assert server.predict([ROW])
        assert [answer_on(each) for each in slow] == [(408, {"error": "the request did not arrive within 1 s."})] * 2


def test_connections_beyond_the_limit_are_refused(small):
    with serving(small, "--max-connections", 1, "--threads", 1) as server, server.open_socket() as first:
        assert "limit of 1 connection" in server.send("/health", None, 503)["error"]
        first.sendall(HEAD + BODY)
        assert answer_on(first)[0] == 200


def test_a_token_guards_all_but_the_health_checks(small):
    assert "SHOAL_TOKEN" in command("serve", small, "--host", "0.0.0.0", status=2).stderr
    with serving(small, env={**os.environ, "SHOAL_TOKEN": "open-sesame"}) as server:
        assert server.send("/health") == {"ready": True}
        for path, body in (("/predict", BODY), ("/columns", None), ("/metrics", None), ("/v2", None)):
            server.send(path, body, 401)
            server.send(path, body, 401, Authorization="Bearer open-sesamE")
            server.send(path, body, Authorization="Bearer open-sesame", Host="shop.example")
        assert "open-sesame" not in server.log()


def test_wrong_flags_and_folders_are_named(small, server):
    for arguments, message in (
        ((small, "--port", server.port), "cannot listen on 127.0.0.1"),
        ((small, "--port", 70_000), "--port"),
        ((small, "--max-rows", 0), "--max-rows"),
        (("nowhere",), "nowhere"),
    ):
        assert message in command("serve", *arguments, status=2).stderr


@pytest.mark.parametrize("from_python", [False, True])
def test_sigterm_lets_a_request_that_has_begun_end(small, from_python):
    program = from_python and (sys.executable, "-c", f"import shoal; shoal.serve({str(small)!r}, port=0)")

    def is_closed():
        with contextlib.suppress(ConnectionError), server.open_socket():
            return False
        return True

    with serving(small, program=program) as server, server.open_socket() as begun, server.open_socket() as idle:
        expected = server.predict([ROW])
        begun.sendall(HEAD + BODY[:5])
        server.process.send_signal(signal.SIGTERM)
        wait_until(is_closed)
        assert idle.recv(1) == b""
        begun.sendall(BODY[5:])
        assert answer_on(begun)[1]["predictions"] == expected
        assert server.process.wait(30) == (143 if from_python else 0)
