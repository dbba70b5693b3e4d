"""Compile, run, verify and time GPU kernels over HTTP.

The client is imported when it is first used, so that the server's processes and the command line start quickly.
PYTEST_DONT_REWRITE keeps pytest from warning a program that imported this package, which has a plugin, before it.
"""

import importlib
from typing import TYPE_CHECKING

from launchbay.protocol import errors as _errors

__version__ = "0.1.0"

_CLIENT_NAMES = {
    "arrays": ("arange", "empty", "full", "named", "random", "strided", "zeros"),
    "asynchronous": ("AsyncClient",),
    "blocking": ("Client",),
    "errors": ("ConnectionFailed", "LaunchbayWarning", "MismatchWarning"),
    "files": ("read_source",),
    "handles": ("Buffer", "Kernel", "Module"),
    "results": ("Result", "Sweep", "Tuning"),
}

if TYPE_CHECKING:
    from launchbay.client.arrays import *
    from launchbay.client.asynchronous import *
    from launchbay.client.blocking import *
    from launchbay.client.errors import *
    from launchbay.client.files import *
    from launchbay.client.handles import *
    from launchbay.client.results import *
    from launchbay.protocol.errors import *
else:
    _MODULES = {name: f"launchbay.client.{module}" for module, names in _CLIENT_NAMES.items() for name in names}
    _MODULES |= {error.__name__: _errors.__name__ for error in (_errors.LaunchbayError, *_errors.ERRORS.values())}
    __all__ = sorted(_MODULES)

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module 'launchbay' has no attribute {name!r}")
        return getattr(importlib.import_module(_MODULES[name]), name)

    def __dir__():
        return [*globals(), *__all__]


def load_ipython_extension(shell: object) -> None:
    """`%load_ext launchbay` adds the %%cuda cell magic."""
    importlib.import_module("launchbay.cli.notebook").register(shell)
