"""The data folder: cached modules, stored arrays and the default key. Several nodes may share it."""

from launchbay.store.buffers import BufferStore, BufferWriter, StoredBuffer
from launchbay.store.folder import Store, StoreError
from launchbay.store.modules import ModuleStore

__all__ = ["BufferStore", "BufferWriter", "ModuleStore", "Store", "StoreError", "StoredBuffer"]
