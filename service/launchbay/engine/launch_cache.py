"""Remembers what binding found for recent launches, so that others like them cost less."""

from collections import OrderedDict
from typing import Any

import msgspec

from launchbay.binding.binder import PreparedLaunch
from launchbay.binding.inputs import Uploads
from launchbay.binding.template import LaunchTemplate, structure_of
from launchbay.compiler.service import Compiler
from launchbay.protocol.errors import LaunchbayError
from launchbay.scheduler.scheduler import Scheduler
from launchbay.store import Store

_MOST_LAUNCHES = _MOST_SEEN = 128
_MOST_CODE_BYTES = 1 << 20
_LONGEST_REPEAT = 16 << 10
_encode = msgspec.msgpack.Encoder().encode
Key = tuple[str, bool, bytes]  # the owner, whether it is a structure, and the text


def key_of(owner: str, fields: Any, uploads: Uploads) -> Key | None:
    """A launch of one kernel goes by its structure. Any other must come again whole, apart from its streamed bytes."""
    if uploads.heavy:
        return None
    try:
        if structure := structure_of(fields):
            text = _encode(structure)
            return (owner, True, text) if len(text) <= _MOST_CODE_BYTES else None
        if not uploads.shared and all(part.values is None for part in uploads.parts.values()):
            text = _encode((fields, uploads.parts))
            return (owner, False, text) if len(text) <= _LONGEST_REPEAT else None
    except OverflowError:  # an integer of more than 64 bits
        pass
    return None


class LaunchCache:
    def __init__(self, compiler: Compiler, scheduler: Scheduler, store: Store) -> None:
        self._compiler = compiler
        self._scheduler = scheduler
        self._store = store
        self._entries: OrderedDict[Key, LaunchTemplate | PreparedLaunch] = OrderedDict()
        self._seen: set[int] = set()

    def put(self, key: Key, launch: PreparedLaunch) -> None:
        """Keeps it only if the key has come before. Most new code never comes again, and keeping it slows the rest."""
        if len(self._seen) == _MOST_SEEN:
            self._seen.clear()
        if (mark := hash(key)) not in self._seen:
            return self._seen.add(mark)
        code_bytes = sum(len(each.image or b"") + len(each.ptx or "") for each in launch.artifacts)
        if code_bytes + launch.recorded_bytes > _MOST_CODE_BYTES:
            return
        if key[1]:
            if template := LaunchTemplate.of(launch):
                self._entries[key] = template
        elif not launch.inputs.fresh_seeds:
            self._entries[key] = msgspec.structs.replace(launch, compile_seconds=0.0)
        if len(self._entries) > _MOST_LAUNCHES:
            self._entries.popitem(last=False)

    async def get(self, key: Key, fields: Any) -> LaunchTemplate | PreparedLaunch | None:
        """Only while the request would be bound the same way again: nothing that it names has gone."""
        if (entry := self._entries.get(key)) is None:
            return None
        self._entries.move_to_end(key)
        try:
            for module in entry.modules:
                await self._compiler.build(key[0], module.code, entry.device.arch, module.instances)
            for id in entry.inputs.buffers if isinstance(entry, PreparedLaunch) else ():
                self._store.buffers.stat(key[0], id)
            if self._scheduler.choose(fields.get("device")).pool.info.name == entry.device.name:
                return entry
        except LaunchbayError:
            self._entries.pop(key, None)
        return None
