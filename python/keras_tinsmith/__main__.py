"""`python -m keras_tinsmith script.py [arguments]` runs a script on Tinsmith with no line changed."""

import os
import runpy
import sys


def main() -> None:
    usage = "usage: python -m keras_tinsmith SCRIPT.py [ARGUMENTS]"
    del sys.argv[0]
    if sys.argv[:1] in (["-h"], ["--help"]):
        return print(usage)
    if not sys.argv or not os.path.exists(sys.argv[0]):
        sys.exit(f"error: there is no file {sys.argv[0]}\n{usage}" if sys.argv else usage)
    # As `python script.py` does, so that the script finds its neighbours.
    sys.path[0] = os.path.dirname(os.path.realpath(sys.argv[0]))
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main()
