"""`python -m launchbay` is the `launchbay` command."""

import sys

from launchbay.cli import main

if __name__ == "__main__":
    sys.exit(main())
