import os

import pytest

from flashcaps import _native
from helpers import NARROW, SAMPLE, patterns, succeed, write_idx


@pytest.fixture(scope="session", autouse=True)
def isolated(tmp_path_factory):
    """No test touches the user's cache, and a download can reach only a server that the test has started."""
    os.environ |= {
        "FLASHCAPS_DATA": str(tmp_path_factory.mktemp("cache")),
        "FLASHCAPS_MIRROR": "none://",
        "no_proxy": "*",
    }


@pytest.fixture(params=_native.simd_targets())
def simd_target(request):
    _native.use_simd_target(request.param)
    yield
    _native.use_simd_target(_native.simd_targets()[0])


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    """200 images of four classes, in one split."""
    return write_idx(tmp_path_factory.mktemp("data"), *patterns(200))


@pytest.fixture(scope="session")
def fashion_run(tmp_path_factory):
    """A narrow model, trained briefly on the embedded sample."""
    out = tmp_path_factory.mktemp("run")
    succeed("train", "--data", SAMPLE, "--out", out, "--epochs", 3, "--lr", 0.003, *NARROW)
    return out
