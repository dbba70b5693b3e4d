"""What the commands print: reports, JSON and errors."""

import os
import sys
from argparse import Namespace
from collections.abc import Iterable
from typing import Any, TextIO

import msgspec

from launchbay.client.display import Block, Line, as_text
from launchbay.client.encoding import plain
from launchbay.protocol.errors import LaunchbayError


def show(blocks: Iterable[Block], stream: TextIO | None = None) -> None:
    stream = stream or sys.stdout
    colour = stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    stream.buffer.write(f"{as_text(blocks, colour)}\n".encode(stream.encoding, "backslashreplace"))
    stream.flush()


def show_json(reply: Any) -> None:
    sys.stdout.buffer.write(msgspec.json.encode(reply, enc_hook=plain) + b"\n")


def show_error(error: LaunchbayError | OSError, options: Namespace) -> None:
    failure = error if isinstance(error, LaunchbayError) else LaunchbayError(str(error))
    if getattr(options, "json", False):
        show_json(failure.problem())
    else:
        show([Line(f"error: {failure.detail}", "bad"), *map(Line, getattr(error, "__notes__", ()))], sys.stderr)
