"""The %%cuda cell magic. Its first line takes the options and values of `launchbay run`."""

import functools
import os
import shlex
import tempfile
import warnings
from argparse import Namespace
from pathlib import Path
from typing import Any

from launchbay.cli import fields, wording
from launchbay.cli.parser import parse_cell
from launchbay.client.blocking import Client
from launchbay.client.display import inert
from launchbay.client.errors import LaunchbayWarning
from launchbay.client.handles import Module
from launchbay.client.results import Result
from launchbay.protocol.code import BUILD_FIELDS
from launchbay.protocol.errors import InvalidRequest, LaunchbayError


@functools.cache
def _client(url: str | None) -> Client:
    """Kept for as long as the notebook runs, since a module refers to it."""
    return Client(url) if url else Client.local()


def _request(options: Namespace, cell: str) -> dict[str, Any]:
    options.include = [Path(), *options.include]
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", suffix=".cu", delete=False) as file:
        file.write(f"\n{cell}")  # so that the compiler counts lines as the notebook does
    options.file = Path(file.name)
    try:
        return fields.launch(options, fields.defines(options), fields.given(options, *fields.TUNABLE))
    finally:
        options.file.unlink()


def _run(options: Namespace, cell: str) -> Module[Result] | Result:
    request = _request(options, cell) | fields.given(options, "outputs")
    client = _client(options.url or os.environ.get("LAUNCHBAY_URL"))
    if request.keys() <= {"source", "device", *BUILD_FIELDS}:
        return client.compile(**request)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", LaunchbayWarning)  # the report has them
        return client.launch(**request)


def register(shell: Any) -> None:
    def cuda(line: str, cell: str) -> Module[Result] | Result | None:
        """Run the cell's CUDA C++ as `launchbay run` does, or only compile it. `%%cuda --help` lists the options."""
        options = Namespace()
        try:
            options = parse_cell(_words(line), shell.user_ns)
            outcome = _run(options, cell)
        except SystemExit:  # the help has been printed
            return None
        except LaunchbayError as error:
            lines = [f"error: {wording.with_options(error, options)}", *getattr(error, "__notes__", ())]
            vars(error)["_render_traceback_"] = lambda: list(map(inert, lines))  # IPython shows it in place of ours
            raise
        if options.name:
            shell.user_ns[options.name] = outcome
        return outcome

    shell.register_magic_function(cuda, "cell")


def _words(line: str) -> list[str]:
    try:
        return shlex.split(line)
    except ValueError as error:
        raise InvalidRequest(f"the first line cannot be read: {str(error).lower()}.") from None
