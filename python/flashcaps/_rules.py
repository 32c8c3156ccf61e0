"""Routing rules of the user's own. They reach the C++ networks as operators; see src/nn/registered_routing.h."""

import copy
import inspect
import threading
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

Rule = TypeVar("Rule", bound=Callable[..., Any])

_ADVICE = "they would be neither trained nor saved; make the rule a torch.nn.Module that holds them as parameters"
_library = torch.library.Library("flashcaps_rules", "FRAGMENT")


def _is_trainable(value: object) -> bool:
    if isinstance(value, nn.Module):
        return any(parameter.requires_grad for parameter in value.parameters())
    return isinstance(value, Tensor) and value.requires_grad


def _has_other_leaves(output: Tensor, inputs: list[Tensor]) -> bool:
    """Whether gradients flow from the output to anything but the inputs."""
    seen: set[Any] = {torch.autograd.graph.get_gradient_edge(x).node for x in inputs if x.requires_grad} | {None}
    waiting: list[Any] = [output.grad_fn]
    while waiting:
        if (node := waiting.pop()) in seen:
            continue
        if hasattr(node, "variable"):
            return True
        seen.add(node)
        waiting += [parent for parent, _ in node.next_functions]
    return False


class _Methods(nn.Module):
    """Lets `functional_call` reach any method of a rule."""

    def __init__(self, rule: Callable[..., Any]) -> None:
        super().__init__()
        self.rule = rule

    def forward(self, method: str, *arguments: object) -> Any:
        if method == "forward":
            return self.rule(*arguments)
        return getattr(self.rule, method)(*arguments) if hasattr(self.rule, method) else None


class _Registered:
    def __init__(self, name: str, rule: Callable[..., Any]) -> None:
        self.name = name
        self.rule = copy.deepcopy(rule) if isinstance(rule, nn.Module) else rule
        self.built: dict[tuple[int, ...], _Methods] = {}
        self.lock = threading.RLock()  # A call puts other tensors into the module for a while.

    def build(self, sizes: tuple[int, ...], seed: int) -> _Methods:
        if not isinstance(self.rule, type):
            return _Methods(copy.deepcopy(self.rule) if isinstance(self.rule, nn.Module) else self.rule)
        named = dict(zip(("children", "in_dims", "parents", "out_dims"), sizes, strict=True))
        wanted = named.keys() & inspect.signature(self.rule).parameters.keys()
        with torch.random.fork_rng(devices=[]), torch.inference_mode(False):
            torch.default_generator.manual_seed(seed)
            return _Methods(self.rule(**{key: named[key] for key in wanted}))

    def state(self, *sizes_and_seed: int) -> tuple[list[str], list[Tensor], list[bool], list[bool]]:
        module = self.build(sizes_and_seed[:-1], sizes_and_seed[-1])
        stored = module.state_dict().keys()
        buffers = {name: x for name, x in module.named_buffers() if name in stored}
        tensors: dict[str, Tensor] = {**dict(module.named_parameters()), **buffers}
        if broken := [name for name, x in tensors.items() if not x.isfinite().all()]:
            raise ValueError(
                f"a model file holds only finite values, and {broken[0]} of {self.name} has others; "
                "register it with persistent=False"
            )
        return (
            [name.removeprefix("rule.") for name in tensors],
            [x.detach() for x in tensors.values()],
            [x.requires_grad for x in tensors.values()],
            [name in buffers and x.is_floating_point() for name, x in tensors.items()],
        )

    def module(
        self,
        u: Tensor,
        weight: Tensor,
        iterations: int,
        method: str,
        training: bool,
        names: list[str],
        values: list[Tensor],
    ) -> Tensor | None:
        sizes = (u.shape[1], u.shape[2], weight.shape[1], weight.shape[2])
        with self.lock:
            if sizes not in self.built:
                self.built[sizes] = self.build(sizes, 0)
            module = self.built[sizes].to(u.device).train(training)
            own = module.state_dict()
            # Model files hold only floats.
            state = {f"rule.{name}": value for name, value in zip(names, values, strict=True)}
            if not state.keys() <= own.keys() or not dict(module.named_parameters()).keys() <= state.keys():
                raise ValueError(f"the routing rule {self.name} has other parameters than when the model was made")
            # A rule may change a buffer in place or assign another, so it gets copies, which are then copied back.
            buffers = {key: state[key] for key, _ in module.named_buffers() if key in state}
            state |= {
                key: x.to(x.dtype if own[key].is_floating_point() else own[key].dtype, copy=True)
                for key, x in buffers.items()
            }
            result: Tensor | None = torch.func.functional_call(module, state, (method, u, weight, iterations))
        if not isinstance(result, Tensor | None):
            raise ValueError(f"the routing rule {self.name} must give a tensor, and gave a {type(result).__name__}")
        if training and not torch._C._are_functorch_transforms_active():
            for key, buffer in buffers.items():
                buffer.copy_(state[key].detach())
            if result is not None and _has_other_leaves(result, [u, weight, *values]):
                raise ValueError(f"the routing rule {self.name} uses trainable tensors from elsewhere, and {_ADVICE}")
        return result


_rules: dict[str, _Registered] = {}


def routing_rule(rule: Rule, name: str | None = None) -> Rule:
    """Register a rule, so that the setting `routing` can name it in this process. A later one of that name replaces it.

    Args:
        rule: A function, a subclass of `torch.nn.Module`, or an instance of one. It takes u [batch, children, in_dims],
            weight [children, parents, out_dims, in_dims] and iterations, and gives [batch, parents, out_dims]. A
            module's parameters and buffers are trained and stored with the model, and its method `couplings`, if it has
            one, takes the same and gives [batch, parents, children]. A class is constructed with those of the keywords
            `children`, `in_dims`, `parents` and `out_dims` that it names. An instance gives the first values.
        name: By default, that of the function or the class.

    Raises:
        ValueError: The name is taken, or a function closes over trainable tensors.
    """
    name = name or getattr(rule, "__name__", None) or type(rule).__name__
    if name in ("dynamic", "self", "inverted", "variational") or not (name.isidentifier() and name.isascii()):
        raise ValueError(f"a routing rule cannot be named {name!r}")
    if inspect.isfunction(rule):
        outside = inspect.getclosurevars(rule)
        if found := [key for key, x in {**outside.globals, **outside.nonlocals}.items() if _is_trainable(x)]:
            raise ValueError(
                f"the routing rule {name} closes over trainable tensors ({', '.join(found)}), and {_ADVICE}"
            )
    if name not in _rules:
        _library.define(
            f"{name}.state(int children, int in_dims, int parents, int out_dims, int seed)"
            " -> (str[], Tensor[], bool[], bool[])"
        )
        _library.define(
            f"{name}.module(Tensor u, Tensor weight, int iterations, str method, bool training,"
            " str[] names, Tensor[] values) -> Tensor?"
        )
        _library.impl(f"{name}.state", lambda *sizes: _rules[name].state(*sizes), "CompositeImplicitAutograd")
        _library.impl(f"{name}.module", lambda *inputs: _rules[name].module(*inputs), "CompositeImplicitAutograd")
    _rules[name] = _Registered(name, rule)
    return rule
