"""The entry point of the `syncd` command."""

import gc
import signal
import sys


def main() -> None:
    """Configure the process, run the command that `sys.argv` names, and exit with its code."""
    if sys.argv[1:2] == ["run"]:
        # Imports take most of start-up. The daemon installs its handler before it reads the
        # configuration, so a reload request that arrives earlier needs no action.
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
    # Rows are millions of small tuples without reference cycles.
    gc.set_threshold(100_000, 20, 50)
    from syncd.cli.app import run_command

    exit_code = run_command(sys.argv[1:])
    gc.freeze()  # Skips the garbage collection at interpreter shutdown.
    sys.exit(exit_code)
