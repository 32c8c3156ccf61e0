"""Weights from a Hugging Face hub on loopback."""

import hashlib
import socket
import time

import pytest
import torch
from safetensors.torch import save

from helpers import fail, run, succeed

COMMIT = "ab" * 20
SMALL = save({"weight": torch.zeros(1000)})


def headers(body):
    return {"X-Repo-Commit": COMMIT, "X-Linked-Etag": f'"{hashlib.sha256(body).hexdigest()}"'}


def files(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file() and path.stat().st_size)


@pytest.fixture
def cache(server, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_ENDPOINT", server.url + "/")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("HF_HUB_OFFLINE")
    server.absent = ["/owner/net/resolve/main/config.json"]
    return tmp_path / "home/hub"


@pytest.fixture
def train(data, cache):
    return ["train", "--data", data, "--weights", "hf-hub:owner/net", "--image-size", 32, "--steps", 1, "--limit", 8]


def test_downloads_once_into_the_usual_cache(server, cache, train, timm_file, tmp_path, monkeypatch):
    body = timm_file.read_bytes()
    server.replies = [(302, b"", 0, headers(body)), (200, body, None, {"ETag": f'"{"0" * 64}"'})]
    succeed(*train, "--out", tmp_path / "first")
    assert server.asked == ["/owner/net/resolve/main/model.safetensors", "/moved"]
    repository = cache / "models--owner--net"
    blob = f"blobs/{hashlib.sha256(body).hexdigest()}"
    assert files(repository) == [blob, "refs/main", f"snapshots/{COMMIT}/model.safetensors"]
    assert (repository / "refs/main").read_text() == COMMIT

    monkeypatch.setenv("HF_HOME", str(tmp_path / "elsewhere"))
    monkeypatch.setenv("HF_HUB_CACHE", str(cache))
    succeed(*train, "--out", tmp_path / "second")
    assert len(server.asked) == 2


def test_an_unknown_architecture_is_refused_before_its_weights_come(server, train):
    server.absent, server.replies = [], [(200, b'{"architecture": "swin_tiny"}', None)]
    assert '"swin_tiny" of a kind that flashcaps does not have' in fail(*train)
    assert server.asked == ["/owner/net/resolve/main/config.json"]


def test_a_mirror_may_name_the_commit_only_for_head(server, cache, train):
    server.replies, server.head = [(200, SMALL, None)], headers(SMALL)
    fail(*train)
    assert (cache / "models--owner--net/refs/main").read_text() == COMMIT


def test_replaces_a_cut_file_in_the_cache(server, cache, train):
    server.replies = 2 * [(200, SMALL, None, headers(SMALL))]
    assert "ResNet-18" in fail(*train)
    (blob,) = cache.glob("*/blobs/*")
    blob.write_bytes(SMALL[:500])
    assert "ResNet-18" in fail(*train)
    assert blob.read_bytes() == SMALL


@pytest.mark.parametrize(
    ("replies", "cause"),
    [
        ([(404, b"", 0)], "answered 404. Check the name"),
        ([(200, SMALL, 100), (200, b"<html>log in</html>", None), (200, SMALL[:500], None)], "not a whole safetensors"),
        (3 * [(200, SMALL[:-1] + b"1", None, headers(SMALL))], "checksum is wrong"),
    ],
    ids=["missing", "cut", "altered"],
)
def test_a_failed_download_leaves_nothing(server, cache, train, replies, cause):
    server.replies = list(replies)
    assert cause in fail(*train)
    assert files(cache) == []


def test_waits_as_long_as_the_hub_asks(server, train):
    server.replies = [(429, b"", 0, {"RateLimit": '"resolvers";r=0;t=2'}), (404, b"", 0)]
    start = time.monotonic()
    assert "trying again in 3 s. A token in HF_TOKEN" in run(*train).stderr
    assert (time.monotonic() - start > 3, len(server.asked)) == (True, 2)


@pytest.mark.parametrize("status", [401, 403])
def test_a_refusal_names_the_token(server, train, status):
    server.replies = [(status, b"", 0)]
    assert f"answered {status}. A token in HF_TOKEN" in fail(*train)


def test_without_a_network(cache, train, monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        assert "the network, or give a folder with a copy of its model.safetensors" in fail(*train)
    assert files(cache) == []


def test_offline_asks_nobody(server, train, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert "HF_HUB_OFFLINE forbids" in fail(*train)
    assert server.asked == []


def test_the_token_goes_to_the_hub_alone(server, train, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "secret")
    server.replies = [(302, b"", 0, {"Location": f"http://localhost:{server.server_port}/file"}), (404, b"", 0)]
    assert "secret" not in fail(*train)
    assert server.tokens == ["Bearer secret", None]


def test_a_server_cannot_choose_the_path(server, cache, train, tmp_path):
    server.replies = [(200, SMALL, None, {"X-Repo-Commit": "../../../..", "ETag": "../../../blob"})]
    fail(*train)
    assert all(name.startswith("home/hub/models--owner--net/") for name in files(tmp_path))


@pytest.mark.parametrize("name", ["resnet18", "../net", "a/b/c", ""])
def test_a_malformed_name_is_a_wrong_call(data, name):
    assert "hf-hub:OWNER/NAME" in fail("train", "--data", data, "--weights", f"hf-hub:{name}", code=2)
