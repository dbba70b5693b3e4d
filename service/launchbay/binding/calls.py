"""Works out which code, geometry and arguments each step has, before anything is compiled."""

from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, Protocol

from launchbay.binding.numbers import Unfit, decode_base64
from launchbay.binding.operator_steps import check_fields
from launchbay.binding.plan import LauncherCall, Origin
from launchbay.binding.table import ArrayTable
from launchbay.compiler.naming import is_instance
from launchbay.protocol.code import BUILD_FIELDS, CODE_FIELDS, TEXT_FIELDS, Code
from launchbay.protocol.errors import InvalidRequest, LaunchbayError, blame
from launchbay.protocol.requests import MAX_STEPS, CodeFields, Program, Step, VerifiedRequest
from launchbay.protocol.results import RecordedLaunch, ReturnedTensor, Returns
from launchbay.protocol.signatures import KernelSignature, Type
from launchbay.protocol.values import Value

MAX_MODULES = 64
_MAX_LAUNCHER_CALLS = 256
_STEP_DEFAULTS = ("kernel", "block", "shared_bytes", "cluster")
_code_fields, _build_fields = attrgetter(*CODE_FIELDS), attrgetter(*BUILD_FIELDS)
REPLACED_BY_ENTRY = (*_STEP_DEFAULTS, "grid", "threads", "cooperative")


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
    launcher: "Launcher | None" = None  # set once the code is built
    loop_start: int | None = None  # the first call of the outermost list of steps that repeats it


@dataclass(slots=True)
class BoundCall:
    """A launcher's call, and what replies say of it."""

    step: LauncherCall
    launches: list[RecordedLaunch]
    printed: str
    sets_variables: bool
    read_back_at: str | None
    keeps_state: bool
    returns: Returns
    results: list[str]  # the names of the tensors that it returns
    returned: list[ReturnedTensor]
    written: list[int]  # positions of arguments


class Launcher(Protocol):
    signature: KernelSignature

    def encode(self, call: Call, table: ArrayTable, value: Value | None, kind: Type, name: str) -> Any: ...

    def bind(self, call: Call, table: ArrayTable, encoded: list[Any]) -> BoundCall: ...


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
    if _code_fields(inner).count(None) == len(CODE_FIELDS):
        names = (*names, *CODE_FIELDS, *BUILD_FIELDS)
    return {name: getattr(outer, name) for name in names if getattr(inner, name) is None}


def may_call_launcher(step: Step) -> bool:
    """Whether the step has nothing that an entry would replace."""
    return step.op is None and step.threads is None and not any(_states(step, name) for name in REPLACED_BY_ENTRY)


def _states(step: Step, name: str) -> bool:
    value = getattr(step, name)
    return value is not None and value is not False


def reference_of(request: VerifiedRequest) -> Program | None:
    """The reference with all that it inherits, except arguments: those are bound by its signature."""
    reference = request.reference
    if reference is None:
        return None
    if reference.entry is not None or (request.threads is None and may_call_launcher(reference)):
        inherited = reference.model_copy(update=_inherit(reference, request, ()))
        if reference.entry is not None or _may_have_launcher(inherited):
            return inherited
    if reference.grid is None and reference.threads is None and request.threads is None and reference.steps is None:
        raise InvalidRequest(
            'the reference needs its own geometry: "reference.threads", or "reference.grid" and "reference.block". '
            "It inherits only a count of threads, so that too small a grid cannot hide in both.",
            origin="reference",
            fields=["reference.threads", "reference.grid", "reference.block"],
        )
    return reference.model_copy(update=_inherit(reference, request, ("threads",) if reference.grid is None else ()))


def _may_have_launcher(fields: CodeFields) -> bool:
    return fields.module is not None or Code(fields.source, headers=fields.headers or {}).may_launch


class CallTree:
    """A program's calls, in the order and nesting of its steps, and the modules that they need."""

    def __init__(self, program: Program, origin: Origin) -> None:
        self.program = program
        self.origin = origin
        self.needs: list[NeededModule] = []
        self.calls: list[Call] = []
        self.launcher_calls: list[Call] = []  # those that have an entry, or may have a default one
        self._codes: dict[tuple[int, ...], Code | str] = {}  # by the identities of its fields
        try:
            self.sequence = self._walk(program, None)
        except LaunchbayError as error:
            raise blame(error, origin, len(self.calls) if program.steps else None) from None

    def _walk(self, step: Step, brought_code: int | None) -> Sequence:
        if step.op is not None or not step.timed:
            raise InvalidRequest('"op" stands in one of "steps", and "timed" goes only with it.')
        if step.results is not None and (step.steps is not None or not may_call_launcher(step)):
            raise InvalidRequest('"results" goes only with "op" or "entry".')
        if step.entry is not None and not may_call_launcher(step):
            name = next(name for name in REPLACED_BY_ENTRY if _states(step, name))
            detail = f'"{name}" stands beside "entry", but a launcher chooses its own kernels and geometry. Give one.'
            raise InvalidRequest(detail, fields=[name, "entry"])
        if step.steps is None:
            return Sequence([self._call(step, brought_code)], step.repeat)
        if step.args is not None:
            raise InvalidRequest('"args" stands beside "steps". Give each step its own, and share data as "arrays".')
        body: list[Call | Sequence] = []
        first = len(self.calls)
        for inner in step.steps:
            if inner.op is not None:
                check_fields(inner)
                body.append(Sequence([self._add(None, inner)], inner.repeat))
                continue
            names = _STEP_DEFAULTS + (("grid", "threads") if inner.grid is None and inner.threads is None else ())
            if inner.entry is not None:
                inherited = _inherit(inner, step, ())
            else:
                names += ("entry",) if may_call_launcher(inner) else ()
                inherited = _inherit(inner, step, names) | {"cooperative": inner.cooperative or step.cooperative}
            own_code = not inherited.keys() >= set(CODE_FIELDS)
            body.append(self._walk(inner.model_copy(update=inherited), len(self.calls) if own_code else brought_code))
        for call in self.calls[first:] if step.repeat > 1 else ():
            call.loop_start = first
        return Sequence(body, step.repeat)

    def _call(self, step: Step, brought_code: int | None) -> Call:
        written = tuple(map(id, _code_fields(step) + _build_fields(step)))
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
        if may_call_launcher(step):
            self.launcher_calls.append(call)
        if len(self.launcher_calls) > _MAX_LAUNCHER_CALLS:
            raise InvalidRequest(f'a launch has at most {_MAX_LAUNCHER_CALLS} steps with an "entry" or no geometry.')
        return call
