"""A launcher's tensors, and the views of them that move no data. The rules are PyTorch's."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod
from types import SimpleNamespace

import numpy as np

from launchbay.binding import plan
from launchbay.protocol.dtypes import COMPONENTS, SIZES
from launchbay.protocol.errors import LauncherFailed, Unsupported

Sizes = tuple[int, ...]
MAX_COPY_RANK = 8
_OVERLAP_WORK = 100_000


def strides_in_order(shape: Sequence[int], order: Sequence[int] | None = None) -> Sizes:
    """Dense strides. `order` has the axes from the outermost to the innermost, and is C's by default."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = step
        step *= max(shape[axis], 1)
    return tuple(strides)


def wrap_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise LauncherFailed(
            f"Dimension out of range (expected to be in range of [{-rank}, {rank - 1}], but got {axis})"
        )
    return axis % rank


@dataclass(frozen=True)
class Tensor:
    storage: int  # an address of the device's or, if `on_host`, of the launcher's own
    dtype: str
    shape: Sizes
    strides: Sizes
    offset: int = 0  # in elements
    on_host: bool = False

    @property
    def address(self) -> int:
        return self.storage + self.offset * SIZES[self.dtype]

    @property
    def count(self) -> int:
        return prod(self.shape)

    @property
    def span(self) -> int:
        """The bytes from the first element to the end of the last."""
        last = sum((size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True))
        return (last + 1) * SIZES[self.dtype] if self.count else 0

    def axis(self, axis: int) -> int:
        return wrap_axis(axis, len(self.shape))

    def has_order(self, order: Sequence[int] | None = None) -> bool:
        """Whether it is dense, with its axes in this order."""
        triples = zip(self.shape, self.strides, strides_in_order(self.shape, order), strict=True)
        return not self.count or all(size == 1 or stride == dense for size, stride, dense in triples)

    @property
    def dense(self) -> bool:
        return self.has_order(sorted(range(len(self.shape)), key=lambda axis: -self.strides[axis]))

    @property
    def repeats(self) -> bool:
        return self.count > 0 and any(size > 1 and not stride for size, stride in self._axes)

    def partly_overlaps(self, other: "Tensor") -> bool:
        """As far as PyTorch tells, which is only of dense tensors."""
        same = (self.address, self.span, self.strides) == (other.address, other.span, other.strides)
        meet = max(self.address, other.address) < min(self.address + self.span, other.address + other.span)
        return meet and not same and self.dense and other.dense

    def like_strides(self) -> Sizes:
        """Those of a new tensor that preserves this one's layout."""
        order = list(range(len(self.shape)))
        moving = [axis for axis in order if self.strides[axis]]  # a broadcast axis keeps its place
        ranked = sorted(moving, key=lambda axis: (-self.strides[axis], -self.shape[axis]))
        for place, axis in zip(moving, ranked, strict=True):
            order[place] = axis
        return self.strides if self.dense else strides_in_order(self.shape, order)

    def _with(self, axes: Sequence[tuple[int, int]], skipped: int = 0) -> "Tensor":
        shape, strides = tuple(size for size, _ in axes), tuple(stride for _, stride in axes)
        return replace(self, shape=shape, strides=strides, offset=self.offset + skipped)

    @property
    def _axes(self) -> list[tuple[int, int]]:
        return list(zip(self.shape, self.strides, strict=True))

    def complete(self, shape: Sequence[int]) -> Sizes:
        """The shape with its -1 filled in."""
        known = prod(size for size in shape if size != -1)
        full = tuple(self.count // known if size == -1 and known else size for size in shape)
        if list(shape).count(-1) > 1 or min(full, default=0) < 0 or prod(full) != self.count:
            raise LauncherFailed(f"shape '{list(shape)}' is invalid for input of size {self.count}")
        return full

    def view(self, shape: Sizes) -> "Tensor | None":
        """None if the elements would have to move."""
        if self.has_order():
            return replace(self, shape=shape, strides=strides_in_order(shape))
        runs = merge_axes(self.shape, self.strides)
        strides, (left, (step,)) = [], runs.pop()
        for size in reversed(shape):
            if left == 1 and size > 1:
                left, (step,) = runs.pop()
            if left % size:
                return None
            strides.append(step)
            left, step = left // size, step * size
        return replace(self, shape=shape, strides=tuple(reversed(strides)))

    def permute(self, order: Sequence[int]) -> "Tensor":
        order = [self.axis(axis) for axis in order]
        if sorted(order) != list(range(len(self.shape))):
            raise LauncherFailed(f"permute: {order} is not an order of the tensor's {len(self.shape)} dimensions")
        return self._with([self._axes[axis] for axis in order])

    def transpose(self, first: int, second: int) -> "Tensor":
        order = list(range(len(self.shape)))
        first, second = self.axis(first), self.axis(second)
        order[first], order[second] = second, first
        return self.permute(order)

    def t(self) -> "Tensor":
        if len(self.shape) > 2:
            raise LauncherFailed(f"t() expects a tensor with <= 2 dimensions, but self is {len(self.shape)}D")
        return self._with(self._axes[::-1])

    def squeeze(self, axis: int | None = None) -> "Tensor":
        chosen = range(len(self.shape)) if axis is None else [wrap_axis(axis, len(self.shape) or 1)]
        return self._with([each for index, each in enumerate(self._axes) if each[0] != 1 or index not in chosen])

    def unsqueeze(self, axis: int) -> "Tensor":
        axes, axis = self._axes, wrap_axis(axis, len(self.shape) + 1)
        axes.insert(axis, (1, prod(axes[axis]) if axis < len(axes) else 1))
        return self._with(axes)

    def expand(self, shape: Sequence[int]) -> "Tensor":
        added = len(shape) - len(self.shape)
        axes = [(1, 0)] * added + self._axes
        wanted = [axes[index][0] if size == -1 and index >= added else size for index, size in enumerate(shape)]
        pairs = list(zip(wanted, axes, strict=False))
        if added < 0 or any(size < 0 or old not in (1, size) for size, (old, _) in pairs):
            raise LauncherFailed(f"a tensor of size {list(self.shape)} cannot be expanded to {list(shape)}")
        return self._with([(size, stride if old == size else 0) for size, (old, stride) in pairs])

    def slice(self, axis: int, start: int, end: int, step: int) -> "Tensor":
        if step <= 0:
            raise LauncherFailed("slice step must be positive")
        axes, axis = self._axes, self.axis(axis)
        taken, stride = range(self.shape[axis])[start:end:step], self.strides[axis]
        axes[axis] = len(taken), stride * step
        return self._with(axes, taken.start * stride)

    def narrow(self, axis: int, start: int, length: int) -> "Tensor":
        size = self.shape[self.axis(axis)]
        start += size if start < 0 else 0
        if not 0 <= start <= start + length <= size:
            raise LauncherFailed(f"start ({start}) + length ({length}) exceeds dimension size ({size}).")
        return self.slice(axis, start, start + length, 1)

    def select(self, axis: int, index: int) -> "Tensor":
        return self.narrow(axis, index, 1).squeeze(axis)


def share_elements(*pair: tuple[Sizes, plan.Strided]) -> bool:
    """Whether two tensors have a byte in common, or that is too hard to tell."""
    starts = [elements.start for _, elements in pair if isinstance(elements.start, plan.Address)]
    if len(starts) < 2 or starts[0].array != starts[1].array:
        return False
    views = []  # of no real memory, and never read
    for (shape, elements), start in zip(pair, starts, strict=True):
        size = SIZES[elements.dtype]
        layout = {"shape": shape, "strides": tuple(size * stride for stride in elements.strides), "typestr": f"V{size}"}
        views.append(np.asarray(SimpleNamespace(__array_interface__=layout | {"data": (start.offset + 1, True)})))
    try:
        return bool(np.shares_memory(views[0], views[1], _OVERLAP_WORK))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def merge_axes(shape: Sizes, *strides: Sizes) -> list[tuple[int, Sizes]]:
    """As few axes as visit the same elements in the same order: each one's size, and its stride in each tensor."""
    merged: list[tuple[int, Sizes]] = []
    for size, *steps in zip(shape, *strides, strict=True):
        if merged and merged[-1][1] == tuple(size * step for step in steps):
            merged[-1] = merged[-1][0] * size, tuple(steps)
        elif size != 1:
            merged.append((size, tuple(steps)))
    return merged or [(1, (1,) * len(strides))]


def copy_between(target: plan.Strided, source: plan.Strided, shape: Sizes) -> plan.Copy:
    """The copy with its axes in the target's order, and as few of them as it needs."""
    order = sorted(range(len(shape)), key=lambda axis: -target.strides[axis])
    axes = merge_axes(*(tuple(each[axis] for axis in order) for each in (shape, target.strides, source.strides)))
    sizes = tuple(size for size, _ in axes)
    target_strides, source_strides = zip(*(steps for _, steps in axes), strict=True)
    plain = target.dtype == source.dtype and target_strides == source_strides == (1,)
    if len(axes) > MAX_COPY_RANK or (not plain and COMPONENTS.keys() & {target.dtype, source.dtype}):
        raise Unsupported(
            f"a strided copy of complex numbers, or of more than {MAX_COPY_RANK} axes, cannot be recorded"
        )
    return plan.Copy(
        plan.Strided(target.start, target.dtype, target_strides),
        plan.Strided(source.start, source.dtype, source_strides),
        sizes,
    )
