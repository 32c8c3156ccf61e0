"""Traces a C++ network, with its operators as plain ones, into an ONNX file."""

import importlib.util
import json
import logging
import tempfile
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from flashcaps._libraries import native

OPSET = 18
LEAST_ROUNDED_SIDE = 128
MOST_BYTES = 2**31 - 2**24  # One message of Protocol Buffers holds 2 GiB, and the graph needs some of that.


class _Outputs(torch.nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        return tuple(values for _, values in self.model.judge(images, with_maps=True))


def _trace(model: Any) -> Any:
    if (size := model.backbones * sum(values.nbytes for _, values, *_ in model.parameters)) > MOST_BYTES:
        raise ValueError(
            f"the model has {size / 2**30:.1f} GiB of weights, and an ONNX file holds 2; train a smaller one"
        )
    # A batch of one would be taken for a constant.
    example, batch = (torch.zeros(2, *model.input_shape),), {"images": {0: torch.export.Dim("batch")}}
    program = native().with_twins(lambda: torch.export.export(_Outputs(model).eval(), example, dynamic_shapes=batch))
    exported: Any = torch.onnx.export(
        program,
        input_names=["images"],
        output_names=[name for name, _ in model.judge(*example, with_maps=True)],
        dynamic_shapes=batch,
        opset_version=OPSET,
        verbose=False,
    )
    return exported.model_proto


def _in_int8(proto: Any) -> Any:
    """Rounds the weights of the matrix products, and their inputs as it runs.

    Seven bits for the weights keep the sums from saturating on CPUs without VNNI.
    """
    if importlib.util.find_spec("onnxruntime") is None:
        raise ImportError("an export in int8 needs ONNX Runtime: pip install onnxruntime")
    names = {weight.name: weight for weight in proto.graph.initializer}
    # A head's few outputs would bear all of its rounding, and it is a tiny part of the work.
    large = [
        node.name
        for node in proto.graph.node
        if node.op_type == "MatMul" and node.input[1] in names and min(names[node.input[1]].dims) >= LEAST_ROUNDED_SIDE
    ]
    if not large:
        raise ValueError("this model has no large matrix products, which are all that int8 speeds up")
    del proto.graph.value_info[:]
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "model.onnx")
        importlib.import_module("onnxruntime.quantization").quantize_dynamic(
            proto, file, nodes_to_quantize=large, per_channel=True, reduce_range=True
        )
        return importlib.import_module("onnx").load(file)


def export_onnx(path: Path, in_int8: bool = False) -> bytes:
    model = native().Model(path)
    if not model.classes:
        raise ValueError("export needs classes, and this model was trained without labels")
    if importlib.util.find_spec("onnxscript") is None:
        raise ImportError("export needs ONNX's Python packages: pip install onnx onnxscript")
    # The exporter talks of packages that we do not use, and of weights that become constants, as they should.
    logging.disable(logging.WARNING)
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        proto = _in_int8(_trace(model)) if in_int8 else _trace(model)

    # It also notes the paths of this machine's files.
    for part in (proto, proto.graph, *proto.graph.node):
        part.ClearField("metadata_props")
    preprocessing = json.loads(model.preprocessing)
    about = {"model": model.name, "classes": model.classes, "preprocessing": preprocessing}
    if model.rate > 0:
        about["rate"] = model.rate
    if model.task in ("numbers", "masks", "anomalies"):
        about |= {"task": model.task, "tile": model.tile}
    elif proto.graph.output[-1].name == "maps":
        about["maps"] = model.meaning_of_maps
    for key, value in (about | {"score_kind": model.score_kind, "resize": model.resize}).items():
        proto.metadata_props.add(key=key, value=value if isinstance(value, str) else json.dumps(value))
    contents: bytes = proto.SerializeToString()
    return contents
