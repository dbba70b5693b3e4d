"""Built modules: the recent ones in memory, and all of them in the store, which is written in the background."""

import asyncio
import logging
import time
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import TypeVar

import msgspec

from launchbay.protocol.code import Code
from launchbay.protocol.errors import Unavailable, UnknownModule
from launchbay.protocol.signatures import Artifact
from launchbay.store import ModuleStore
from launchbay.store.files import is_id

T = TypeVar("T")
Key = tuple[str, str]  # the owner and the module id
Target = tuple[str, tuple[str, ...], bool]  # the device's architecture, the template instances, and `pointees`

MEMORY_BYTES = 256 << 20
RECHECK_SECONDS = 1.0  # how long a module that another node has deleted may still be known here
_MAX_UNWRITTEN_MODULES = 256

_log = logging.getLogger(__name__)
_encode = msgspec.msgpack.Encoder().encode


@dataclass
class _Module:
    code: Code
    size: int
    stored: bool  # the store has had it, so that its absence there means it was deleted
    checked_at: float
    artifacts: dict[Target, Artifact] = field(default_factory=dict)


class ModuleCache:
    """Throughout, `sent` says that the request held the code itself. An id alone never brings a deleted module back."""

    def __init__(self, store: ModuleStore, limit: int) -> None:
        self._store = store
        self._limit = min(limit, MEMORY_BYTES)
        self._modules: OrderedDict[Key, _Module] = OrderedDict()
        self._size = 0
        self._writes: dict[Key, set[asyncio.Future[bool]]] = {}
        self._threads = ThreadPoolExecutor(4, "module-store")
        # After each system call a thread takes the GIL from the event loop, so more writers would slow every request.
        self._writer = ThreadPoolExecutor(1, "module-writer")
        self._closed = False

    def get(self, key: Key, target: Target, *, sent: bool) -> Artifact | None:
        module = self._use(key, sent)
        return module.artifacts.get(target) if module else None

    async def code(self, key: Key) -> Code:
        """Raises UnknownModule."""
        if module := self._use(key, sent=False):
            return module.code
        if is_id(key[1]) and (code := await self._call(lambda: _decode(self._store.load_code(*key), Code))):
            return code
        raise _unknown(key)

    async def load(self, key: Key, variant: str) -> Artifact | None:
        if not self._store.has(*key):  # as for all new code, which then waits for no thread
            return None
        return await self._call(lambda: _decode(self._store.load_artifact(*key, variant), Artifact))

    def add(self, key: Key, code: Code, target: Target, artifact: Artifact, variant: str | None, *, sent: bool) -> None:
        """`variant` is the name to store a new artifact under, and None for one that came from the store."""
        module = self._modules.get(key)
        if module is None:
            checked_at = time.monotonic() if sent else -RECHECK_SECONDS
            module = self._modules[key] = _Module(code, code_bytes(code), stored=not sent, checked_at=checked_at)
            self._size += module.size
        if target not in module.artifacts:
            size = _artifact_bytes(artifact)
            module.artifacts[target] = artifact
            module.size += size
            self._size += size
        self._modules.move_to_end(key)
        self._save(key, module, with_code=sent, artifacts={variant: artifact} if variant else {})
        while self._size > self._limit and len(self._modules) > 1:
            self._forget(next(iter(self._modules)))
        while self._size > self._limit and len(module.artifacts) > 1:
            size = _artifact_bytes(module.artifacts.pop(next(iter(module.artifacts))))
            module.size -= size
            self._size -= size

    async def flush(self, key: Key) -> None:
        """Wait until the store has the module's code, even if another node has just deleted it, or has failed to."""
        module = self._modules.get(key)
        if module and (module.stored or key not in self._writes):
            self._start_write(key, module, with_code=True, artifacts={})
        await self._written(key)

    async def delete(self, key: Key) -> None:
        """Raises UnknownModule."""
        known = self._use(key, sent=False) is not None
        self._forget(key)
        await self._written(key)
        stored = bool(is_id(key[1])) and await self._call(lambda: self._store.delete(*key))
        self._forget(key)  # it may have been read again meanwhile
        if not known and not stored:
            raise _unknown(key)

    async def close(self) -> None:
        self._closed = True
        for threads in (self._writer, self._threads):
            await asyncio.to_thread(threads.shutdown)

    def _use(self, key: Key, sent: bool) -> _Module | None:
        module = self._modules.get(key)
        if module is None:
            return None
        now = time.monotonic()
        if now - module.checked_at >= RECHECK_SECONDS and key not in self._writes:
            if module.stored and not sent and not self._store.has(*key):
                self._forget(key)
                return None
            module.checked_at = now
            self._save(key, module, with_code=sent or not module.stored, artifacts={})
        self._modules.move_to_end(key)
        return module

    def _forget(self, key: Key) -> None:
        if module := self._modules.pop(key, None):
            self._size -= module.size

    def _save(self, key: Key, module: _Module, with_code: bool, artifacts: dict[str, Artifact]) -> None:
        """Write in the background, unless the disk has fallen far behind."""
        if not self._closed and len(self._writes) < _MAX_UNWRITTEN_MODULES:
            self._start_write(key, module, with_code, artifacts)

    def _start_write(self, key: Key, module: _Module, with_code: bool, artifacts: dict[str, Artifact]) -> None:
        def finish(write: asyncio.Future[bool]) -> None:
            self._writes[key].remove(write)
            if not self._writes[key]:
                del self._writes[key]
            module.stored |= with_code and write.result()
            if self._store.needs_trim and not self._closed:
                self._threads.submit(self._store.trim)

        write = self._call(lambda: self._write(key, module.code if with_code else None, artifacts), self._writer)
        self._writes.setdefault(key, set()).add(write)
        write.add_done_callback(finish)

    def _write(self, key: Key, code: Code | None, artifacts: dict[str, Artifact]) -> bool:
        """Whether the store has the module now."""
        try:
            if code is not None:
                self._store.save_code(*key, _encode(code))
            for variant, artifact in artifacts.items():
                self._store.save_artifact(*key, variant, _encode(artifact))
            if code is not None and artifacts:
                return True  # and its folder's time is new
        except OSError as error:
            _log.warning("a module could not be written to the data folder: %s", error.strerror)
        self._store.touch(*key)
        return self._store.has(*key)

    async def _written(self, key: Key) -> None:
        if key in self._writes:
            await asyncio.wait(set(self._writes[key]))

    def _call(self, function: Callable[[], T], threads: ThreadPoolExecutor | None = None) -> asyncio.Future[T]:
        if self._closed:
            raise Unavailable("the service is shutting down.")
        return asyncio.get_running_loop().run_in_executor(threads or self._threads, function)


def code_bytes(code: Code) -> int:
    """The size of all the text and bytes that were sent."""
    texts = [code.source or "", code.ptx or "", *code.kernels, *code.options]
    for mapping in (code.headers, code.defines):
        texts += [*mapping, *mapping.values()]
    return len(code.binary or b"") + sum(len(text) if text.isascii() else len(text.encode()) for text in texts)


def _artifact_bytes(artifact: Artifact) -> int:
    """About what it takes in memory."""
    described = sum(1 + len(kernel.params) for kernel in artifact.kernels)
    described += len(artifact.variables) + len(artifact.diagnostics)
    return 2048 + 512 * described + len(artifact.image or b"") + len(artifact.ptx or "") + len(artifact.log)


def _decode(content: bytes | None, kind: type[T]) -> T | None:
    try:
        return None if content is None else msgspec.msgpack.decode(content, type=kind)
    except msgspec.DecodeError:  # another release wrote it
        return None


def _unknown(key: Key) -> UnknownModule:
    return UnknownModule(
        f"there is no module {key[1][:80]!r}. It may have been deleted, or dropped from the cache: send the code again."
    )
