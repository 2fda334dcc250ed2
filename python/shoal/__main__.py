"""The `shoal` command."""

import os
import signal
import sys

from shoal import _core


def main() -> int:
    arguments = [os.fsencode(argument) for argument in sys.argv[1:]]
    if (handed := _core.DelegatedCommand.find(arguments) or _core.ExportCommand.find(arguments)) is not None:
        from shoal._frontends.command import run

        return run(handed)
    # As any other command, it ends quietly when the reader of its output does.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    return _core.run_command(arguments)


if __name__ == "__main__":
    sys.exit(main())
