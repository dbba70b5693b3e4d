"""The `launchbay` command. Each subcommand's module is imported only when it is used, to keep start-up short."""

import gc
import importlib
import os
import sys

from launchbay.cli.parser import parse
from launchbay.protocol.errors import LaunchbayError, VerificationFailed

SUCCESS, MISMATCH, ERROR, INTERRUPTED = 0, 1, 2, 130


def main() -> int:
    options = parse(sys.argv[1:])
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy would start a thread for each core, and none is used
    try:
        gc.disable()  # searching the imports for garbage, now and again at the exit, would take a tenth of a short run
        command = importlib.import_module(f"launchbay.cli.{options.command}")
        gc.freeze()
        gc.enable()
        status: int = command.main(options)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python reports it again as it exits
        return ERROR
    except (LaunchbayError, OSError) as error:
        from launchbay.cli.console import show_error

        show_error(error, options)
        return MISMATCH if isinstance(error, VerificationFailed) else ERROR
    except Exception:
        sys.excepthook(*sys.exc_info())  # Python's own exit status would read as a mismatch
        return ERROR
    return status
