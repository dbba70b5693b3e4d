"""`launchbay run`."""

from argparse import Namespace
from collections.abc import Mapping
from os.path import expanduser
from pathlib import Path
from typing import Any
from urllib.parse import quote

from launchbay.cli import MISMATCH, SUCCESS, fields
from launchbay.cli.connection import connect
from launchbay.cli.console import show, show_json
from launchbay.cli.saving import Pieces, check_chart, save, save_chart
from launchbay.client.arrays import Array
from launchbay.client.blocking import Client
from launchbay.client.display import Line
from launchbay.client.results import Result
from launchbay.protocol import npy
from launchbay.protocol.dtypes import raw_bytes
from launchbay.protocol.errors import InvalidRequest


def main(options: Namespace) -> int:
    check_chart(options.chart)
    request = fields.launch(options, fields.defines(options), fields.given(options, *fields.TUNABLE))
    files, folder = _destinations(options.save)
    if options.outputs or (files and folder is None):
        request["outputs"] = list(dict.fromkeys([*(options.outputs or []), *files]))
    with connect(options, request) as client:
        result = client.launch(**request)
        if options.save and result.omitted:
            result = _with_omitted(client, request, result)
    if folder is not None:
        files = {name: folder / f"{quote(name, safe='[]')}.npy" for name in result} | files
    _save(result.outputs, files)
    if options.json:
        for name, output in result.reply.outputs.items():
            output.data = None if name in files else result[name]
        show_json(result.reply)
    else:
        show([*result.report(), *(Line(f"saved {name} as {file}", "faint") for name, file in files.items())])
    if options.chart:
        save_chart(options.chart, result.pictures())
    return SUCCESS if result else MISMATCH


def _destinations(words: list[str]) -> tuple[dict[str, Path], Path | None]:
    """The file for each named output, and the folder for the rest."""
    files: dict[str, Path] = {}
    folder = None
    for word in words:
        name, separator, file = word.partition("=")
        file = expanduser(file)  # after "=", only some shells do
        if name in files or (separator and Path(file) in files.values()) or (folder and not separator):
            raise InvalidRequest(f"--save {word} repeats the output, the file or the folder of an earlier --save.")
        if separator:
            files[name] = Path(file)
        elif word.endswith(".npy"):
            raise InvalidRequest(f"--save {word} does not say which output. Write --save NAME={word}, or a folder.")
        else:
            folder = Path(word)
    return files, folder


def _with_omitted(client: Client, request: dict[str, Any], first: Result) -> Result:
    """Launch again for the large outputs, whose names only a reply gives. A second chance never hides a mismatch."""
    second = client.launch(**request | {"outputs": [*first, *first.omitted]})
    return first if second and not first else second


def _save(outputs: Mapping[str, Array], files: Mapping[str, Path]) -> None:
    for name in files:
        if name not in outputs:
            raise InvalidRequest(f'--save names "{name}", which was not returned. Add --output {name}.')
    save({path: _as_npy(outputs[name]) for name, path in files.items()})


def _as_npy(array: Array) -> Pieces:
    return npy.encode_header(array.dtype.name, array.shape), raw_bytes(array)
