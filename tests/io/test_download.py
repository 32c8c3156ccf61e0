"""Downloads, from a server on loopback."""

import gzip
import hashlib

import pytest

from flashcaps import _native
from helpers import fail

CONTENT = bytes(range(256)) * 40
MD5 = hashlib.md5(CONTENT).hexdigest()


@pytest.mark.parametrize(
    "first",
    [(302, b"", 0), (503, b"", 0), (200, CONTENT, 100), (200, CONTENT[::-1], None)],
    ids=["moved", "busy", "cut", "wrong"],
)
def test_gets_the_file_in_the_end_and_only_once(server, tmp_path, first):
    server.replies = [first, (200, CONTENT, None)]
    for _ in range(2):
        _native.download_once([f"{server.url}/file"], MD5, False, str(tmp_path / "file"))
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [("file", CONTENT)]
    assert len(server.asked) == 2


def test_goes_on_from_where_it_broke_also_in_a_later_call(server, tmp_path):
    arguments = [server.url], MD5, False, str(tmp_path / "file")
    server.replies = [(200, CONTENT, 100), (404, b"", 0)]
    with pytest.raises(OSError, match="404"):
        _native.download_once(*arguments)
    rest = {"Content-Range": f"bytes 100-{len(CONTENT) - 1}/{len(CONTENT)}"}
    server.replies = [(206, CONTENT[100:], None, rest)]
    _native.download_once(*arguments)
    assert ((tmp_path / "file").read_bytes(), server.ranges) == (CONTENT, [None, "bytes=100-", "bytes=100-"])


def test_tries_a_second_source(server, tmp_path):
    server.replies = [(404, b"", 0), (200, CONTENT, None)]
    _native.download_once([f"{server.url}/first", f"{server.url}/second"], MD5, False, str(tmp_path / "file"))
    assert ((tmp_path / "file").read_bytes(), server.asked) == (CONTENT, ["/first", "/second"])


def test_a_checksum_may_be_of_the_contents(server, tmp_path):
    server.replies = [(200, gzip.compress(CONTENT), None)]
    _native.download_once([server.url], MD5, True, str(tmp_path / "file.gz"))
    assert gzip.decompress((tmp_path / "file.gz").read_bytes()) == CONTENT


@pytest.mark.parametrize(
    ("replies", "cause"),
    [([(404, b"", 0)], "answered 404"), (3 * [(200, CONTENT, None)], "checksum is wrong")],
    ids=["missing", "wrong"],
)
def test_a_failed_download_leaves_nothing(server, tmp_path, monkeypatch, replies, cause):
    monkeypatch.setenv("FLASHCAPS_MIRROR", server.url)
    monkeypatch.setenv("FLASHCAPS_DATA", str(tmp_path))
    server.replies = list(replies)
    message = fail("inspect", "cifar10")
    assert (cause in message, "FLASHCAPS_MIRROR" in message) == (True, True)
    assert server.asked == len(replies) * ["/cifar10/cifar-10-binary.tar.gz"]
    assert not list((tmp_path / "downloads/cifar10").iterdir())


def test_offers_the_nearest_name():
    assert "did you mean 'cifar10'" in fail("inspect", "cifar-10")
