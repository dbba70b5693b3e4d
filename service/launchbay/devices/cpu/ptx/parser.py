"""Reads a PTX module, and resolves its names. What the instructions mean is not its concern."""

from launchbay.devices.cpu.ptx.declarations import (
    SPACES,
    DeclaredType,
    Scope,
    declare_register,
    declare_variable,
    read_type,
)
from launchbay.devices.cpu.ptx.syntax import (
    AddressOperand,
    Function,
    Instruction,
    Label,
    Location,
    Negated,
    Operand,
    PtxFile,
    PtxVariable,
    Register,
    Several,
    Special,
    align_up,
    malformed,
)
from launchbay.devices.cpu.ptx.tokens import Tokens, is_name
from launchbay.protocol.errors import Unsupported

_LINKAGES = (".visible", ".extern", ".weak", ".common")
_FIRST_FUNCTION_ADDRESS = 0x1000


def parse(text: str) -> PtxFile:
    return _Parser(text).module()


class _Parser:
    def __init__(self, text: str) -> None:
        self.tokens = Tokens(text)
        self.source = PtxFile()
        self.globals = Scope(None)
        self.location: Location | None = None
        self.locations: dict[tuple[int, int, int], Location] = {}
        # Labels may follow their use, so names that are unknown at first are looked up again at the end.
        self.pending: list[tuple[Instruction, Scope]] = []
        self.lists: list[tuple[Label, list[str], Scope]] = []
        self.unresolved = False

    def module(self) -> PtxFile:
        tokens = self.tokens
        tokens.expect(".version")
        tokens.take()
        while tokens.next:
            self._top_level()
        for instruction, scope in self.pending:
            instruction.operands = [_resolve(operand, scope) for operand in instruction.operands]
        for label, names, scope in self.lists:
            label.targets = [_resolve(Special(name), scope) for name in names]
        return self.source

    def _top_level(self) -> None:
        tokens = self.tokens
        if tokens.accept(".target"):
            tokens.name()
            while tokens.accept(","):
                self.source.debug |= tokens.name() == "debug"
        elif tokens.accept(".address_size"):
            if tokens.count() != 64:
                raise Unsupported("the CPU device runs only PTX with .address_size 64")
        elif tokens.accept(".section"):
            tokens.skip_past("}")
        elif tokens.accept(".alias"):
            alias = tokens.name()
            tokens.expect(",")
            self.globals.names[alias] = _resolve(Special(tokens.name()), self.globals)
        elif not self._annotation():
            extern = self._linkage()
            if tokens.next in (".entry", ".func"):
                self._function()
            else:
                for variable in self._declaration(self.globals, extern):
                    self.source.variables[variable.name] = variable

    def _linkage(self) -> bool:
        """Whether what follows is defined elsewhere."""
        return self.tokens.next in _LINKAGES and self.tokens.take() == ".extern"

    def _annotation(self) -> bool:
        tokens = self.tokens
        if tokens.accept(".loc"):
            self._location()
        elif tokens.accept(".file"):
            index = tokens.count()
            self.source.files[index] = tokens.take().strip('"')
            while tokens.accept(","):
                tokens.count()
        elif tokens.accept(".pragma"):
            tokens.skip_past(";")
        else:
            return tokens.accept(";")
        return True

    def _location(self) -> None:
        tokens = self.tokens
        place = (tokens.count(), tokens.count(), tokens.count())
        caller = None
        while tokens.accept(","):
            if tokens.take() == "inlined_at":
                outer = (tokens.count(), tokens.count(), tokens.count())
                caller = self.locations.get(outer, Location(outer[0], outer[1], None))
            else:
                tokens.take()
                if tokens.accept("+"):
                    tokens.count()
        self.location = self.locations[place] = Location(place[0], place[1], caller)

    def _declaration(self, scope: Scope, extern: bool) -> list[PtxVariable]:
        kind = read_type(self.tokens)
        declared = self.tokens.separated(lambda: self._declare(kind, scope), ";")
        variables = [item for item in declared if isinstance(item, PtxVariable)]
        for variable in variables:
            variable.extern = extern
        return variables

    def _declare(self, kind: DeclaredType, scope: Scope) -> PtxVariable | Register:
        return (declare_register if kind.space == "reg" else declare_variable)(self.tokens, kind, scope)

    def _parameters(self, scope: Scope) -> list[PtxVariable | Register]:
        if not self.tokens.accept("("):
            return []
        return self.tokens.separated(lambda: self._declare(read_type(self.tokens), scope), ")")

    def _function(self) -> None:
        tokens = self.tokens
        is_kernel = tokens.take() == ".entry"
        scope = Scope(self.globals)
        results = self._parameters(scope)
        name = tokens.name()
        params = self._parameters(scope)
        address = _FIRST_FUNCTION_ADDRESS + 16 * len(self.source.functions)
        function = self.source.functions.setdefault(name, Function(name, is_kernel, params, results, address=address))
        self.globals.names[name] = function
        while tokens.next.startswith("."):
            if not self._annotation():
                values = function.directives[tokens.take()] = []
                while tokens.next[:1].isdigit() or (values and tokens.accept(",")):
                    values.append(tokens.count())
        if tokens.accept(";"):
            return
        if function.body is not None or function.is_kernel != is_kernel:
            raise malformed(tokens.line, f"{name[:80]} is defined twice")
        function.params, function.results, function.body = params, results, []
        self.location = None
        on_stack = [] if is_kernel else [item for item in results + params if isinstance(item, PtxVariable)]
        tokens.expect("{")
        self._block(function, function.body, scope, _place(function, on_stack, 0), 0)
        if function.extras:
            _place(function, [function.extras], function.frame_bytes)  # last, where each call can make it longer

    def _block(self, function: Function, body: list[Instruction | Label], scope: Scope, top: int, depth: int) -> None:
        """Read up to the closing brace. `top` is how much of the stack frame the enclosing scopes use."""
        tokens = self.tokens
        tokens.check_depth(depth)
        while not tokens.accept("}"):
            if tokens.accept("{"):
                self._block(function, body, Scope(scope), top, depth + 1)
            elif tokens.next in SPACES or tokens.next in _LINKAGES:
                variables = self._declaration(scope, self._linkage())
                top = _place(function, [item for item in variables if item.space in ("local", "param")], top)
                for variable in variables:
                    if variable.space in ("global", "const"):
                        self.source.variables[f"{function.name}:{len(self.source.variables)}"] = variable
            elif tokens.after_next == ":":
                body.append(self._label(scope))
            elif tokens.next[:1] not in (".", ";") or not self._annotation():
                body.append(self._instruction(scope))

    def _label(self, scope: Scope) -> Label:
        tokens = self.tokens
        label = Label(tokens.name())
        tokens.expect(":")
        scope.names[label.name] = label
        if tokens.accept(".branchtargets"):
            self.lists.append((label, tokens.separated(tokens.name, ";"), scope))
        elif tokens.next in (".callprototype", ".calltargets"):
            tokens.skip_past(";")
        return label

    def _instruction(self, scope: Scope) -> Instruction:
        tokens = self.tokens
        line = tokens.line
        guard: Operand | None = None
        if tokens.accept("@"):
            guard = Negated(self._name(scope)) if tokens.accept("!") else self._name(scope)
        words = [tokens.name()]
        while tokens.next.startswith(".") and tokens.next[1:2].isalpha():
            words.append(tokens.take())
        opcode = "".join(words)
        self.unresolved = False
        read = self._call_operand if opcode.startswith("call") else self._operand
        instruction = Instruction(opcode, tokens.separated(lambda: read(scope), ";"), guard, line, self.location)
        if self.unresolved:
            self.pending.append((instruction, scope))
        return instruction

    def _name(self, scope: Scope) -> Operand:
        name = self.tokens.name()
        found = scope.find(name)
        # An inner scope may yet define a label of the same name.
        if found is None or isinstance(found, Label):
            self.unresolved = True
            return Special(name)
        return found

    def _call_operand(self, scope: Scope) -> Operand:
        if self.tokens.accept("("):
            return Several("(", tuple(self.tokens.separated(lambda: self._operand(scope), ")")))
        return self._operand(scope)

    def _operand(self, scope: Scope, depth: int = 0) -> Operand:
        tokens = self.tokens
        tokens.check_depth(depth)
        operand: Operand
        if is_name(tokens.next):
            operand = self._name(scope)
            if tokens.next in ("+", "-"):
                return AddressOperand(operand, tokens.integer())
        elif tokens.accept("["):
            items = tokens.separated(lambda: self._operand(scope, depth + 1), "]")
            if len(items) != 1:
                return Several("[", tuple(items))
            return items[0] if isinstance(items[0], AddressOperand) else AddressOperand(items[0], 0)
        elif tokens.accept("{"):
            operand = Several("{", tuple(tokens.separated(lambda: self._operand(scope, depth + 1), "}")))
        elif tokens.next in ("!", "-") and is_name(tokens.after_next):
            sign = tokens.take()
            return Negated(self._name(scope)) if sign == "!" else Several("-", (self._name(scope),))
        else:
            return tokens.expression()
        return Several("|", (operand, self._name(scope))) if tokens.accept("|") else operand


def _place(function: Function, variables: list[PtxVariable], top: int) -> int:
    for variable in variables:
        variable.frame_offset = align_up(top, variable.alignment)
        top = variable.frame_offset + variable.size
        function.frame_alignment = max(function.frame_alignment, variable.alignment)
    function.frame_bytes = max(function.frame_bytes, top)
    return top


def _resolve(operand: Operand, scope: Scope) -> Operand:
    if isinstance(operand, AddressOperand):
        return AddressOperand(_resolve(operand.base, scope), operand.offset)
    found = scope.find(operand.name) if isinstance(operand, Special) else None
    return operand if found is None else found
