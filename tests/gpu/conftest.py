import pytest

from gpus import HAS_GPU


@pytest.fixture(autouse=True)
def _with_host_build(monkeypatch):
    if not HAS_GPU:
        monkeypatch.setenv("SHOAL_CUDA_PLUGIN", "libshoal_cuda_host.so")
