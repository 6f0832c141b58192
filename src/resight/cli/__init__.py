"""The `resight` command: flags in, tables out."""

import sys
import time

STARTED = time.monotonic()  # a time budget pays for the imports too


def main() -> None:
    from resight.cli.commands import run

    sys.exit(run(sys.argv[1:]))
