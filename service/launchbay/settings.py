"""The server's settings. Each is also a LAUNCHBAY_* environment variable."""

import os
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, ByteSize, Field, NonNegativeFloat, PositiveFloat, PositiveInt
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from launchbay import host_limits

MIB, GIB = 1 << 20, 1 << 30


def _split(value: object) -> object:
    return [part.strip() for part in value.split(",") if part.strip()] if isinstance(value, str) else value


def _data_dir() -> Path:
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share") / "launchbay"


CommaList = Annotated[list[str], NoDecode, BeforeValidator(_split)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="LAUNCHBAY_", env_ignore_empty=True)

    host: str = "127.0.0.1"
    port: int = Field(8000, ge=0, le=65535)
    devices: CommaList = ["auto"]
    data_dir: Path = Field(default_factory=_data_dir)
    keys: CommaList = Field([], repr=False)
    sandbox: bool = True
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    compilers: PositiveInt = Field(default_factory=lambda: len(os.sched_getaffinity(0)))
    compile_seconds: PositiveFloat = 60
    compile_memory_bytes: ByteSize = ByteSize(4 * GIB)
    max_code_bytes: ByteSize = ByteSize(32 * MIB)
    module_cache_bytes: ByteSize = ByteSize(2 * GIB)

    max_buffer_bytes: ByteSize = ByteSize(16 * GIB)
    storage_bytes: ByteSize = ByteSize(64 * GIB)

    max_json_bytes: ByteSize = ByteSize(128 * MIB)
    staging_bytes: ByteSize = Field(default_factory=lambda: ByteSize(host_limits.memory_bytes() // 2))
    max_timeout: PositiveFloat = 300
    max_queue: PositiveInt = 256
    queue_seconds: PositiveFloat = 300
    busy_poll: bool = Field(default_factory=lambda: host_limits.cores() >= 8)
    max_workers: PositiveInt = 8
    idle_seconds: PositiveFloat = 300
    stall_seconds: PositiveFloat = 30
    linger_seconds: NonNegativeFloat | None = None
    drain_seconds: PositiveFloat = 25
