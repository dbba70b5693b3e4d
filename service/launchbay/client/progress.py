"""A progress bar for uploads and searches."""

import sys
import time
from typing import TYPE_CHECKING

from launchbay.client import reports
from launchbay.client.display import inert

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
