"""The compiler as the API sees it: code in, a built module out, from a cache where it can be."""

import asyncio
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import msgspec

from launchbay.compiler import arithmetic, nvcc, options, programs, scratch, toolkit
from launchbay.compiler.cache import Key, ModuleCache, Target, code_bytes
from launchbay.compiler.description import describe
from launchbay.compiler.messages import Build, Disassemble, Disassembled, LauncherJob, LauncherJobDone, ModuleBuilt
from launchbay.compiler.pool import Pool
from launchbay.protocol.code import Code
from launchbay.protocol.errors import CompileError, TooLarge, Unsupported
from launchbay.protocol.signatures import Artifact
from launchbay.settings import Settings
from launchbay.store import ModuleStore

__all__ = ["Compiler", "describe", "id_of"]
_MOST_ANALYSED_MODULES = 256
_LARGEST_HASHED_INLINE = 256 << 10


async def id_of(code: Code) -> str:
    size = len(code.source or code.ptx or code.binary or "") + sum(map(len, code.headers.values()))
    return code.id if size <= _LARGEST_HASHED_INLINE else await asyncio.to_thread(lambda: code.id)


@dataclass
class _Flight:
    task: asyncio.Task[tuple[Artifact, bool]]
    waiters: int = 0


class Compiler:
    """`owner` is a hexadecimal id for the API key. Owners share no cache entry, compile, file or process."""

    _pool: Pool
    _toolchain: str

    def __init__(self, settings: Settings, store: ModuleStore) -> None:
        self._settings = settings
        self._cache = ModuleCache(store, int(settings.module_cache_bytes))
        self._flights: dict[tuple[Key, Target], _Flight] = {}
        self._arithmetic: dict[tuple[str, str], dict[str, frozenset[str]]] = {}

    async def start(self) -> None:
        """Returns while the compilers still warm up. A build that comes first waits for them."""
        self._pool = Pool(self._settings)
        asyncio.get_running_loop().run_in_executor(None, scratch.remove_abandoned)
        self._toolchain = await asyncio.to_thread(toolkit.fingerprint)

    async def close(self) -> None:
        """Builds that are still running fail with Unavailable. What was built is written to the store."""
        await self._pool.close()
        await self._cache.close()

    @property
    def queued(self) -> int:
        """The number of compiles that wait for a process."""
        return len(self._pool.queue)

    async def build(
        self, owner: str, code: Code | str, arch: str, instances: Sequence[str] = (), pointees: bool = False
    ) -> tuple[Artifact, bool]:
        """The module built for a device of the architecture `arch`, and whether it came from a cache.

        `code` may be a module id. `instances` are template instances to build beside those that the code lists.
        `pointees` asks for the layouts of the structs that pointers point to.
        """
        sent = not isinstance(code, str)
        key = (owner, code if isinstance(code, str) else await id_of(code))
        target = (arch, tuple(instances), pointees)
        if artifact := self._cache.get(key, target, sent=sent):
            return artifact, True
        if isinstance(code, str):
            code = await self._cache.code(key)
            if artifact := self._cache.get(key, target, sent=False):
                return artifact, True
        return await self._join(key, code, target, sent)

    async def code(self, owner: str, code: Code | str) -> Code:
        """The code itself, or that of a module id."""
        return await self._cache.code((owner, code)) if isinstance(code, str) else code

    def check(self, code: Code, more_bytes: int = 0) -> None:
        """Refuses code that no compiler is to be given."""
        if (size := code_bytes(code) + more_bytes) > (limit := int(self._settings.max_code_bytes)):
            raise TooLarge(
                f"the code has {size:,} bytes, with its headers, and the limit is {limit:,}. "
                "Send less, or raise LAUNCHBAY_MAX_CODE_BYTES.",
                limit=limit,
            )
        options.check(code)

    async def run_launcher_job(self, owner: str, payload: bytes, size: int) -> bytes:
        outcome = await self._pool.run(owner, LauncherJob(payload), size)
        assert isinstance(outcome, LauncherJobDone)
        return outcome.payload

    async def flush(self, owner: str, module: str) -> None:
        """Wait until other nodes can see the module, or until writing it has failed."""
        await self._cache.flush((owner, module))

    async def delete(self, owner: str, module: str) -> None:
        """Raises UnknownModule."""
        await self._cache.delete((owner, module))

    async def sass(self, owner: str, artifact: Artifact) -> str:
        programs.find(program := programs.disassembler_for(artifact.arch))
        if artifact.image is None:
            raise Unsupported(
                f"the module is for {artifact.arch}, and has no machine code for this device. "
                f'Compile it with "arch": "{artifact.arch}" to see its SASS.'
            )
        outcome = await self._pool.run(owner, Disassemble(artifact.image, artifact.arch), len(artifact.image), program)
        assert isinstance(outcome, Disassembled)
        return outcome.text

    async def arithmetic(self, owner: str, artifact: Artifact) -> dict[str, frozenset[str]]:
        """Each kernel's main kinds of arithmetic, by its symbol. Disassembling takes half a second, so PTX is first."""
        if (found := self._arithmetic.get((owner, artifact.id))) is None:
            try:
                text = artifact.ptx or await self.sass(owner, artifact)
            except (CompileError, Unsupported):
                return {}
            found = await asyncio.to_thread(arithmetic.in_ptx if artifact.ptx else arithmetic.in_sass, text)
            self._arithmetic[owner, artifact.id] = found
            if len(self._arithmetic) > _MOST_ANALYSED_MODULES:
                del self._arithmetic[next(iter(self._arithmetic))]
        return found

    async def _join(self, key: Key, code: Code, target: Target, sent: bool) -> tuple[Artifact, bool]:
        """Wait for the one build of this module, which is dropped when its last waiter leaves."""
        flight = self._flights.get((key, target))
        if flight is None:
            flight = self._flights[key, target] = _Flight(asyncio.create_task(self._obtain(key, code, target, sent)))
        flight.waiters += 1
        try:
            return await asyncio.shield(flight.task)
        finally:
            flight.waiters -= 1
            if not flight.waiters:
                del self._flights[key, target]
                flight.task.cancel()

    async def _obtain(self, key: Key, code: Code, target: Target, sent: bool) -> tuple[Artifact, bool]:
        owner, module = key
        arch, instances, pointees = code.arch or target[0], *target[1:]
        size = code_bytes(code) + sum(map(len, instances))
        self.check(code, sum(map(len, instances)))
        program, toolchain = await self._program_for(code)
        inputs = msgspec.msgpack.encode((module, arch, instances, pointees, toolchain))
        variant = hashlib.sha256(inputs).hexdigest()[:32]
        if artifact := await self._cache.load(key, variant):
            self._cache.add(key, code, target, artifact, None, sent=sent)
            return artifact, True
        outcome = await self._pool.run(owner, Build(code, module, variant, arch, instances, pointees), size, program)
        assert isinstance(outcome, ModuleBuilt)
        self._cache.add(key, code, target, outcome.artifact, variant, sent=sent)
        return outcome.artifact, False

    async def _program_for(self, code: Code) -> tuple[programs.ProgramName | None, str]:
        """The program that builds the code, and a text that changes with all the tools. Raises Unsupported."""
        if code.source is None:
            programs.find("ptxas")
            return "ptxas", self._toolchain
        if code.compiler == "nvcc":
            return "nvcc", self._toolchain + (await asyncio.to_thread(nvcc.installation)).version
        return None, self._toolchain
