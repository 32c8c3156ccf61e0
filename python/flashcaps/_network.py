"""A model as a torch.nn.Module. The module owns the tensors, and lends them to the C++ network for each call."""

import hashlib
import json
import operator
import os
import threading
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TypeAlias, Unpack

import torch
from torch import Tensor, nn

from flashcaps._calls import as_texts, in_float32
from flashcaps._libraries import native, plainly
from flashcaps._settings import Settings

Contents: TypeAlias = tuple[dict[str, Tensor], dict[str, str]]  # A model file's tensors and metadata.


def _digest(tensors: Iterable[Tensor]) -> bytes:
    digest = hashlib.sha256()
    for tensor in tensors:
        digest.update(tensor.float().numpy(force=True).tobytes())
    return digest.digest()


class _Definition:
    """What the two halves of a network share: its code, and all of its file but the weights."""

    def __init__(self, contents: Contents) -> None:
        self.contents = contents
        self.network = native().Network(contents)
        self.layout: list[tuple[str, bool, bool]] = self.network.layout()  # Name, is the backbone's, learns.
        self.lock = threading.RLock()

    def __reduce__(self) -> tuple[type, tuple[Contents]]:
        return _Definition, (self.contents,)


class _Half(nn.Module):
    """Holds tensors in submodules that follow their dotted names."""

    def __init__(self, definition: _Definition, is_backbone: bool, weights: dict[str, Tensor]) -> None:
        super().__init__()
        self._definition, self._is_backbone = definition, is_backbone
        for name, in_backbone, learns in definition.layout:
            if in_backbone != is_backbone:
                continue
            *path, leaf = name.split(".")
            owner: nn.Module = self
            for part in path:
                if part not in owner._modules:
                    owner.add_module(part, nn.Module())
                owner = owner.get_submodule(part)
            if learns:
                # L-BFGS, pruning and safetensors refuse any other order in memory.
                owner.register_parameter(leaf, nn.Parameter(weights[name].contiguous()))
            else:
                owner.register_buffer(leaf, weights[name])

    def _run(self, method: str, x: Tensor, *arguments: object) -> Tensor:
        # The other half's tensors are not read, so any will do in their place.
        layout = self._definition.layout
        weights = [operator.attrgetter(name)(self) if half == self._is_backbone else x for name, half, _ in layout]
        if not self.training and torch.is_grad_enabled():
            # A later call in training mode moves the statistics, which this call's backward still needs.
            buffers = set(map(id, self.buffers()))
            weights = [weight.clone() if id(weight) in buffers else weight for weight in weights]

        def run() -> Tensor:
            result: Tensor = getattr(self._definition.network, method)(weights, x, self.training, *arguments)
            return result

        with self._definition.lock:
            return plainly(run) if torch.onnx.is_in_onnx_export() or torch._C._is_tracing() else run()


class _Backbone(_Half):
    def forward(self, images: Tensor) -> Tensor:
        channels = json.loads(self._definition.contents[1]["preprocessing"])["channels"]
        if images.dim() != 4 or images.shape[1] != channels or not images.is_floating_point():
            raise ValueError(
                f"expected images [batch, {channels}, height, width] in 0..1, "
                f"got {list(images.shape)} of {images.dtype}"
            )
        return self._run("features", images)


class _Head(_Half):
    def forward(
        self, features: Tensor, wanted: str = "scores", labels: Tensor | None = None, images: Tensor | None = None
    ) -> Tensor:
        if labels is not None:
            self._check(labels, len(features))
        return self._run("head", features, wanted, None if labels is None else labels.long(), images)

    def _check(self, labels: Tensor, batch: int) -> None:
        metadata = self._definition.contents[1]
        classes = len(json.loads(metadata["classes"]))
        several = metadata.get("several_labels") == "true"
        shape, least, most = ([batch, classes], 0, 1) if several else ([batch], -1, classes - 1)
        if list(labels.shape) != shape:
            raise ValueError(f"expected labels of the shape {shape}, got {list(labels.shape)}")
        has_values = classes and not labels.is_meta and not torch._C._are_functorch_transforms_active()
        if has_values and (labels != labels.long().clamp(least, most)).any():
            raise ValueError(f"expected labels that are whole numbers from 0 to {most}")


class Network(nn.Module):
    """What `Model.module` and `create` give. Its images are [batch, channels, height, width], RGB or grey, in 0..1.

    Attributes:
        backbone: Normalises the images, and gives a feature map [batch, features, map_height, map_width].
        head: Takes that map, and gives the scores.
        input_shape: The channels, height and width that it learnt from.
        input_range: The values that 0 and 1 stand for, if it learnt from other floats or from deep images; else None.
    """

    def __init__(self, contents: Contents) -> None:
        super().__init__()
        tensors, metadata = contents
        others = {name: x for name, x in tensors.items() if name.startswith(("provenance.", "calibration."))}
        self._definition = _Definition((others, metadata))
        if unknown := tensors.keys() - others.keys() - {name for name, *_ in self._definition.layout}:
            raise ValueError(f"{min(unknown)} belongs to a routing rule that this program has not registered")
        self.backbone: nn.Module = _Backbone(self._definition, True, tensors)
        self.head: nn.Module = _Head(self._definition, False, tensors)
        taken = json.loads(metadata["preprocessing"])
        self.input_shape: tuple[int, int, int] = taken["channels"], taken["height"], taken["width"]
        self.input_range: tuple[float, ...] | None = tuple(taken.get("range") or ()) or None
        self._first_digest = _digest(self._weights().values())

    @property
    def classes(self) -> list[str]:
        """The class names, in the order of the scores."""
        names: list[str] = json.loads(self._definition.contents[1]["classes"])
        return names

    def _weights(self) -> dict[str, Tensor]:
        layout = self._definition.layout
        return {name: operator.attrgetter(name)(self.backbone if half else self.head) for name, half, _ in layout}

    def forward(self, images: Tensor) -> Tensor:
        """The scores that `predict` gives, [batch, classes], in 0..1."""
        scores: Tensor = self.head(self.backbone(images))
        return scores

    def capsules(self, images: Tensor) -> Tensor:
        """The class capsules, [batch, classes, dims]; for a linear head, what that sees, [batch, 1, features]."""
        capsules: Tensor = self.head(self.backbone(images), "capsules")
        return capsules

    def reconstruct(self, images: Tensor, labels: Tensor | None = None) -> Tensor:
        """The images as the decoder draws them, from the capsules of `labels` [batch] or else the best classes."""
        drawn: Tensor = self.head(self.backbone(images), "reconstruction", labels)
        return drawn

    def loss(self, images: Tensor, labels: Tensor | None = None) -> Tensor:
        """The loss that `train` lowers, as a scalar. `labels` [batch] are indices into `classes`.

        For several labels an image, they are zeros and ones [batch, classes].
        """
        if labels is None and self.classes:
            raise ValueError("the loss of a model with classes needs labels")
        loss: Tensor = self.head(self.backbone(images), "loss", labels, images)
        return loss

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a model file, which every command opens. It replaces only another model file.

        If the weights have changed, the file has no probabilities, since those were fitted to the old ones.
        """
        weights = {name: x.detach().float().cpu() for name, x in self._weights().items()}
        if broken := [name for name, x in weights.items() if not x.isfinite().all()]:
            raise ValueError(f"{broken[0]} has NaN or infinite values")
        others, metadata = self._definition.contents
        if _digest(weights.values()) != self._first_digest:
            others = {name: x for name, x in others.items() if not name.startswith("calibration.")}
        native().save_model(Path(path), (weights | others, metadata))


def create(
    name: str = "deep-capsnet",
    /,
    classes: int | Sequence[str] = 10,
    in_channels: int = 3,
    *,
    several_labels: bool = False,
    **settings: Unpack[Settings],
) -> Network:
    """Make an untrained network, in training mode.

    Args:
        name: The kind of network, as for `--model`.
        classes: Their number, or their names.
        in_channels: Of the images, unless `weights` bring their own.
        several_labels: Whether an image may have any number of the classes.
        settings: The model's own, such as `width=32`, and `image_size` (32 by default), `weights` and `seed`,
            which is otherwise drawn from PyTorch's generator.

    Raises:
        ValueError: The name or a setting is wrong.
    """
    if isinstance(classes, str):
        raise ValueError(f"classes must be a number or a list of names, got {classes!r}")
    names = [str(label) for label in (classes if isinstance(classes, Iterable) else range(classes))]
    settings.setdefault("seed", int(torch.randint(2**31, (), device="cpu")))
    if len(set(names)) < len(names):
        raise ValueError("two classes have the same name")
    with in_float32(), torch.inference_mode(False):
        return Network(native().create(as_texts({**settings, "model": name}), names, several_labels, in_channels))
