"""Leaves the caller's modules as they were, where a recording has put tensors without values in them."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.nn import Module

from launchbay.recording.attributes import replaced

_CHANGING = ("__setattr__", "_apply", "register_buffer")  # `_apply` is behind .half(), .to() and their like


def holds_recorded_tensor(attributes: dict[str, Any]) -> bool:
    return any(isinstance(value, torch.Tensor) and value.is_meta for value in attributes.values())


@contextlib.contextmanager
def modules_restored() -> Iterator[None]:
    """All of such a module's attributes go back together, since one may describe another, as with a cache's length."""
    saved: dict[int, tuple[Module, dict[str, Any], dict[str, Any]]] = {}

    def saving(method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def save(module: Module, *args: Any, **kwargs: Any) -> Any:
            if id(module) not in saved:
                saved[id(module)] = module, dict(vars(module)), dict(vars(module).get("_buffers", {}))
            return method(module, *args, **kwargs)

        return save

    try:
        with replaced((Module, name, saving(getattr(Module, name))) for name in (*_CHANGING, "__init__")):
            yield
    finally:
        for module, attributes, buffers in saved.values():
            existed = "_buffers" in attributes
            if existed and holds_recorded_tensor(vars(module) | module._buffers):
                module.__dict__ = attributes | {"training": module.training, "_buffers": buffers}
