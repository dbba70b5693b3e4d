"""`launchbay devices`."""

from argparse import Namespace

from launchbay.cli import SUCCESS
from launchbay.cli.connection import connect
from launchbay.cli.console import show, show_json


def main(options: Namespace) -> int:
    with connect(options, {}) as client:
        devices = client.devices()
    if options.json:
        show_json(devices.reply)
    else:
        show(devices.report())
    return SUCCESS
