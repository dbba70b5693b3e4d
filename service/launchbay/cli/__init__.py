"""The `launchbay` command. Each subcommand's module is imported only when it is used, to keep start-up short."""

import importlib
import sys

from launchbay.cli.parser import parse
from launchbay.protocol.errors import LaunchbayError


def main() -> int:
    """Exits 0 on success, 1 on a mismatch and 2 on any error."""
    options = parse(sys.argv[1:])
    try:
        status: int = importlib.import_module(f"launchbay.cli.{options.command}").main(options)
    except (LaunchbayError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return status
