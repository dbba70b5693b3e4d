"""Works out which code, geometry and arguments each step has, before anything is compiled."""

from dataclasses import dataclass, field
from typing import Any

from launchbay.binding.numbers import Unfit, decode_base64
from launchbay.binding.operator_steps import check_fields
from launchbay.binding.plan import Origin
from launchbay.compiler.naming import is_instance
from launchbay.protocol.code import BUILD_FIELDS, CODE_FIELDS, TEXT_FIELDS, Code
from launchbay.protocol.errors import InvalidRequest, LaunchbayError, blame
from launchbay.protocol.requests import MAX_STEPS, CodeFields, Program, Step, VerifiedRequest

MAX_MODULES = 64
_STEP_DEFAULTS = ("kernel", "block", "shared_bytes", "cluster")


@dataclass(slots=True)
class NeededModule:
    """A module to build, with the template instances that its steps name."""

    code: Code | str
    step: int | None  # the step that brought the code, if one did
    instances: list[str] = field(default_factory=list)


@dataclass(slots=True)
class Call:
    number: int | None
    module: int | None  # None for an operator
    step: Step


@dataclass(slots=True)
class Sequence:
    body: list["Call | Sequence"]
    repeat: int


def code_of(fields: CodeFields) -> Code | str:
    """The code, or the module id that stands for it."""
    given = [name for name in CODE_FIELDS if getattr(fields, name) is not None]
    if len(given) != 1:
        found = " and ".join(given) or "none"
        raise InvalidRequest(f'give exactly one of "source", "ptx", "binary" and "module". The request has {found}.')
    if fields.module is not None:
        for name in BUILD_FIELDS:
            if getattr(fields, name):
                raise InvalidRequest(f'"{name}" cannot change a built "module". Send the code again with it.')
        return fields.module
    try:
        binary = None if fields.binary is None else bytes(decode_base64(fields.binary))
    except Unfit as error:
        raise error.of_field("binary") from None
    stated = {name: value for name in (*TEXT_FIELDS, *BUILD_FIELDS) if (value := getattr(fields, name)) is not None}
    # Text, bytes and headers are shared, not copied: a thousand steps may inherit them.
    stated |= {name: tuple(value) for name, value in stated.items() if isinstance(value, list)}
    return Code(binary=binary, **stated)


def _inherit(inner: Step, outer: Step, names: tuple[str, ...]) -> dict[str, Any]:
    """The outer fields that `inner` leaves out: `names`, and the code if it has none."""
    if all(getattr(inner, name) is None for name in CODE_FIELDS):
        names = (*names, *CODE_FIELDS, *BUILD_FIELDS)
    return {name: getattr(outer, name) for name in names if getattr(inner, name) is None}


def reference_of(request: VerifiedRequest) -> Program | None:
    """The reference with all that it inherits, except arguments: those are bound by its signature."""
    reference = request.reference
    if reference is None:
        return None
    if reference.grid is None and reference.threads is None and request.threads is None and reference.steps is None:
        raise InvalidRequest(
            'the reference needs its own geometry: "reference.threads", or "reference.grid" and "reference.block". '
            "It inherits only a count of threads, so that too small a grid cannot hide in both.",
            origin="reference",
            fields=["reference.threads", "reference.grid", "reference.block"],
        )
    return reference.model_copy(update=_inherit(reference, request, ("threads",) if reference.grid is None else ()))


class CallTree:
    """A program's calls, in the order and nesting of its steps, and the modules that they need."""

    def __init__(self, program: Program, origin: Origin) -> None:
        self.program = program
        self.origin = origin
        self.needs: list[NeededModule] = []
        self.calls: list[Call] = []
        self._codes: dict[tuple[int, ...], Code | str] = {}  # by the identities of its fields
        try:
            self.sequence = self._walk(program, None)
        except LaunchbayError as error:
            raise blame(error, origin, len(self.calls) if program.steps else None) from None

    def _walk(self, step: Step, brought_code: int | None) -> Sequence:
        if step.op is not None or step.results is not None or not step.timed:
            raise InvalidRequest('"op" stands in one of "steps", and "results" and "timed" go only with it.')
        if step.steps is None:
            return Sequence([self._call(step, brought_code)], step.repeat)
        if step.args is not None:
            raise InvalidRequest('"args" stands beside "steps". Give each step its own, and share data as "arrays".')
        body: list[Call | Sequence] = []
        for inner in step.steps:
            if inner.op is not None:
                check_fields(inner)
                body.append(Sequence([self._add(None, inner)], inner.repeat))
                continue
            names = _STEP_DEFAULTS + (("grid", "threads") if inner.grid is None and inner.threads is None else ())
            inherited = _inherit(inner, step, names) | {"cooperative": inner.cooperative or step.cooperative}
            own_code = not inherited.keys() >= set(CODE_FIELDS)
            body.append(self._walk(inner.model_copy(update=inherited), len(self.calls) if own_code else brought_code))
        return Sequence(body, step.repeat)

    def _call(self, step: Step, brought_code: int | None) -> Call:
        written = tuple(id(getattr(step, name)) for name in (*CODE_FIELDS, *BUILD_FIELDS))
        code = self._codes[written] = self._codes.get(written) or code_of(step)
        module = next(
            (index for index, need in enumerate(self.needs) if need.code is code or need.code == code), len(self.needs)
        )
        if module == len(self.needs):
            self.needs.append(NeededModule(code, brought_code))
        instances = self.needs[module].instances
        if step.kernel is not None and is_instance(step.kernel) and step.kernel not in instances:
            instances.append(step.kernel)
        return self._add(module, step)

    def _add(self, module: int | None, step: Step) -> Call:
        if module == MAX_MODULES or len(self.calls) == MAX_STEPS:
            raise InvalidRequest(f"a launch has at most {MAX_STEPS} steps, in at most {MAX_MODULES} modules.")
        call = Call(len(self.calls) if self.program.steps else None, module, step)
        self.calls.append(call)
        return call
