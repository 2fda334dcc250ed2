"""Shoal as a user installs it: outside the checkout, in a new environment, without PyTorch."""

import re
import subprocess
import sys
import zipfile

import pytest

from support import ROOT

pytestmark = [pytest.mark.install, pytest.mark.timeout(1800)]

MAIN_JOB = """
import importlib.util, pathlib, shoal
assert importlib.util.find_spec("torch") is None
assert (pathlib.Path(shoal.__file__).parent / "_core.pyi").exists()
class InWorkers(shoal.Callback):
    def on_step_end(self, step):
        pass
callbacks = ["json", "tbx", InWorkers()]
trainer = shoal.NeuralNetTrainer(shoal.model.ctr.DeepFM, dataset="clicks.csv", num_workers=2, callbacks=callbacks)
assert (trainer.run().model.predict("clicks.csv") == shoal.load("run").predict("clicks.csv")).all()
print(pathlib.Path("/proc/self/maps").read_text())
"""


def run(*arguments):
    done = subprocess.run(arguments, capture_output=True, text=True)
    # A worker that dies after its last step leaves no other trace.
    assert (done.returncode, "Fatal Python error" in done.stderr) == (0, False), done.stderr
    return done.stdout


def wheel_for(version):
    (wheel,) = (ROOT / "dist").glob(f"*-cp{min(version, '3.12').replace('.', '')}-*.whl")
    return wheel


def train_in_env(*prefix):
    """Returns the paths of the libraries that were loaded."""
    run(*prefix, "env/bin/shoal", "synth", "--rows", "20000", "--out", "clicks.csv")
    run(*prefix, "env/bin/shoal", "train", "clicks.csv", "--model", "deepfm", "--workers", "2", "--out", "run")
    assert run(*prefix, "env/bin/shoal", "predict", "run", "clicks.csv").count("\n") == 20_001
    return {line.split()[-1] for line in run(*prefix, "env/bin/python", "-c", MAIN_JOB).splitlines() if ".so" in line}


def test_from_a_git_url():
    run(sys.executable, "-m", "venv", "env")
    run("env/bin/pip", "install", "--quiet", f"git+{ROOT.as_uri()}")
    assert any("/env/lib/" in path and "/shoal/_core" in path for path in train_in_env())


@pytest.mark.parametrize("version", ["3.10", "3.11", "3.12", "3.14"])
def test_a_wheel_carries_its_libraries_and_runs_on_debian_11(version):
    run("micromamba", "create", "--yes", "--quiet", "-p", "./env", "-c", "conda-forge", f"python={version}", "pip")
    assert "manylinux_2_31" in wheel_for(version).name
    run("env/bin/pip", "install", "--quiet", wheel_for(version))
    loaded = train_in_env(ROOT / "scripts" / "in-wheel-root")
    assert any(path.endswith("/libc-2.31.so") for path in loaded)
    for library in ("libdnnl", "libhwy", "libisal", "libgloo", "libgomp"):
        paths = [path for path in loaded if library in path]
        assert paths
        assert all("/shoal.libs/" in path for path in paths)


def test_the_wheel_has_the_licences_of_all_that_it_carries():
    with zipfile.ZipFile(wheel_for("3.12")) as archive:
        names = archive.namelist()
        texts = {
            name.split("/third-party/")[1]: archive.read(name).decode() for name in names if "/third-party/" in name
        }
        record = next(archive.read(name).decode() for name in names if name.endswith(".dist-info/RECORD"))
    assert {line.split(",")[0] for line in record.splitlines()} == {name for name in names if not name.endswith("/")}
    sources = {
        part: source
        for source, parts in re.findall(r"^(\S+) \S+: (.+)$", texts["README.txt"], re.MULTILINE)
        for part in parts.split(", ")
    }
    bundled = re.findall(r"^shoal\.libs/(.+)$", "\n".join(names), re.MULTILINE)
    assert bundled
    compiled_in = ["cli11", "fast-float", "gloo", "nanobind", "nlohmann-json3", "robin-map", "xxhash"]
    compiled_in += ["howardhinnant-date"]
    for project in [*(sources[library] for library in bundled), *compiled_in]:
        assert "copyright" in texts[f"{project}.txt"].lower()
    assert "Apache License" in texts["common-licenses/Apache-2.0"]
