"""Does a launcher's job in a compiler process, which is confined, serves one API key and is killed if it overruns."""

from pathlib import Path

from msgspec import msgpack

from launchbay.launchers.build import build_launcher, describe_launchers
from launchbay.launchers.messages import BuildLauncher, DescribeLaunchers, Record
from launchbay.launchers.recording import record

_decode = msgpack.Decoder(BuildLauncher | DescribeLaunchers | Record).decode


def run_job(payload: bytes, scratch: Path | None) -> bytes:
    match job := _decode(payload):
        case BuildLauncher():
            return msgpack.encode(build_launcher(job.code, job.arch, job.entry, scratch))
        case DescribeLaunchers():
            return msgpack.encode(describe_launchers(job.code, job.arch, scratch))
    return msgpack.encode(record(job))
