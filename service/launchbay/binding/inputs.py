"""Gives each array of a request its dtype, its shape and the source of its content."""

import secrets
from collections.abc import Callable, Mapping
from math import prod
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from launchbay.binding import plan
from launchbay.binding.generated import bind_random, bind_range
from launchbay.binding.layout import Layout
from launchbay.binding.numbers import Unfit, Values, convert, decode_base64, scalar_bytes
from launchbay.protocol import values as kinds
from launchbay.protocol.dtypes import COMPONENTS, SIZES
from launchbay.protocol.errors import InvalidRequest
from launchbay.protocol.requests import Program, Step, TuneRequest, VerifiedRequest
from launchbay.protocol.results import BufferInfo, Notice
from launchbay.protocol.values import InlineArray, Value
from launchbay.protocol.wording import brief, suggest

Shape = tuple[int, ...]
_CARRIERS = {"bfloat16": ("uint16", "int16"), "float8_e4m3fn": ("uint8", "int8"), "float8_e5m2": ("uint8", "int8")}
_UPLOAD = kinds.UploadedArray(part="")
_MAX_ELEMENTS = 1 << 48
_MAX_EMPTY_ROWS = 1 << 20


class Part(Struct, frozen=True, array_like=True):
    """An uploaded array. Without `values` its bytes are still to come, and go to the place that it is given."""

    dtype: str
    shape: Shape
    values: Values | memoryview | None = None
    record: kinds.RecordLayout | None = None


class Uploads(NamedTuple):
    """A request's arrays by name. Either all have values, or none has and they are in the order of their bytes."""

    parts: Mapping[str, Part]
    heavy: bool = False  # converting the request's lists would stall the event loop
    shared: bool = False  # between launches, each of which takes only those that it names by `part`


def _all_values(request: VerifiedRequest) -> list[Value | None]:
    """Of the request, its steps, its reference and its variants, with the members of structs."""
    steps: list[Step] = [request, request.reference] if request.reference else [request]
    if type(request) is TuneRequest:
        steps += request.variants
    values: list[Value | None] = [*request.expect.values()] if request.expect else []
    for step in steps:
        values += step.args.values() if isinstance(step.args, dict) else step.args or ()
        if isinstance(step, Program) and (step.arrays or step.globals):
            values += [*(step.arrays or {}).values(), *(step.globals or {}).values()]
        steps += step.steps or ()
    for value in values:
        if type(value) is kinds.StructValue:
            values += value.fields.values()
    return values


def _names_a_struct(item: object) -> bool:
    """Whether an item of a list, which has not been validated, is a struct or holds one."""
    if isinstance(item, list):
        return bool(item) and isinstance(item[0], dict | list | None) and any(map(_names_a_struct, item))
    return isinstance(item, dict) and ("fields" in item or "record" in item)


def relabel(value: InlineArray, dtype: str, shape: Shape) -> tuple[str, Shape]:
    """The dtype and shape that a value states for bytes that came with their own."""
    stated = value.dtype or dtype
    if stated == dtype and value.shape is None and 0 not in shape:
        return dtype, shape
    size = prod(shape) * SIZES[dtype]
    if COMPONENTS.get(stated) == dtype and shape[-1:] == (2,):
        shape = shape[:-1]
    elif stated != dtype and dtype not in _CARRIERS.get(stated, ()) and not value.reinterpret:
        raise Unfit(
            f"says {stated}, but its content is {dtype}, and is not converted. "
            f'Send {stated}, or set "reinterpret": true to take the bytes as they are.',
            "reinterpret",
        )
    elif SIZES[stated] != SIZES[dtype]:
        shape = (size // SIZES[stated],)
    return stated, _fit(value.shape, shape, stated, size)


def _check_size(shape: Shape) -> None:
    limit = _MAX_EMPTY_ROWS if 0 in shape else _MAX_ELEMENTS
    if prod(filter(None, shape)) > limit:
        raise Unfit(f"has the shape {list(shape)}, whose lengths multiply to more than {limit}.")


def _fit(stated: list[int] | None, natural: Shape, dtype: str, size: int) -> Shape:
    shape = natural if stated is None else tuple(stated)
    _check_size(shape)
    if prod(shape) * SIZES[dtype] != size:
        raise Unfit(f"has {size} bytes, but {dtype} of shape {list(shape)} takes {prod(shape) * SIZES[dtype]}.")
    return shape


def content_of(value: kinds.ListArray | kinds.Base64Array, dtype: str, shape: Shape | None) -> tuple[Shape, Values]:
    """The shape and the elements, or their bytes, of an array that is written out. `shape` is a default for base64."""
    if isinstance(value, kinds.ListArray):
        values = convert(value.data, dtype)
        if value.shape is not None and values.ndim > 1 and values.shape != tuple(value.shape):
            raise Unfit(f'has "data" of shape {list(values.shape)}, but says the shape {value.shape}.')
        return _fit(value.shape, values.shape, dtype, values.nbytes), values
    raw = np.frombuffer(decode_base64(value.base64), np.uint8)
    count = raw.size // SIZES[dtype]
    natural = shape if shape is not None and prod(shape) == count else (count,)
    return _fit(value.shape, natural, dtype, raw.size), raw


class Inputs:
    """Shared by a request's kernel, reference and variants, so that all get the same inputs and stage them once."""

    def __init__(self, request: VerifiedRequest, uploads: Uploads, find_buffer: Callable[[str], BufferInfo]) -> None:
        self.layout = Layout()
        self._places: dict[str, plan.Staged] = {}
        self._seeds: dict[str, int] = {}
        self.fresh_seeds = self.chosen_seeds = False
        self.buffers: set[str] = set()
        self.warnings: list[Notice] = []
        self.named = dict(request.arrays or {})
        # Kernels can reach pinned memory, so what is used again after the kernel has run is kept out of it.
        self._all_sealed = request.reference is not None or request.benchmark is not None
        self.parts = uploads.parts
        self._find_buffer = find_buffer
        self._written: dict[tuple[int, str, bool], tuple[object, plan.Staged]] = {}
        self._settled: dict[int, str] = {}
        self._resolved: dict[tuple[int, str | None], tuple[InlineArray, plan.Array]] = {}
        # Whether binding must know the structs that pointers point to, which takes a second compile.
        self.structs = False
        named_parts = set()
        for value in _all_values(request):
            if isinstance(value, InlineArray):
                if type(value) is kinds.UploadedArray:
                    named_parts.add(value.part)
                    if (part := self.parts.get(value.part)) and part.record:
                        self.structs = True
                if value.record or (type(value) is kinds.ListArray and _names_a_struct(value.data)):
                    self.structs = True
        if uploads.parts and not uploads.shared:
            self._place_parts(request, named_parts)

    def _place_parts(self, request: VerifiedRequest, inline: set[str]) -> None:
        for name in self.parts.keys() - inline:
            entry = self.named.get(name)
            if entry is not None and not isinstance(entry, kinds.ZeroArray):
                raise InvalidRequest(f'the array {brief(name)} is both uploaded and given content in "arrays".')
            stated = {field: getattr(entry, field) for field in entry.model_fields_set} if entry else {}
            self.named[name] = _UPLOAD.model_copy(update=stated | {"part": name})
        sealed = set(self.parts) if self._all_sealed else set()
        for value in request.expect.values() if request.expect else ():
            sent = self.named.get(value.array) if isinstance(value, kinds.NamedArray) else value
            if isinstance(sent, kinds.UploadedArray):
                sealed.add(sent.part)
        for name, part in self.parts.items():
            self.structs |= part.record is not None
            if part.values is None:
                self._places[name] = self.layout.stream(prod(part.shape) * SIZES[part.dtype], sealed=name in sealed)
            else:
                self._places[name] = self.layout.put(part.values, sealed=name in sealed)

    def resolve(
        self,
        value: Value | InlineArray,
        name: str,
        dtype: str | None,
        shape: Shape | None = None,
        *,
        sealed: bool = False,
        settle: bool = False,
    ) -> plan.Array:
        """`dtype` and `shape` are defaults. With `settle`, this dtype is the value's default from now on."""
        if not isinstance(value, InlineArray):
            raise Unfit('must be an array: a list, or an object such as {"shape": [4]}.', "shape")
        dtype = value.dtype or self._settled.get(id(value), dtype)
        known = self._resolved.get((id(value), dtype))
        if known is None:
            array = self.make(value, name, dtype, shape, sealed)
            known = self._resolved[id(value), dtype] = value, array  # holding the value keeps its id from reuse
        array = known[1]
        if settle and dtype is not None:
            self._settled[id(value)] = dtype
        return array if array.name == name else plan.Array(name, array.dtype, array.shape, array.size, array.source)

    def make(
        self, value: InlineArray, name: str, dtype: str | None, shape: Shape | None = None, sealed: bool = False
    ) -> plan.Array:
        """As `resolve`, for a value that is used once."""
        dtype, shape, source = self._content(value, name, dtype, shape, sealed or self._all_sealed)
        return plan.Array(name, dtype, shape, prod(shape) * SIZES[dtype], source)

    def record_of(self, value: Value | InlineArray | None) -> kinds.RecordLayout | None:
        """The layout that an array states, or that its file has."""
        part = self.parts.get(value.part) if isinstance(value, kinds.UploadedArray) else None
        return (value.record if isinstance(value, InlineArray) else None) or (part and part.record) or None

    def settle(self, value: Value | InlineArray, dtype: str) -> None:
        """Gives a value that has no default dtype yet this one. It is to be resolved next, which keeps its id."""
        self._settled.setdefault(id(value), dtype)

    def seeds_of(self, trial: int) -> dict[str, int] | None:
        return {name: plan.trial_seed(seed, trial) for name, seed in self._seeds.items()} or None

    def is_used(self, value: Value) -> bool:
        return any(resolved is value for resolved, _ in self._resolved.values())

    def _content(
        self, value: InlineArray, name: str, dtype: str | None, shape: Shape | None, sealed: bool
    ) -> tuple[str, Shape, plan.Source]:
        if isinstance(value, kinds.UploadedArray):
            part = self.parts.get(value.part)
            if part is None:
                raise Unfit(
                    f"names the part {brief(value.part)}, which was not uploaded. {suggest(value.part, self.parts)}"
                )
            if value.part not in self._places and part.values is not None:
                self._places[value.part] = self.layout.put(part.values, sealed=sealed)
            return *relabel(value, part.dtype, part.shape), self._places[value.part]
        if isinstance(value, kinds.StoredArray):
            stored = self._find_buffer(value.buffer)
            self.buffers.add(stored.id)
            return *relabel(value, stored.dtype, stored.shape), plan.Stored(stored.id)
        if dtype is None:
            raise Unfit('needs a "dtype", because the code does not say what it points to: {"dtype": "float32", ...}.')
        if isinstance(value, kinds.ListArray | kinds.Base64Array):
            shape, values = content_of(value, dtype, shape)
            written = value.data if isinstance(value, kinds.ListArray) else value.base64
            if (key := (id(written), dtype, sealed)) not in self._written:  # variants may share it
                self._written[key] = written, self.layout.put(values, sealed=sealed)
            return dtype, shape, self._written[key][1]
        shape = shape if value.shape is None else tuple(value.shape)
        if shape is None:
            raise Unfit('needs a "shape", or content such as "data".')
        _check_size(shape)
        match value:
            case kinds.ZeroArray():
                pass
            case kinds.RangeArray():
                return dtype, shape, bind_range(value.range, dtype, prod(shape))
            case kinds.RandomArray():
                return dtype, shape, bind_random(value.random, dtype, prod(shape), self._seed(name, value.random.seed))
            case kinds.EmptyArray():
                return dtype, shape, plan.Empty()
            case kinds.FilledArray():
                return dtype, shape, plan.Fill(scalar_bytes(value.fill, dtype))
        return dtype, shape, None

    def _seed(self, name: str, seed: int | None) -> int:
        if seed is None:
            self.fresh_seeds = True
            return self._seeds.setdefault(name, secrets.randbits(plan.SEED_BITS))
        self.chosen_seeds = True
        twin = next((other for other, taken in self._seeds.items() if taken == seed and other != name), None)
        if twin is not None and name not in self._seeds:
            message = f'"{twin}" and "{name}" have the same seed, so they draw the same values. Give each its own.'
            self.warnings.append(Notice("same_seed", message))
        self._seeds.setdefault(name, seed)
        return seed
