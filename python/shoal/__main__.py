"""The `shoal` command."""

import os
import signal
import sys

from shoal import _core


def main() -> int:
    # As any other command, it ends quietly when the reader of its output does.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    return _core.run_command([os.fsencode(argument) for argument in sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
