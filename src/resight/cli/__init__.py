"""The `resight` command: flags in, tables out."""

import io
import sys
import time

STARTED = time.monotonic()  # a time budget pays for the imports too


def main() -> None:
    from resight.cli.commands import run

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a name that the terminal cannot show is no error
    sys.exit(run(sys.argv[1:]))
