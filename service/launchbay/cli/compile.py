"""`launchbay compile`."""

from argparse import Namespace

from launchbay.cli import SUCCESS, fields
from launchbay.cli.connection import connect
from launchbay.cli.console import show, show_json
from launchbay.cli.saving import save
from launchbay.client import reports
from launchbay.protocol.errors import InvalidRequest


def main(options: Namespace) -> int:
    code = fields.build(options, fields.defines(options)) | fields.given(options, "kernels")
    wanted = fields.given(options, "ptx", "sass", "cubin")
    for kind, file in wanted.items():
        if file.exists() and file.samefile(options.file):
            raise InvalidRequest(f"--{kind} {file} would overwrite the file being compiled. Choose another name.")
    with connect(options, code) as client:
        module = client.compile(**code)
        artefacts = {file: getattr(client, kind)(module) for kind, file in wanted.items()}
    save({file: [each.encode() if isinstance(each, str) else each] for file, each in artefacts.items()})
    if options.json:
        show_json(module.info)
    else:
        show(reports.module(module.info, code, str(options.file)))
    return SUCCESS
