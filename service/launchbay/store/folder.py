"""Opens the data folder."""

import contextlib
import os
import secrets
from collections.abc import Iterator

from launchbay.settings import Settings
from launchbay.store.buffers import BufferStore
from launchbay.store.files import TemporaryFile, make_folder, remove_abandoned, sync_folder
from launchbay.store.modules import ModuleStore

FORMAT = 1


class StoreError(Exception):
    """The data folder cannot be used. The message is for whoever starts the service."""


class Store:
    def __init__(self, settings: Settings) -> None:
        self.path = settings.data_dir.expanduser().absolute()
        # The folder itself may be a volume or hold other things, so only what is made in it is private.
        self._temporary = self.path / "partial"
        with self._usable():
            self.path.mkdir(0o700, parents=True, exist_ok=True)
            with contextlib.suppress(FileNotFoundError):
                self._check_format((self.path / "format").read_text(errors="replace"))
            for name in ("partial", "modules", "buffers"):
                make_folder(self.path / name)
            self._check_format(self._keep_first("format", str(FORMAT)))
            remove_abandoned(self._temporary)
        self.modules = ModuleStore(self.path / "modules", self._temporary, settings.module_cache_bytes)
        self.buffers = BufferStore(self.path / "buffers", self._temporary, settings)

    def default_key(self) -> str:
        """The API key that is kept in the folder. The first node to ask makes it."""
        with self._usable():
            key = self._keep_first("key", secrets.token_hex(24)).strip()
        if not key:
            raise StoreError(f"{self.path / 'key'} is empty. Delete it to have a new key made.")
        return key

    def _check_format(self, text: str) -> None:
        found = text.strip()
        if found != str(FORMAT):
            raise StoreError(
                f"the data folder {self.path} has the format {found[:20]!r}, but this release reads format {FORMAT}. "
                "Run the newer release that wrote it, or choose another folder with --data-dir."
            )

    def _keep_first(self, name: str, line: str) -> str:
        """The file's text, which is `line` unless another node wrote it first."""
        path = self.path / name
        if not path.exists():
            with TemporaryFile(self._temporary) as file, contextlib.suppress(FileExistsError):
                file.write(f"{line}\n".encode())
                os.fsync(file.fd)
                os.link(file.path, path)
            sync_folder(self.path)
        return path.read_text(errors="replace")

    @contextlib.contextmanager
    def _usable(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StoreError(
                f"cannot use the data folder {self.path}: {error}. Make it writable by user {os.geteuid()} or group "
                f"{os.getegid()}, or choose another with --data-dir."
            ) from error
