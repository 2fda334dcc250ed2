"""The `shoal` command."""

import os
import signal
import sys

from shoal import _core


def main() -> int:
    arguments = [os.fsencode(argument) for argument in sys.argv[1:]]
    for kind in (_core.DelegatedCommand, _core.ExportCommand, _core.ScoringCommand):
        if (handed := kind.find(arguments)) is not None:
            from shoal._frontends.command import run

            return run(handed)
    if (search := _core.TuneCommand.find(arguments)) is not None:
        from shoal.tune._command import run_search

        return run_search(search)
    # As any other command, it ends quietly when the reader of its output does.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    return _core.run_command(arguments)


if __name__ == "__main__":
    sys.exit(main())
