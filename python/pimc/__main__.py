"""The `pimc` command."""

import os
import sys

from . import _native


def launcher() -> list[str]:
    """The words that start this very copy of the command, whatever the folder and the path."""
    packages = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    start = f"import sys; sys.path.insert(0, {packages!a}); import pimc.__main__ as m; m.main()"
    return [sys.executable, "-I", "-S", "-c", start]


def main() -> None:
    """Runs the command line, and exits with its status."""
    if sys.platform == "win32":
        import signal

        # Python's handler would wait for the command to end. Elsewhere the command has its own.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(_native.main(["pimc", *sys.argv[1:]], launcher()))


if __name__ == "__main__":
    main()
