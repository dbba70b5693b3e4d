"""Remembers recent prepared launches, so that a repeat with new array bytes is not parsed and bound again."""

from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import replace

from launchbay.binding.binder import PreparedLaunch
from launchbay.compiler.service import Compiler
from launchbay.protocol.errors import LaunchbayError
from launchbay.scheduler.scheduler import Scheduler
from launchbay.store import Store

_MOST_LAUNCHES = _MOST_SEEN = 128
_MOST_CODE_BYTES = 1 << 20


class PreparedCache:
    """A `key` stands for everything in a request but the bytes of its streamed arrays."""

    def __init__(self, compiler: Compiler, scheduler: Scheduler, store: Store) -> None:
        self._compiler = compiler
        self._scheduler = scheduler
        self._store = store
        self._launches: OrderedDict[tuple[str, Hashable], PreparedLaunch] = OrderedDict()
        self._seen: set[int] = set()

    def put(self, owner: str, key: Hashable, launch: PreparedLaunch) -> None:
        """Keeps it only if the key has come before. Most requests never come again, and keeping them slows the rest."""
        if len(self._seen) == _MOST_SEEN:
            self._seen.clear()
        if (mark := hash((owner, key))) not in self._seen:
            return self._seen.add(mark)
        code_bytes = sum(len(each.image or b"") + len(each.ptx or "") for each in launch.artifacts)
        if not launch.inputs.fresh_seeds and code_bytes + launch.recorded_bytes <= _MOST_CODE_BYTES:
            self._launches[owner, key] = replace(launch, compile_seconds=0.0)
            if len(self._launches) > _MOST_LAUNCHES:
                self._launches.popitem(last=False)

    async def get(self, owner: str, key: Hashable) -> PreparedLaunch | None:
        """Only while the request would be bound the same way again: nothing that it names has gone."""
        if (launch := self._launches.pop((owner, key), None)) is None:
            return None
        try:
            for module in launch.modules:
                await self._compiler.build(owner, module.code, launch.device.arch, module.instances)
            for id in launch.inputs.buffers:
                self._store.buffers.stat(owner, id)
            if self._scheduler.choose(launch.request.device).pool.info.name != launch.device.name:
                return None
        except LaunchbayError:
            return None
        self._launches[owner, key] = launch
        return launch
