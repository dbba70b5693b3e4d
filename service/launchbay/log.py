"""The service's log: one JSON object a line on standard error, with none of a user's code or data."""

import contextlib
import logging
import os
import sys
import time

import msgspec

_encode = msgspec.json.Encoder(enc_hook=str).encode
_LEVELS = {"debug": logging.DEBUG, "info": logging.INFO, "warning": logging.WARNING, "error": logging.ERROR}
_logger = logging.getLogger("launchbay")


def log(level: str, event: str, **fields: object) -> None:
    if _logger.isEnabledFor(_LEVELS[level]):
        with contextlib.suppress(OSError):  # a full disk or a closed pipe must not fail a request
            os.write(
                sys.stderr.fileno(),
                _encode({"time": round(time.time(), 3), "level": level, "event": event, **fields}) + b"\n",
            )


class _LibraryHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        log("error" if record.levelno >= logging.ERROR else "warning", record.name, message=self.format(record))


def configure(level: str) -> None:
    _logger.setLevel(_LEVELS[level])
    logging.getLogger().addHandler(_LibraryHandler(logging.WARNING))
