"""The server that a command talks to, and progress bars while it waits."""

import contextlib
import os
import sys
import time
import warnings
from argparse import Namespace
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from launchbay.cli import wording
from launchbay.client import reports
from launchbay.client.blocking import Client
from launchbay.client.display import as_text, inert
from launchbay.client.errors import LaunchbayWarning
from launchbay.protocol.errors import LaunchbayError

if TYPE_CHECKING:
    import rich.progress

_LONG_UPLOAD_SECONDS = 0.3


class Progress:
    """One bar on standard error, if that is a terminal. It appears when first updated, and leaves no trace."""

    def __init__(self) -> None:
        self._bar: rich.progress.Progress | None = None
        self._upload_started: float | None = None

    def update(self, label: str, done: int, total: int | None) -> None:
        if not sys.stderr.isatty():
            return
        self._bar = self._bar or self._start()
        self._bar.update(self._bar.task_ids[0], description=inert(label), completed=done, total=total)

    def on_upload(self, sent: int, total: int) -> None:
        self._upload_started = self._upload_started or time.monotonic()
        if time.monotonic() - self._upload_started > _LONG_UPLOAD_SECONDS and (self._bar or sent < total):
            self.update(f"sent {reports.size(sent)} of {reports.size(total)}", sent, total)

    def close(self) -> None:
        if self._bar:
            self._bar.stop()

    def _start(self) -> "rich.progress.Progress":
        from rich import console, progress

        columns = (
            progress.SpinnerColumn(),
            progress.BarColumn(),
            progress.TextColumn("{task.description}", markup=False),
        )
        bar = progress.Progress(*columns, console=console.Console(stderr=True), transient=True, redirect_stdout=False)
        bar.add_task("")
        bar.start()
        return bar


@contextlib.contextmanager
def connect(options: Namespace, fields: Mapping[str, Any]) -> Iterator[tuple[Client, Progress]]:
    """A client for sending `fields`. An error then speaks of the command's files and options."""
    warnings.simplefilter("ignore", LaunchbayWarning)  # the reports have them
    url = options.url or os.environ.get("LAUNCHBAY_URL")
    client = Client(url) if url else Client.local()
    with client, contextlib.closing(Progress()) as progress:
        client.on_upload = progress.on_upload
        try:
            yield client, progress
        except LaunchbayError as error:
            if not options.json:
                _retell(error, fields, options)
            raise


def _retell(error: LaunchbayError, fields: Mapping[str, Any], options: Namespace) -> None:
    files = {"kernel": getattr(options, "file", None), "reference": getattr(options, "reference", None)}
    blocks = reports.error(error, fields, {origin: str(file) for origin, file in files.items() if file})
    error.__notes__ = [as_text(blocks)] if blocks else []
    error.detail = wording.with_options(error, options)
    for first in error.extra.get("diagnostics", [])[:1]:
        if error.detail.startswith(f"{first['file']} line {first['line']}: "):  # it only repeats the diagnostic
            error.detail = "the code does not compile."
