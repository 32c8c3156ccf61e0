"""A model as a torch.nn.Module. The module owns the tensors, and lends them to the C++ network for each call."""

import hashlib
import operator
import os
import threading
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias, Unpack

import torch
from torch import Tensor, nn

from flashcaps._calls import as_texts, in_float32
from flashcaps._libraries import native, plainly
from flashcaps._settings import Settings

Contents: TypeAlias = tuple[dict[str, Tensor], dict[str, str]]  # A model file's tensors and metadata.


HALF_TYPES = torch.bfloat16, torch.float16


def _widened(value: Any) -> Any:
    return value.float() if isinstance(value, Tensor) and value.dtype in HALF_TYPES else value


def _digest(tensors: Iterable[Tensor]) -> bytes:
    digest = hashlib.sha256()
    for tensor in tensors:
        digest.update(tensor.float().numpy(force=True).tobytes())
    return digest.digest()


class _Entry(NamedTuple):
    """One tensor of a network."""

    name: str
    in_backbone: bool
    learns: bool
    momentum: float  # Above zero only for the mean of a batch norm.


class _Definition:
    """What the two halves of a network share: its code, and all of its file but the weights."""

    def __init__(self, contents: Contents) -> None:
        self.contents = contents
        self.network = native().Model(contents, with_weights=False)
        self.layout = [_Entry(name, *rest) for name, _, *rest in self.network.parameters]
        self.lock = threading.RLock()

    def __reduce__(self) -> tuple[type, tuple[Contents]]:
        return _Definition, (self.contents,)


class _Norm(nn.modules.batchnorm._BatchNorm):
    """Holds a batch norm's tensors. It has PyTorch's class so that `update_bn` and the like find it."""

    mean: Tensor
    variance: Tensor

    def __init__(self, momentum: float) -> None:
        nn.Module.__init__(self)
        self.momentum = self._own_momentum = momentum
        self.track_running_stats = True
        self._batches = 0

    def __getattr__(self, name: str) -> Any:
        return super().__getattr__({"running_mean": "mean", "running_var": "variance"}.get(name, name))

    def reset_running_stats(self) -> None:
        self.mean.zero_()
        self.variance.fill_(1)
        self._batches = 0

    def next_momentum(self) -> float | None:
        """For one pass, or None for the network's own. As in PyTorch, a `momentum` of None averages all batches."""
        if not self.track_running_stats:
            return 0
        if self.momentum is None:
            self._batches += self.training
            return 1 / max(self._batches, 1)
        return None if self.momentum == self._own_momentum else self.momentum

    def extra_repr(self) -> str:
        return f"momentum={self.momentum}"

    # PyTorch's own would add a count of batches to every `state_dict` that it loads.
    _load_from_state_dict = nn.Module._load_from_state_dict


class _Half(nn.Module):
    """Holds tensors in submodules that follow their dotted names."""

    def __init__(self, definition: _Definition, is_backbone: bool, weights: dict[str, Tensor]) -> None:
        super().__init__()
        self._definition, self._is_backbone = definition, is_backbone
        momenta = {entry.name.rpartition(".")[0]: entry.momentum for entry in definition.layout if entry.momentum}
        for name, in_backbone, learns, _ in definition.layout:
            if in_backbone != is_backbone:
                continue
            *path, leaf = name.split(".")
            owner: nn.Module = self
            for depth, part in enumerate(path, 1):
                if part not in owner._modules:
                    momentum = momenta.get(".".join(path[:depth]))
                    owner.add_module(part, _Norm(momentum) if momentum else nn.Module())
                owner = owner.get_submodule(part)
            if learns:
                # L-BFGS, pruning and safetensors refuse any other order in memory.
                owner.register_parameter(leaf, nn.Parameter(weights[name].contiguous()))
            else:
                owner.register_buffer(leaf, weights[name])

    def _run(self, method: str, x: Tensor, *arguments: object) -> Tensor:
        # The other half's tensors are not read, so any will do in their place.
        weights = [x] * len(self._definition.layout)
        controls: dict[int, tuple[bool, float | None]] = {}
        for position, entry in enumerate(self._definition.layout):
            if entry.in_backbone != self._is_backbone:
                continue
            weights[position] = operator.attrgetter(entry.name)(self)
            if entry.learns:
                continue
            owner = self.get_submodule(entry.name.rpartition(".")[0])
            is_mean = isinstance(owner, _Norm) and entry.momentum > 0
            controls[position] = owner.training, owner.next_momentum() if is_mean else None  # type: ignore[operator]
            if not owner.training and torch.is_grad_enabled():
                # A later call in training mode moves the statistics, which this call's backward still needs.
                weights[position] = weights[position].clone()

        def run(weights: list[Tensor], x: Tensor, *arguments: object) -> Tensor:
            network = self._definition.network
            call = partial(
                network.with_weights, weights, controls, partial(getattr(network, method), x, self.training, *arguments)
            )
            with self._definition.lock:
                result: Tensor = plainly(call) if torch.onnx.is_in_onnx_export() or torch._C._is_tracing() else call()
            return result

        dtype = next((weight.dtype for weight in weights if weight is not x), x.dtype)
        if dtype not in HALF_TYPES:
            return run(weights, x, *arguments)
        # As under autocast: products in half precision, and routing, statistics and losses in fp32.
        wide_x = _widened(x)
        wide = [wide_x if weight is x else _widened(weight) for weight in weights]
        with torch.autocast(x.device.type, dtype):
            result = run(wide, wide_x, *map(_widened, arguments))
        for position, (is_training, _) in controls.items():
            if is_training:
                weights[position].copy_(wide[position])
        return result.to(dtype)


class _Backbone(_Half):
    def forward(self, images: Tensor, of_views: bool = False) -> Tensor:
        channels = self._definition.network.input_shape[0]
        if images.dim() != 4 or images.shape[1] != channels or not images.is_floating_point():
            raise ValueError(
                f"expected images [batch, {channels}, height, width] in 0..1, "
                f"got {list(images.shape)} of {images.dtype}"
            )
        return self._run("features", images, of_views)


class _Head(_Half):
    def forward(self, features: Tensor, wanted: str = "scores", labels: Tensor | None = None, *seen: Tensor) -> Tensor:
        """For the loss, `seen` are the images, and then the features of their distorted views if it compares those."""
        if labels is not None:
            self._check(labels, len(features))
        return self._run("head", features, wanted, None if labels is None else labels.long(), *seen)

    def _check(self, labels: Tensor, batch: int) -> None:
        network = self._definition.network
        classes = len(network.classes)
        shape, least, most = ([batch], -1, classes - 1) if network.classes_compete else ([batch, classes], 0, 1)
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
        self.input_shape: tuple[int, int, int] = self._definition.network.input_shape
        self.input_range: tuple[float, ...] | None = tuple(self._definition.network.input_range) or None
        self._first_digest = _digest(self._weights().values())

    @property
    def classes(self) -> list[str]:
        """The class names, in the order of the scores."""
        names: list[str] = self._definition.network.classes
        return names

    def _weights(self) -> dict[str, Tensor]:
        layout = self._definition.layout
        return {name: operator.attrgetter(name)(self.backbone if half else self.head) for name, half, *_ in layout}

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
        views = [self.backbone(images, of_views=True)] if self._definition.network.compares_views else []
        loss: Tensor = self.head(self.backbone(images), "loss", labels, images, *views)
        return loss

    def _contents(self) -> Contents:
        weights = {name: x.detach().float().cpu() for name, x in self._weights().items()}
        if broken := [name for name, x in weights.items() if not x.isfinite().all()]:
            raise ValueError(f"{broken[0]} has NaN or infinite values")
        others, metadata = self._definition.contents
        contents: Contents = weights | others, metadata
        if _digest(weights.values()) != self._first_digest:
            contents = native().as_trained_further(contents)
        return contents

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a model file, which every command opens. It replaces only another model file.

        If the weights have changed, the file has no probabilities, since those were fitted to the old ones. Nor does it
        vouch that the images which its run held out are still unseen.
        """
        native().save_model(Path(path), self._contents())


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
