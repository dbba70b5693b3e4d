"""Launchers as the engine sees them: built, described and recorded by compiler processes, with the builds cached."""

from collections import OrderedDict
from collections.abc import Hashable

from msgspec import msgpack

from launchbay.compiler.cache import code_bytes
from launchbay.compiler.service import Compiler, id_of
from launchbay.launchers.messages import BuildLauncher, BuiltLauncher, DescribeLaunchers, Job, Record, Recording
from launchbay.protocol.code import Code
from launchbay.protocol.signatures import EntrySignature

_CACHE_BYTES = 64 << 20
_ENTRY_BYTES = 1024
_WORK_BYTES = 512


class Launchers:
    def __init__(self, compiler: Compiler) -> None:
        self._compiler = compiler
        self._built: OrderedDict[Hashable, bytes] = OrderedDict()
        self._cached_bytes = 0

    async def build(self, owner: str, code: Code, arch: str, entry: str | None) -> BuiltLauncher | None:
        """With no `entry`, the source's only outermost launcher, or None if it has none."""
        payload = await self._cached(owner, BuildLauncher(code, code.arch or arch, entry), entry)
        built: BuiltLauncher | None = msgpack.decode(payload, type=BuiltLauncher | None)
        return built

    async def describe(self, owner: str, code: Code, arch: str) -> list[EntrySignature]:
        if not code.may_launch:
            return []
        payload = await self._cached(owner, DescribeLaunchers(code, code.arch or arch), None)
        return msgpack.decode(payload, type=list[EntrySignature])

    async def record(self, owner: str, job: Record) -> tuple[Recording, int]:
        """Also about how much memory it takes."""
        payload = await self._run(owner, job, len(job.launcher.ptx))
        recording = msgpack.decode(payload, type=Recording)
        return recording, len(payload) + _WORK_BYTES * len(recording.work)

    async def _run(self, owner: str, job: Job, size: int) -> bytes:
        return await self._compiler.run_launcher_job(owner, msgpack.encode(job), size)

    async def _cached(self, owner: str, job: BuildLauncher | DescribeLaunchers, entry: str | None) -> bytes:
        key = owner, type(job), await id_of(job.code), job.arch, entry
        if key in self._built:
            self._built.move_to_end(key)
            return self._built[key]
        self._compiler.check(job.code)
        payload = await self._run(owner, job, code_bytes(job.code))
        if key not in self._built:
            self._built[key] = payload
            self._cached_bytes += len(payload) + _ENTRY_BYTES
        while self._cached_bytes > _CACHE_BYTES:
            self._cached_bytes -= len(self._built.popitem(last=False)[1]) + _ENTRY_BYTES
        return payload
