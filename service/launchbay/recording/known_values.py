"""Works out integers and truth values that follow from uploads alone, so that Python may read them.

The device still runs every step. Only operators that give exactly the same on any device are repeated here.
"""

from contextlib import suppress
from typing import Any

import torch
from torch._ops import OpOverload
from torch.utils._pytree import tree_leaves, tree_map_only

from launchbay.protocol.errors import Unsupported
from launchbay.recording.recorder import Recorder

_TESTS = "all any count_nonzero eq ge gt isfinite isinf isnan le logical_and logical_not logical_or lt ne"
_OF_INTEGERS = """
    _to_copy abs add amax amin arange argmax argmin bitwise_and bitwise_not bitwise_or bitwise_xor cat clamp clamp_max
    clamp_min clone constant_pad_nd cumsum div flip floor_divide full full_like gather index index_select masked_fill
    max maximum min minimum mul neg new_full new_ones new_zeros ones ones_like prod remainder repeat rsub scalar_tensor
    searchsorted stack sub sum where zeros zeros_like
"""
_FOR_ANY_INPUT, _FOR_INTEGERS = frozenset(_TESTS.split()), frozenset(_OF_INTEGERS.split())
_LARGEST = 1 << 20  # elements


def _is_exact(dtype: torch.dtype) -> bool:
    return not (dtype.is_floating_point or dtype.is_complex)


def work_out(recorder: Recorder, op: OpOverload, arguments: dict[str, Any], result: Any) -> None:
    """Gives the new tensor `result` its values, if they can be known."""
    name = op.overloadpacket.__name__
    if not isinstance(result, torch.Tensor) or not _is_exact(result.dtype):
        return
    tensors = [leaf for leaf in tree_leaves(arguments) if isinstance(leaf, torch.Tensor)]
    exact = name in _FOR_ANY_INPUT or (name in _FOR_INTEGERS and all(_is_exact(each.dtype) for each in tensors))
    if not exact or any(each.numel() > _LARGEST for each in (result, *tensors)):
        return
    with suppress(Unsupported, RuntimeError, IndexError):  # the server's run tells what is wrong
        given = tree_map_only(torch.Tensor, lambda each: recorder.values_of(each, name), arguments)
        computed = op(**given | ({"device": "cpu"} if "device" in given else {}))
        values = torch.empty(result.untyped_storage().nbytes() // result.itemsize, dtype=result.dtype, device="cpu")
        values.as_strided(result.shape, result.stride()).copy_(computed)
        recorder.array_of(result).values = values
