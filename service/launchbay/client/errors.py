"""What only the client can report."""

import sys
import warnings

from launchbay.protocol.errors import LaunchbayError


class ConnectionFailed(LaunchbayError, ConnectionError):
    """No reply came from a Launchbay server."""

    code = "connection_failed"


class LaunchbayWarning(UserWarning):
    """An entry of a reply's `warnings`."""


class MismatchWarning(LaunchbayWarning):
    """A launch gave wrong values, and the program did not look at its `verification`."""


def warn(warning: LaunchbayWarning) -> None:
    """Warn at the line of the user's program."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(("launchbay.", "weakref")):
        frame, level = frame.f_back, level + 1
    warnings.warn(warning, stacklevel=level)
