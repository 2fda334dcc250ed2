"""The `shoal` command."""

import os
import signal
import sys

from shoal import _core


def main() -> int:
    arguments = [os.fsencode(argument) for argument in sys.argv[1:]]
    command = _core.find_delegated(arguments)
    if isinstance(command, _core.TuneCommand):
        from shoal.tune._command import run_search

        return run_search(command)
    if command is not None:
        from shoal._frontends.command import run

        return run(command)
    # As any other command, it ends quietly when the reader of its output does.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    return _core.run_command(arguments)


if __name__ == "__main__":
    sys.exit(main())
