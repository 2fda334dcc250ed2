"""A server takes each new model in its folder, and keeps the old one when the new one is damaged."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import shoal
from labelled_rows import make_visits
from servers import records, serving
from support import command, wait_until

ROWS = make_visits(200, 1)[["user", "item", "price"]]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """Two models that differ in their kind, their columns and all their scores."""
    folder = tmp_path_factory.mktemp("models")
    make_visits()[["click", *ROWS]].to_csv(folder / "rows.csv", index=False)
    for name, flags in (("deepfm", ()), ("fm", ("--ignore", "user"))):
        command("train", folder / "rows.csv", "--model", name, *flags, "--epochs", 2, "--out", folder / name)
    return [shoal.load(folder / name) for name in ("deepfm", "fm")]


def test_a_hundred_swaps_under_load_give_no_error_and_no_mixed_answer(models):
    models[0].save("live")
    body, is_done = {"rows": records(ROWS)}, threading.Event()

    def ask_until_done():
        answers = []
        while not is_done.is_set():
            answers.append(server.send("/predict", body))
        return answers

    with serving("live") as server, ThreadPoolExecutor() as pool:
        clients = [pool.submit(ask_until_done) for _ in range(3)]
        versions = [server.version()]
        try:
            for swap in range(1, 101):
                models[swap % 2].save("live", overwrite=True)
                wait_until(lambda: server.version() != versions[-1])
                versions.append(server.version())
        finally:
            is_done.set()
        answers = [answer for client in clients for answer in client.result()]
        assert "shoal_model_swaps_total 100\n" in server.send("/metrics")
        assert "warning" not in server.log()
    expected = {version: model.predict(ROWS) for version, model in zip(versions, models, strict=False)}
    assert {answer["version"] for answer in answers} == set(expected)
    for answer in answers:
        np.testing.assert_allclose(answer["predictions"], expected[answer["version"]], 2e-5)


@pytest.mark.parametrize("fault", ["model.json", "layers.safetensors", "table-00000.safetensors", "no folder"])
def test_a_damaged_model_is_reported_and_the_old_one_stays(models, fault):
    models[0].save("live")
    models[1].save("next")
    with serving("live") as server:
        before = server.send("/predict", {"rows": records(ROWS)})
        shutil.rmtree("live")
        if fault != "no folder":
            Path("next", fault).write_bytes(Path("next", fault).read_bytes()[:-9] + b"\1" * 9)
            Path("next").rename("live")
        wait_until(lambda: ("live" if fault == "no folder" else f"{fault}: ") in server.log().partition("warning")[2])
        assert server.send("/predict", {"rows": records(ROWS)}) == before
        assert f"Version {before['version']} stays." in server.log()
        shutil.rmtree("live", ignore_errors=True)
        models[1].save("live")
        wait_until(lambda: server.version() != before["version"])


def test_a_link_may_be_pointed_at_another_model(models):
    for name, model in zip("ab", models, strict=True):
        model.save(name)
    Path("live").symlink_to("a")
    Path("next").symlink_to("b")
    with serving("live") as server:
        Path("next").replace("live")
        wait_until(lambda: server.send("/columns")["model"] == "fm")
