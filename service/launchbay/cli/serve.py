"""`launchbay serve`."""

import os
import signal
import sys
import tempfile
import threading
import time
from argparse import Namespace
from typing import Any

from launchbay.protocol.errors import InvalidRequest, Unavailable, Unsupported

_FLAGS = ("host", "port", "devices", "data_dir", "sandbox")
_ORPHAN_GRACE_SECONDS = 10
# Whoever starts an embedded server, as `launchbay run` and `Client.local` do, has none of the flags of `serve`.
_WITHOUT_FLAGS = {"--no-sandbox": "LAUNCHBAY_SANDBOX=false", "--devices cpu": "LAUNCHBAY_DEVICES=cpu"}


def main(options: Namespace) -> int:
    if sys.platform != "linux":
        raise Unsupported(
            "a Launchbay server needs Linux (on Windows, WSL 2). The client and the other commands work here: "
            "set LAUNCHBAY_URL to use a server elsewhere."
        )
    flags = {name: getattr(options, name) for name in _FLAGS if getattr(options, name) is not None}
    if options.embedded_in is None:
        _serve(flags)
        return 0
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # so that the folder is removed
    threading.Thread(target=_exit_with_parent, args=(options.embedded_in,), daemon=True).start()
    with tempfile.TemporaryDirectory(prefix="launchbay-", ignore_cleanup_errors=True) as folder:
        try:
            _serve({"data_dir": folder, "drain_seconds": 0.1} | flags)
        except Unavailable as error:
            for flag, setting in (
                _WITHOUT_FLAGS | ({"--devices cpu": 'devices="cpu"'} if options.devices else {})
            ).items():
                error.detail = error.detail.replace(flag, setting)
            raise
    return 0


def _serve(flags: dict[str, Any]) -> None:
    try:
        from pydantic import ValidationError

        from launchbay.settings import Settings

        try:
            settings = Settings(**flags)
        except ValidationError as error:
            raise InvalidRequest(" ".join(_explain(problem, flags) for problem in error.errors())) from None

        from launchbay.api.server import serve
    except ModuleNotFoundError as error:
        if str(error.name).startswith("launchbay"):
            raise
        raise Unsupported(
            f'this installation has only the client (the module "{error.name}" is missing). Install Launchbay with '
            "its cuda12 or cuda13 extra to run a server, or set LAUNCHBAY_URL to use one elsewhere."
        ) from None
    serve(settings)


def _explain(problem: Any, flags: dict[str, Any]) -> str:
    name = str(problem["loc"][0])
    setting = f"--{name.replace('_', '-')}" if name in flags else f"LAUNCHBAY_{name.upper()}"
    value = "not valid" if name == "keys" else repr(problem["input"])
    return f"{setting} is {value}. {problem['msg']}."


def _exit_with_parent(parent: int) -> None:
    # The kernel's parent-death signal would also come when the thread that started this process ends.
    while os.getppid() == parent:
        time.sleep(0.2)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(_ORPHAN_GRACE_SECONDS)
    os._exit(1)
