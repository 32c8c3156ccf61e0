import http.server
import os
import threading

import pytest
import torch
from safetensors.torch import save_file

import dinov2
from flashcaps import _native
from helpers import NARROW, SAMPLE, patterns, succeed, write_folders, write_idx
from resnet import Resnet18


def pytest_configure(config):
    # PyTorch's cache of compiled graphs does not notice when the shapes of an operator's outputs change.
    torch.compiler.config.cache_key_tag = str(os.path.getmtime(_native.__file__))
    # Workers that run side by side take one thread each, as do the commands that they start.
    if config.getoption("numprocesses", None):
        os.environ |= {"OMP_NUM_THREADS": "1", "OMP_WAIT_POLICY": "passive"}


@pytest.fixture(scope="session", autouse=True)
def isolated(tmp_path_factory):
    """No test touches the user's cache, and a download can reach only a server that the test has started."""
    os.environ |= {
        "FLASHCAPS_DATA": str(tmp_path_factory.mktemp("cache")),
        "FLASHCAPS_MIRROR": "none://",
        "HF_HOME": str(tmp_path_factory.mktemp("hub")),
        "HF_ENDPOINT": "none://",
        "HF_HUB_OFFLINE": "1",
        "no_proxy": "*",
        "GLOO_SOCKET_IFNAME": "lo",
    }
    for name in ("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_TOKEN", "HF_TOKEN_PATH"):
        os.environ.pop(name, None)


@pytest.fixture(params=_native.simd_targets())
def simd_target(request):
    _native.use_simd_target(request.param)
    yield
    _native.use_simd_target(_native.simd_targets()[0])


@pytest.fixture
def cuda_on_host():
    """CPU tensors take the arithmetic of the CUDA kernels."""
    torch.ops.flashcaps._use_cuda_kernels("host")
    yield
    torch.ops.flashcaps._use_cuda_kernels("off")


@pytest.fixture(params=[*_native.simd_targets(), "CUDA-on-host"])
def routing_kernels(request):
    """Each instruction set's kernels, then the arithmetic of the CUDA kernels."""
    if request.param == "CUDA-on-host":
        request.getfixturevalue("cuda_on_host")
    else:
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


@pytest.fixture(scope="session")
def timm_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("timm") / "model.safetensors"
    save_file(Resnet18().state_dict(), path)
    return path


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """60 images of four classes, large enough to count as photographs."""
    folder = tmp_path_factory.mktemp("photos")
    write_folders(folder, *patterns(60, side=72, channels=3))
    return folder


@pytest.fixture
def backbone(tmp_path, monkeypatch):
    """The tiny DINOv2 stands in the cache for the one that `auto` takes."""
    monkeypatch.setenv("HF_HOME", str(tmp_path))
    monkeypatch.setenv("FLASHCAPS_DATA", str(tmp_path / "cache"))
    repository = tmp_path / "hub/models--facebook--dinov2-small"
    folder = dinov2.write(repository / "snapshots/abc")
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text("abc")
    return folder


@pytest.fixture
def server():
    """Gives its `replies` in turn: a status, a body, how much of the body arrives, and any headers.

    A HEAD request gets the headers in `head`. The paths in `absent` are not found, and take no reply.
    """

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(200)
            for name, value in self.server.head.items():
                self.send_header(name, value)
            self.end_headers()

        def do_GET(self):
            if self.path in self.server.absent:
                return self.send_error(404)
            self.server.asked.append(self.path)
            self.server.tokens.append(self.headers["Authorization"])
            self.server.ranges.append(self.headers["Range"])
            status, body, sent, *headers = self.server.replies.pop(0)
            self.send_response(status)
            for name, value in ({"Content-Length": str(len(body)), "Location": "/moved"} | dict(*headers)).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body[:sent])

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.tokens, server.head, server.url = [], [], {}, f"http://127.0.0.1:{server.server_port}"
        server.ranges, server.absent = [], []
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()
