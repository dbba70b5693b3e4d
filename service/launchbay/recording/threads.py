"""Refuses operators that other threads run on a recording's tensors. A recording sees only its own thread's.

Those tensors are inference tensors, so PyTorch itself refuses to write to one outside inference mode.
"""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from launchbay.protocol.errors import Unsupported
from launchbay.recording.attributes import replaced
from launchbay.recording.recorder import OTHER_THREAD, Recorder, unsupported

_INFERENCE_MODE = torch._C._InferenceMode


class _OtherThreadMode(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, recorder: Recorder, refusals: list[Unsupported]) -> None:
        super().__init__()
        self._recorder = recorder
        self._refusals = refusals

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **kwargs or {})
        if result is None or isinstance(result, torch.Tensor | list) or "out" in (kwargs or {}):  # not a size or so
            tensors = (leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor))
            if any(tensor.is_meta and self._recorder.knows(tensor) for tensor in tensors):
                self._refusals.append(unsupported(OTHER_THREAD))
        return result


@contextlib.contextmanager
def other_threads_refused(recorder: Recorder) -> Iterator[None]:
    """The refusal is raised here, since nobody may be looking at that thread's exceptions."""
    own = threading.current_thread()
    refusals: list[Unsupported] = []

    @contextlib.contextmanager
    def watched(enabled: bool) -> Iterator[None]:
        with _INFERENCE_MODE(enabled), _OtherThreadMode(recorder, refusals):
            yield

    def inference_mode(enabled: bool) -> Any:
        return _INFERENCE_MODE(enabled) if threading.current_thread() is own else watched(enabled)

    try:
        with replaced([(torch._C, "_InferenceMode", inference_mode)]):
            yield
    finally:
        if refusals:
            raise refusals[0]
