"""Binds one program (the kernel under test, or the reference) to its modules, giving a run."""

from collections.abc import Callable, Mapping
from functools import partial
from math import prod
from typing import Any

from msgspec.structs import replace

from launchbay.binding import plan
from launchbay.binding.calls import BoundCall, Call, CallTree, Sequence
from launchbay.binding.geometry import bind_geometry
from launchbay.binding.inputs import Inputs
from launchbay.binding.numbers import Unfit
from launchbay.binding.operator_steps import bind_operator, check_timed
from launchbay.binding.records import check_records, element_of, with_fields
from launchbay.binding.table import ArrayTable
from launchbay.binding.values import ParameterEncoder
from launchbay.compiler.naming import find_kernel, find_variable
from launchbay.protocol import signatures as types
from launchbay.protocol.dtypes import COMPONENTS, SIZES
from launchbay.protocol.errors import ArgumentMismatch, InvalidRequest, LaunchbayError, blame
from launchbay.protocol.results import DeviceInfo
from launchbay.protocol.signatures import Artifact, KernelSignature
from launchbay.protocol.values import InlineArray, ListArray, NamedArray, RecordLayout, Value
from launchbay.protocol.wording import brief, suggest

Args = dict[str, Value | None] | list[Value | None] | None


def _mismatch(kernel: KernelSignature, argument: str | None, detail: str, *fields: str) -> ArgumentMismatch:
    return ArgumentMismatch(detail, argument=argument, signature=kernel.signature, fields=list(fields))


def assign(kernel: KernelSignature, names: list[str], args: Args, named: Mapping[str, Value]) -> list[Value | None]:
    """The value for each parameter. `names` are what the request calls them."""

    if isinstance(args, list):
        if len(args) != len(names):
            missing = names[len(args)] if len(args) < len(names) else None
            raise _mismatch(
                kernel, missing, f"{kernel.signature} takes {len(names)} arguments, but {len(args)} were given."
            )
        return args
    args = args or {}
    known = set(names)
    for name in args:
        if name not in known:
            raise _mismatch(
                kernel,
                name,
                f"{kernel.signature} has no parameter for the argument {brief(name)}. {suggest(name, names)}",
            )
    for name in names:
        if name not in args and name not in named:
            raise _mismatch(kernel, name, f'argument "{name}" of {kernel.signature} is missing from "args".', "args")
    return [args[name] if name in args else NamedArray.whole(name) for name in names]


def _as_array(kind: types.Type) -> tuple[str | None, tuple[int, ...]]:
    """The dtype and shape of a variable that is nothing but numbers of one type."""
    if isinstance(kind, types.Scalar):
        return kind.dtype, ()
    if isinstance(kind, types.Repeated) and kind.size == kind.count * kind.element.size:
        dtype, shape = _as_array(kind.element)
        return dtype, (kind.count, *shape)
    return None, ()


class ProgramBinder:
    def __init__(
        self,
        tree: CallTree,
        artifacts: list[Artifact],
        inputs: Inputs,
        named: Mapping[str, Value],
        device: DeviceInfo,
    ) -> None:
        self.tree = tree
        self.artifacts = artifacts
        self.table = ArrayTable(inputs, named, reference=tree.origin == "reference")
        self.kernels: dict[int, KernelSignature] = {}  # by the place of their calls
        self.steps: list[plan.BoundStep] = []
        self.launcher_calls: list[BoundCall] = []
        self._device = device
        self._variables: list[plan.VariableCopy] = []
        for index, call in enumerate(tree.calls):
            try:
                if call.launcher is not None:
                    self.kernels[index] = call.launcher.signature
                elif call.module is not None:
                    self.kernels[index] = find_kernel(artifacts[call.module], call.step.kernel)
            except LaunchbayError as error:
                raise blame(error, tree.origin, call.number) from None

    def names(self, call: int = 0) -> list[str]:
        return [param.name for param in self.kernels[call].params] if call in self.kernels else []

    def bind(self, inherited: tuple[list[str], Args] | None = None) -> None:
        """`inherited` replaces the parameter names and the arguments of a program that is one kernel."""
        for index, call in enumerate(self.tree.calls):
            try:
                if call.module is None:
                    self.steps.append(bind_operator(call.step, index, self.table, self._device))
                else:
                    self._bind_call(call, self.kernels[index], *(inherited or (self.names(index), call.step.args)))
            except LaunchbayError as error:
                raise blame(error, self.tree.origin, call.number) from None
        for name, value in (self.tree.program.globals or {}).items():
            try:
                self._bind_variable(name, value)
            except Unfit as error:
                raise error.of_field(f"globals.{name}", origin=self.tree.origin) from None

    def _bind_call(self, call: Call, kernel: KernelSignature, names: list[str], args: Args) -> None:
        for name in args.keys() - names if isinstance(args, dict) else ():
            if self._declarations(name):
                detail = f'"{name}" is a module variable, and no parameter of {kernel.signature}. Set it in "globals".'
                raise _mismatch(kernel, name, detail, "globals")
        encode: Callable[..., Any] = ParameterEncoder(self.table, self._device, call.number).encode
        if call.launcher is not None:
            encode = partial(call.launcher.encode, call, self.table)
        params = []
        for param, name, value in zip(kernel.params, names, assign(kernel, names, args, self.table.named), strict=True):
            try:
                params.append(encode(value, param.type, name))
            except Unfit as error:
                detail = f'argument "{name}" of {kernel.signature} {error}'
                raise _mismatch(kernel, name, detail, *error.fields) from None
        if call.launcher is not None:
            self.launcher_calls.append(call.launcher.bind(call, self.table, params))
            return self.steps.append(self.launcher_calls[-1].step)
        assert call.module is not None
        geometry = bind_geometry(call.step, kernel, self._device, self.artifacts[call.module].sites)
        self.steps.append(plan.KernelLaunch(call.number, call.module, kernel.symbol, *geometry, tuple(params)))

    def _declarations(self, name: str) -> list[tuple[int, types.VariableSignature]]:
        found = [(index, find_variable(artifact, name)) for index, artifact in enumerate(self.artifacts)]
        return [(index, variable) for index, variable in found if variable is not None]

    def _bind_variable(self, name: str, value: Value | None) -> None:
        declarations = self._declarations(name)
        if not declarations:
            known = [variable.name for artifact in self.artifacts for variable in artifact.variables]
            raise Unfit(f"is no __constant__ or __device__ variable of the code. {suggest(name, known)}")
        if name in self.table.indices:
            raise Unfit("has the name of an array of the launch. Rename the array.")
        array = self._variable_content(name, value, declarations[0][1].type)
        for module, variable in declarations:
            if array.size > variable.type.size:
                raise Unfit(f"has {array.size} bytes, but {variable.type.spelling} has {variable.type.size}.")
            self._variables.append(plan.VariableCopy(module, variable.symbol, len(self.table.arrays), given=True))
        self.table.add(array)

    def _variable_content(self, name: str, value: Value | None, kind: types.Type) -> plan.Array:
        dtype, shape = _as_array(kind)
        if isinstance(value, InlineArray | NamedArray) and (layout := self.table.record_of(value)):
            return self._variable_records(name, value, layout, kind)
        if dtype is None and isinstance(kind, types.Repeated) and isinstance(value, ListArray):
            given = len(value.data) if isinstance(value.data, list) else 0
            if 0 < given < kind.count:
                kind = replace(kind, count=given, size=given * kind.element.size)
        named = isinstance(value, NamedArray)
        whole_array = bool(dtype and (shape or named)) or (isinstance(kind, types.Untyped) and kind.size != 8)
        if isinstance(value, InlineArray | NamedArray) and whole_array:
            array = self.table.content(value, name, dtype, shape or None)
            if dtype not in (None, array.dtype, COMPONENTS.get(array.dtype)) and not self.table.reinterprets(value):
                raise Unfit(f"is a {array.dtype} array, but the variable is {kind.spelling}. Send {dtype}.")
            if dtype and len(array.shape) == len(shape) > 1 and array.shape[1:] != shape[1:]:
                raise Unfit(f"has the shape {list(array.shape)}, but the variable is {kind.spelling}.")
            return array
        encoded = ParameterEncoder(self.table, self._device, None).encode(
            value, kind, f"*{name}" if kind.size == 8 else name
        )
        if isinstance(encoded, plan.Address):
            encoded = plan.Packed(bytes(kind.size), ((0, encoded),))
        return self._variable_array(name, kind, plan.Packed(encoded, ()) if isinstance(encoded, bytes) else encoded)

    def _variable_records(self, name: str, value: Value, layout: RecordLayout, kind: types.Type) -> plan.Array:
        element, shape = element_of(kind)
        if not isinstance(kind, types.Untyped):
            check_records(layout, element)
        array = self.table.content(value, name, "uint8", None)
        if len(array.shape) - 1 == len(shape) > 1 and array.shape[1:-1] != shape[1:]:
            raise Unfit(f"has the shape {list(array.shape[:-1])}, but the variable is {kind.spelling}.")
        return with_fields(array, layout)

    @staticmethod
    def _variable_array(name: str, kind: types.Type, source: plan.Source) -> plan.Array:
        dtype, shape = _as_array(kind)
        if dtype is None:
            dtype, shape = "uint8", (kind.size,)
        return plan.Array(name, dtype, shape, prod(shape) * SIZES[dtype], source)

    def find(self, name: str, field: str) -> int:
        """The array or module variable that a field of the request names."""
        table = self.table
        try:
            is_array = (name in table.indices or name in table.named) and not self.sets(name)
            if not is_array and (declarations := self._declarations(name)):
                return self._whole_variable(name, declarations)
            return table.entry(name)
        except Unfit as error:
            raise error.of_field(field, origin=self.tree.origin) from None

    def passes_on(self, index: int) -> bool:
        """Whether several steps take this array, as they do one that only carries a result from one to the next."""
        return self.table.pointers[index] > 1 and len(self.tree.calls) > 1

    @property
    def results(self) -> list[str]:
        """The names of the tensors that the program returns, if it is one launcher."""
        return self.launcher_calls[0].results if self.launcher_calls and self.tree.program.steps is None else []

    def sets(self, name: str) -> bool:
        """Whether the program's `globals` give this variable a value."""
        return name in (self.tree.program.globals or ())

    def _whole_variable(self, name: str, declarations: list[tuple[int, types.VariableSignature]]) -> int:
        """An array that holds all of the variable after the run, even if `globals` set only its start."""
        module, variable = declarations[0]
        if len(declarations) > 1 and any(each.space == "device" for _, each in declarations):
            raise Unfit(
                f"names the variable {brief(name)}, but steps whose code or defines differ each have their own. "
                "Give those steps one code, or pass the value in an array."
            )
        index = self.table.indices.get(name)
        if index is not None and self.table.arrays[index].size == variable.type.size:
            return index
        self._variables.append(plan.VariableCopy(module, variable.symbol, len(self.table.arrays), given=False))
        return self.table.add(self._variable_array(name, variable.type, None))

    def refuse_stray_arrays(self) -> None:
        """An array that nothing takes, with a variable's name, was meant for that variable."""
        for artifact in self.artifacts:
            for variable in artifact.variables:
                entry = self.table.named.get(name := variable.name)
                if entry is not None and not self.table.inputs.is_used(entry):
                    raise InvalidRequest(
                        f'no argument takes the array "{name}", and its name alone does not set the variable. '
                        f'Write "globals": {{"{name}": {{"array": "{name}"}}}}, or leave the array out.',
                        origin=self.tree.origin,
                    )

    def unset_constants(self) -> list[str]:
        """The names of the constants that a kernel reads, and that neither the code nor the request gives a value."""
        pairs = [(self.tree.calls[index], kernel) for index, kernel in self.kernels.items()]
        unset = {(call.module, symbol) for call, kernel in pairs for symbol in kernel.blank_constants}
        if not unset:
            return []
        unset -= {(variable.module, variable.symbol) for variable in self._variables if variable.given}
        modules = enumerate(self.artifacts)
        return [
            each.name for index, artifact in modules for each in artifact.variables if (index, each.symbol) in unset
        ]

    def _loop(self, sequence: Sequence) -> plan.Loop:
        body = [self.steps[item.number or 0] if isinstance(item, Call) else self._loop(item) for item in sequence.body]
        return plan.Loop(tuple(body), sequence.repeat)

    def run(self) -> plan.RunPlan:
        changed = {variable.module for variable in self._variables if variable.given}
        own_heap = self._device.backend == "cpu"  # there the heap is the module's, and on a GPU the context's
        changed |= {call.step.module for call in self.launcher_calls if call.sets_variables}
        modules = [
            plan.ModuleUse(each.id, each.stateful or (own_heap and each.allocates) or index in changed)
            for index, each in enumerate(self.artifacts)
        ]
        program = self._loop(self.tree.sequence)
        check_timed(self.steps, program)
        return plan.RunPlan(
            self.tree.origin,
            tuple(modules),
            tuple(self.table.arrays),
            frozenset(self.table.writable),
            tuple(self._variables),
            program,
        )
