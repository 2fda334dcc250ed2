"""A model's files are checked when it is loaded, and what happens to them afterwards never changes its scores."""

import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import xxhash

import shoal
from modules import Net, make_frame, make_trainer
from servers import serving
from support import command, wait_until, write


def copy_over(source, target):
    """As cp does, it empties each file and writes it again."""
    shutil.copytree(source, target, dirs_exist_ok=True, copy_function=shutil.copyfile)


@pytest.mark.parametrize("module", [None, Net])
def test_a_changed_bit_anywhere_in_the_manifest_is_found(module):
    make_trainer(Net, out="run").run() if module else make_frame().to_csv("rows.csv", index=False)
    if module is None:
        command("train", "rows.csv", "--epochs", 1, "--out", "run")
    manifest = Path("run/model/model.json")
    whole = manifest.read_bytes()
    assert json.loads(whole)["xxh3"] == xxhash.xxh3_64_hexdigest(whole[: whole.rindex(b",")])
    version = whole.index(b'"version": ') + len(b'"version": ')
    for place, bit in [*((place, place % 8) for place in range(len(whole))), *((version, bit) for bit in range(8))]:
        manifest.write_bytes(whole[:place] + bytes([whole[place] ^ 1 << bit]) + whole[place + 1 :])
        with pytest.raises(shoal.InputError, match=r"model\.json: .*the file is damaged"):
            shoal.load("run", module)


def test_a_manifest_needs_its_checksum_and_a_newer_one_asks_for_an_upgrade(run):
    shutil.copytree(run / "model", "model")
    manifest = json.loads(Path("model/model.json").read_text())
    del manifest["xxh3"]
    for version, message in ((4, "its checksum is not the one that was saved"), (99, "Upgrade Shoal")):
        write("model/model.json", json.dumps({**manifest, "version": version}))
        with pytest.raises(shoal.InputError, match=message):
            shoal.load("model")


@pytest.mark.parametrize("rows", [100, 3000])
def test_a_model_that_is_copied_over_a_loaded_one_leaves_it_as_it_was(rows):
    for name, count in (("live", 3000), ("new", rows)):
        command("synth", "--rows", count, "--out", f"{name}.csv")
        command(
            "train", f"{name}.csv", "--model", "fm", "--max-steps", 6, "--seed", len(name), "--keep-ids", "--out", name
        )
    model = shoal.load("live")
    before = model.predict("live.csv")
    copy_over("new/model", "live/model")
    np.testing.assert_array_equal(model.predict("live.csv"), before)
    model.save("again")
    np.testing.assert_array_equal(shoal.load("again").predict("live.csv"), before)


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """A model whose table is just too large to be copied into memory."""
    folder = tmp_path_factory.mktemp("large")
    write(folder / "rows.csv", "label,user\n" + "".join(f"{row % 2},u{row}\n" for row in range(66_000)))
    flags = ("--model", "fm", "--dim", 1024, "--sparse", "user", "--sparse-optimizer", "sgd", "--valid-fraction", 0)
    command("train", folder / "rows.csv", *flags, "--keep-checkpoints", 0, "--out", folder / "run")
    yield folder / "run" / "model"
    shutil.rmtree(folder)


def test_a_mapped_table_is_checked_as_it_is_used(large):
    shutil.copytree(large, "model")
    with Path("model/table-00000.safetensors").open("r+b") as file:
        file.seek(-100, os.SEEK_END)
        file.write(b"other weights")
    model, whole, refused = shoal.load("model"), shoal.load(large), []
    for row in ({"user": f"u{number}"} for number in range(2000)):
        try:
            assert model.predict_row(row) == whole.predict_row(row)
        except shoal.InputError as error:
            refused.append(str(error))
    assert 0 < len(refused) < 100
    assert all("table-00000.safetensors: the file is damaged" in each for each in refused)
    for use in (lambda: model.save("again"), model.quantize):
        with pytest.raises(shoal.InputError, match="the file is damaged"):
            use()
    with serving("model") as server:
        server.send("/health")
        server.send("/predict", {"rows": [{"user": f"u{number}"} for number in range(2000)]}, 500)
        wait_until(lambda: "is not ready until" in server.log())
        server.send("/health", status=503)
        server.send("/v2/health/live")
        whole.save("model", overwrite=True)
        wait_until(lambda: server.log().count("model    version") == 2)
        server.send("/health")
    shutil.rmtree("model")


@pytest.mark.parametrize("change", ["cut short", "written in place"])
def test_a_mapped_table_that_is_written_over_raises(large, change):
    shutil.copytree(large, "model")
    model, rows = shoal.load("model"), {"user": [f"u{row}" for row in range(100)]}
    part = Path("model/table-00000.safetensors").resolve()
    assert str(part) in Path("/proc/self/maps").read_text()
    before = model.predict(rows)
    os.utime(part)
    np.testing.assert_array_equal(model.predict(rows), before)

    with part.open("r+b") as file:
        file.seek(5000)
        file.truncate() if change == "cut short" else file.write(b"other weights")
    for use in (lambda: model.predict(rows), lambda: model.predict_row({"user": "u1"}), lambda: model.save("again")):
        with pytest.raises(shoal.ResourceError, match=re.escape(f"{part.name}: the file was written over")):
            use()
    assert not Path("again").exists()
    shutil.rmtree("model")
