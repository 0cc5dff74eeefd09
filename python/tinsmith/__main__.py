"""The `tinsmith` command."""

import signal
import sys

from tinsmith import _native


def main() -> None:
    # The command handles Ctrl-C itself, and leaves alone a signal that has a handler or is ignored.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    # -P keeps a folder called `tinsmith` in the working directory from standing in for this package.
    sys.exit(_native.command([sys.executable, "-P", "-m", "tinsmith"], sys.argv[1:]))


if __name__ == "__main__":
    main()
