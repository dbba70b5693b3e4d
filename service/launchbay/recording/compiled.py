"""What is given to torch.compile is recorded as it is written. That gives its values, but not its time."""

import copy
import functools
from typing import Any

import torch

from launchbay.protocol.errors import Unsupported
from launchbay.recording.recorder import Recorder, unsupported


def _refusal() -> Unsupported:
    return unsupported(
        "torch.compile is left out of a recording, so a time would be that of the eager function. "
        "Pass the function without it, or the code that it writes out."
    )


def _note_use(refusal: Unsupported) -> None:
    if Recorder.active is not None and Recorder.active.untimeable is None:
        Recorder.active.untimeable = copy.copy(refusal)


class _CompiledModule(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, module: torch.nn.Module) -> None:
        super().__init__()
        del self.training  # it is the module's
        self._orig_mod = module  # as PyTorch names it
        self._refusal = _refusal()

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        _note_use(self._refusal)
        return self._orig_mod(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return super().__getattr__(name) if name in ("_orig_mod", "_modules") else getattr(self._orig_mod, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("_orig_mod", "_refusal"):
            super().__setattr__(name, value)
        else:
            setattr(self._orig_mod, name, value)


def left_eager(model: Any = None, *, disable: bool = False, **_: object) -> Any:
    """Takes what torch.compile does."""
    if model is None:
        return functools.partial(left_eager, disable=disable)
    if disable or (isinstance(model, type) and issubclass(model, torch.autograd.Function)):  # its `apply` stays eager
        return model
    if isinstance(model, torch.nn.Module):
        return _CompiledModule(model)

    refusal = _refusal()  # which names this line

    @functools.wraps(model)
    def eager(*args: Any, **kwargs: Any) -> Any:
        _note_use(refusal)
        return model(*args, **kwargs)

    return eager


def eager_callback(callback: object) -> object:
    """Dynamo asks this on entering a compiled function, and with no callback one that it is told to leave alone."""
    if not callback:
        return callback
    _note_use(_refusal())
    return None
