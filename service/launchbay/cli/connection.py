"""The server that a command talks to."""

import contextlib
import os
import warnings
from argparse import Namespace
from collections.abc import Iterator, Mapping
from typing import Any

from launchbay.cli import wording
from launchbay.client import reports
from launchbay.client.blocking import Client
from launchbay.client.display import as_text
from launchbay.client.errors import LaunchbayWarning
from launchbay.client.progress import Progress
from launchbay.protocol.errors import LaunchbayError


@contextlib.contextmanager
def connect(options: Namespace, fields: Mapping[str, Any]) -> Iterator[Client]:
    """A client for sending `fields`. An error then speaks of the command's files and options."""
    warnings.simplefilter("ignore", LaunchbayWarning)  # the reports have them
    url = options.url or os.environ.get("LAUNCHBAY_URL")
    client = Client(url) if url else Client.local()
    with client, contextlib.closing(Progress()) as progress:
        client.on_upload = None if options.command == "tune" else progress.on_upload  # which has a bar of its own
        try:
            yield client
        except LaunchbayError as error:
            if not options.json:
                _retell(error, fields, options)
            raise


def _retell(error: LaunchbayError, fields: Mapping[str, Any], options: Namespace) -> None:
    files = {"kernel": getattr(options, "file", None), "reference": getattr(options, "reference", None)}
    blocks = reports.error(error, fields, {origin: str(file) for origin, file in files.items() if file})
    error.__notes__ = [wording.with_nvcc_option(as_text(blocks))] if blocks else []
    error.detail = wording.with_nvcc_option(wording.with_options(error, options))
    for first in error.extra.get("diagnostics", [])[:1]:
        if error.detail.startswith(f"{first['file']} line {first['line']}: "):  # it only repeats the diagnostic
            error.detail = "the code does not compile."
