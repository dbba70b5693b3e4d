"""Brings what a check compares onto the device: the result, the expected values and the inputs as they were."""

from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager

from launchbay.binding import plan
from launchbay.protocol.dtypes import COMPONENTS, FLOATS, SIZES
from launchbay.worker.comparison import Operand, Operands
from launchbay.worker.contents import Contents
from launchbay.worker.resources import Resources
from launchbay.worker.run import DeviceRun


def is_float(dtype: str) -> bool:
    return dtype in FLOATS or dtype in COMPONENTS


def has_values(array: plan.Array) -> bool:
    return bool(array.size) and not isinstance(array.source, plan.Empty | plan.Packed | plan.TensorMapPlan | None)


def keeps_input(check: plan.Check) -> bool:
    return check.role != "asked" and not isinstance(check.expected, int)


def field_array(array: plan.Array, field: plan.RecordField | None) -> plan.Array:
    """One field of all the records, with a row for each. Without a field, the array itself."""
    if field is None:
        return array
    shape = array.size // field.stride, field.count
    size = shape[0] * field.count * SIZES[field.dtype]
    return plan.Array(f"{array.name}.{field.name}", field.dtype, shape, size, array.source)


def float_parts(array: plan.Array) -> list[plan.RecordField | None]:
    """Its float fields, or None for a plain array of floats."""
    if array.fields:
        return [field for field in array.fields if is_float(field.dtype)]
    return [None] if is_float(array.dtype) else []


def temporary(resources: Resources, size: int, stack: ExitStack) -> int:
    """It may come to hold expected values, so it is zeroed before it is freed."""
    address = resources.device.allocate(size)
    stack.callback(resources.device.free, address)
    stack.callback(resources.device.zero, address, size)
    return address


def copy_of(resources: Resources, operand: Operand, stack: ExitStack) -> Operand:
    address = temporary(resources, operand.array.size, stack)
    resources.device.copy(address, operand.address, operand.array.size)
    return operand._replace(address=address)


def field_of(resources: Resources, whole: Operand, field: plan.RecordField | None, stack: ExitStack) -> Operand:
    """A copy of the field's numbers, side by side. Without a field, the operand itself."""
    if field is None:
        return whole
    array, width = field_array(whole.array, field), field.count * SIZES[field.dtype]
    address = temporary(resources, array.size, stack)
    source = whole.address + field.offset, field.stride
    resources.tools.call("copy_rows", array.size, array.size, width, address, width, *source)
    return Operand(array, address, in_records=True)


def put_back(resources: Resources, part: Operand, whole: Operand, field: plan.RecordField) -> None:
    size, width = part.array.size, field.count * SIZES[field.dtype]
    resources.tools.call(
        "copy_rows", size, size, width, whole.address + field.offset, field.stride, part.address, width
    )


class OperandSource:
    """`reference` gives the reference's run as these contents leave it, and runs it if need be."""

    def __init__(
        self, resources: Resources, spec: plan.Plan, run: DeviceRun, reference: Callable[[Contents], DeviceRun]
    ) -> None:
        self._resources = resources
        self._device = resources.device
        self._plan = spec
        self._run = run
        self._reference = reference

    def whole(self, index: int) -> Operand:
        """One of the tested run's arrays, as it is now."""
        return Operand(self._run.spec.arrays[index], self._run.addresses[index])

    def tested(self, check: plan.Check) -> plan.Array:
        return field_array(self._run.spec.arrays[check.array], check.field)

    def got(self, check: plan.Check, stack: ExitStack) -> Operand:
        return field_of(self._resources, self.whole(check.array), check.field, stack)

    def expected(self, check: plan.Check, contents: Contents, stack: ExitStack) -> Operand:
        return field_of(self._resources, self._expected(check, contents, stack), check.field, stack)

    @contextmanager
    def of(self, check: plan.Check, contents: Contents, instead: Operand | None = None) -> Iterator[Operands]:
        """`instead` stands for the expected values."""
        with ExitStack() as stack:
            whole = self.whole(check.array)
            if keeps_input(check):
                yield Operands(whole, self._restored(whole.array, contents, stack), 0)
                return
            got, expected, before = self.got(check, stack), instead or self.expected(check, contents, stack), 0
            if not check.chosen and is_float(got.array.dtype) and has_values(got.array):
                restored = self._restored(whole.array, contents, stack)
                before = field_of(self._resources, restored, check.field, stack).address
            yield Operands(got, expected, before)

    def original(self, index: int, contents: Contents, intact: Collection[int], stack: ExitStack) -> Operand:
        """An input as the request gave it, whatever the kernel has done. Those that are `intact` need no copy."""
        whole = self.whole(index)
        return whole if index in intact else self._restored(whole.array, contents, stack)

    def float_inputs(self, contents: Contents, intact: Collection[int]) -> Iterator[Operand]:
        """Each original lasts until the next."""
        for index, array in enumerate(self._run.spec.arrays):
            if has_values(array) and (parts := float_parts(array)):
                with ExitStack() as stack:
                    whole = self.original(index, contents, intact, stack)
                    for field in parts:
                        yield field_of(self._resources, whole, field, stack)

    def _restored(self, array: plan.Array, contents: Contents, stack: ExitStack) -> Operand:
        address = self._device.allocate(array.size)
        stack.callback(self._device.free, address)
        contents.restore(array, address)
        return Operand(array, address)

    def _expected(self, check: plan.Check, contents: Contents, stack: ExitStack) -> Operand:
        source, reference = check.expected, self._plan.reference
        array = source if not isinstance(source, int) else reference.arrays[source]  # type: ignore[union-attr]
        key = "expected", contents.draw, isinstance(source, int), array
        protected = contents.protected if contents.repeats else None
        if protected is not None and key in protected.addresses:
            address = protected.addresses[key]
            self._device.protect(address, "read")
            stack.callback(self._device.protect, address, "none")
            return Operand(array, address)
        if isinstance(source, int):
            address = self._reference(contents).addresses[source]
        else:
            contents.make(array, address := temporary(self._resources, array.size, stack))
        if protected is not None:
            protected.store(key, address, array.size, "none")
        return Operand(array, address)
