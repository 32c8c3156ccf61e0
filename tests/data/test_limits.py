"""Files that would exhaust the machine, or write outside the cache."""

import gzip
import io
import resource
import shutil
import struct
import tarfile

import numpy as np
import pytest

from helpers import fail, patterns, png_bytes, run, write_folders, write_npz


def refusal(path):
    """Under a cap of 2 GiB on what the process may allocate."""
    return fail("inspect", path, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30)))


def png_claiming(width, height):
    return png_bytes(width, height, 8, 2, bytes(99))


def npy_claiming(shape):
    header = f"{{'descr': '<f8', 'fortran_order': False, 'shape': {shape}, }}\n".encode()
    return b"\x93NUMPY\x01\x00" + struct.pack("<H", len(header)) + header + bytes(64)


def tar_claiming(size):
    entry = tarfile.TarInfo("cat/1.png")
    entry.size = size
    return gzip.compress(entry.tobuf() + bytes(1024))


# The sanitizers reserve more address space than the cap allows.
@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("cat/huge.png", png_claiming(50_000, 50_000), "250 million pixels"),
        ("cat/lying.png", png_claiming(15_000, 15_000), "truncated"),
        ("x.npy", npy_claiming((100_000, 1000, 1000)), "truncated"),
        ("x.npy", npy_claiming((1 << 62, 1 << 62, 0)), "impossible shape"),
        ("x.npy", b"\x93NUMPY\x02\x00\xff\xff\xff\xff", "limit is 64 KiB"),
        ("x.pkl", b"\x80\x04\x8e" + struct.pack("<Q", 1 << 40), "truncated"),
        ("x.pkl", b"\x80\x02" + b"]" * 9_000_000, "too many values"),
        ("x.tar.gz", tar_claiming(1 << 32), "unpacks to more than"),
        ("x.csv", b"," * 2_000_000, "more columns than the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refuses_what_is_past_a_limit(tmp_path, name, content, cause):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_bytes(content)
    assert cause in refusal(tmp_path)


def test_refuses_too_many_classes(tmp_path):
    data = write_npz(tmp_path / "data.npz", x=np.zeros((30_001, 2, 2), np.uint8), y=np.arange(30_001))
    assert "limit of 30000" in fail("inspect", data)


def tar_of(path, *entries):
    with tarfile.open(path, "w") as archive:
        for name, kind, target in entries:
            entry = tarfile.TarInfo(str(name))
            entry.type, entry.linkname = kind, str(target)
            archive.addfile(entry, io.BytesIO())
    return path


def test_no_entry_lands_outside_the_cache(tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    climb = "a/" + "../" * 30 + str(outside)
    assert "outside its folder" in fail("inspect", tar_of(tmp_path / "a.tar", (f"{climb}/x", tarfile.REGTYPE, "")))
    assert "outside its folder" in fail("inspect", tar_of(tmp_path / "b.tar", ("x", tarfile.LNKTYPE, f"{climb}/x")))
    entries = [
        (outside / "x", tarfile.REGTYPE, ""),
        ("link", tarfile.SYMTYPE, outside),
        ("link/y", tarfile.REGTYPE, ""),
    ]
    assert "link in" in run("inspect", tar_of(tmp_path / "c.tar", *entries)).stderr
    assert not list(outside.iterdir())


@pytest.mark.parametrize("kind", ["gztar", "xztar", "zip"])
def test_a_flipped_bit_in_an_archive_is_noticed(tmp_path, kind):
    write_folders(tmp_path / "data", *patterns(8, side=64))
    path = tmp_path / shutil.make_archive(tmp_path / "archive", kind, tmp_path / "data")
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    assert "damaged" in fail("inspect", path)
