"""Builds the parsers with libFuzzer and the sanitizers, and fuzzes each. Findings are saved in build/fuzz."""

import argparse
import gzip
import io
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import safetensors.numpy
from PIL import Image

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build" / "fuzz"
SOURCES = [
    "tests/fuzz/parsers.cpp",
    *(f"src/io/{name}.cpp" for name in ("array", "cifar", "csv", "idx", "npy", "pickle", "safetensors_format")),
    *(f"src/io/{name}.cpp" for name in ("bmp", "packed", "pnm", "raster", "table_text", "ts")),
    *(
        f"src/data/{name}.cpp"
        for name in ("id_names", "image_axes", "labels", "layouts/columns", "reader/table", "hints")
    ),
    *(f"src/{name}.cpp" for name in ("base/errors", "base/host", "io/listing")),
]
SANITIZE = ["-fsanitize=fuzzer,address,undefined", "-fno-sanitize-recover=all"]


def npy_bytes(array: np.ndarray) -> bytes:
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def image_bytes(pixels: np.ndarray, mode: str, kind: str) -> bytes:
    file = io.BytesIO()
    Image.fromarray(pixels).convert(mode).save(file, kind)
    return file.getvalue()


def seeds() -> dict[str, list[bytes]]:
    """Sound files, for the fuzzer to start from."""
    images = np.arange(24, dtype=np.uint8).reshape(2, 12)
    batch = {b"data": images, "labels": [np.int64(1), 2, 0.5], "names": ["a", b"b"], "columns": images.T}
    batch["turned"] = images.reshape(2, 3, 4).transpose(1, 0, 2)
    pixels = ",".join(map(str, range(1, 17)))
    labels = gzip.decompress((ROOT / "examples/fashion-sample/t10k-labels-idx1-ubyte.gz").read_bytes())
    return {
        "idx": [labels, b"\0\0\x0b\x03" + 3 * b"\0\0\0\x02" + bytes(16)],
        "npy": [npy_bytes(x) for x in (images, images.reshape(2, 2, 2, 3).T.astype(">f2"), np.array(["é", "b"]))],
        "pickle": [pickle.dumps(batch, protocol) for protocol in (2, 3, 4, 5)],
        "safetensors": [safetensors.numpy.save({"a": images, "b": images / 2}, {"key": "value"})],
        "ts": [b"# a\n@classLabel true a b\n@data\n1,2,?:3,4e1,5:a\n1:2:b\n"],
        "cifar": [bytes(3073), bytes(2 * 3074)],
        "csv": [
            b'Title\r\npath;label;split;group\r\n"a ""b"".png";1.0;train;p\r\n',
            f"label,{pixels}\n3,{pixels}\n".encode(),
            f"3,{pixels}\n".encode(),
            b"a.png\tcat\n",
            b"file,a,b\n1.png,0,1\n2.png,1,0\n",
            f"mood,pixels\n1,{pixels.replace(',', ' ')}\n2,{pixels.replace(',', ' ')}\n".encode(),
        ],
        "list": [b"# note\na b.png 3\r\nc.png two words\n", b"3 a.png\n", b"a.png 1.0 x\nb.png 0.5 y\n"],
        "json": [b'{"train": [{"file": "a.png", "label": {"choices": ["x"]}}]}', b'{"a.png": ["x", "y"]}'],
        "jsonl": [b'{"file_name": "a.png", "label": [3]}\n\n{"label": "\\"", "file_name": "b.png", "id": null}'],
        "bmp": [image_bytes(images, mode, "bmp") for mode in ("1", "P", "RGB", "RGBA")],
        "pnm": [b"P1 2 1 01", b"P3 #\n1 1 999 1 2 3", *(image_bytes(images, mode, "ppm") for mode in ("1", "RGB"))],
        "packed": [bytes(range(40))],
    }


def build(pool: ThreadPoolExecutor) -> None:
    prefix = os.environ["CONDA_PREFIX"]
    flags = [f"-isystem{prefix}/{folder}" for folder in ("include", "include/glib-2.0", "lib/glib-2.0/include")]
    flags += ["-std=c++20", "-O1", "-g1", "-DFMT_HEADER_ONLY", f"-I{ROOT / 'src'}", *SANITIZE]

    def compile_source(source: str) -> Path:
        target = BUILD / f"{Path(source).stem}.o"
        subprocess.run(["ccache", "clang++", *flags, "-c", ROOT / source, "-o", target], check=True)
        return target

    objects = list(pool.map(compile_source, SOURCES))
    libraries = [f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-lglib-2.0", "-lxxhash"]
    subprocess.run(["clang++", *SANITIZE, *objects, *libraries, "-o", BUILD / "parsers"], check=True)


def survives(target: str, files: list[bytes], seconds: int) -> bool:
    corpus = BUILD / target
    corpus.mkdir(exist_ok=True)
    for number, content in enumerate(files):
        (corpus / f"seed-{number}").write_bytes(content)
    limits = [f"-max_total_time={seconds}", "-rss_limit_mb=2048", "-malloc_limit_mb=64", "-timeout=5"]
    result = subprocess.run(
        [BUILD / "parsers", corpus, "-seed=1", f"-artifact_prefix={corpus}-", *limits],
        env=os.environ | {"FLASHCAPS_FUZZ_TARGET": target},
        capture_output=True,
    )
    lines = result.stderr.decode(errors="replace").splitlines()
    print(f"{target}:", "\n".join(lines[-1 if result.returncode == 0 else -60 :]), flush=True)
    return result.returncode == 0


def main() -> None:
    files = seeds()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", choices=list(files), help="by default all")
    parser.add_argument("--seconds", type=int, default=300, help="for each target")
    args = parser.parse_args()
    BUILD.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(os.process_cpu_count()) as pool:
        build(pool)
        outcomes = list(pool.map(lambda target: survives(target, files[target], args.seconds), args.targets or files))
    sys.exit(not all(outcomes))


if __name__ == "__main__":
    main()
