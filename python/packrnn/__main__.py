"""The `packrnn` program."""

import signal
import sys

from ._native import run_program


def main() -> int:
    # Python's handler only sets a flag, which nothing would read until the program had ended.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    return run_program(["packrnn", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
