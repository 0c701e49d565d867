"""The wheel's `troupe` command. It turns into the program inside the package, which it does not import."""

import os
import signal
import sys


def main() -> None:
    program = os.path.join(os.path.dirname(os.path.dirname(__file__)), "troupe", "troupe")
    for ignored_by_python in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execv(program, [program, *sys.argv[1:]])
