"""The `resight` command: flags in, tables out."""

import io
import os
import sys
import time

STARTED = time.monotonic()  # a time budget pays for the imports too


def main() -> None:
    from resight.cli.commands import run

    if "TORCHELASTIC_RUN_ID" in os.environ and os.environ["RANK"] != "0":
        sys.stdout = io.StringIO()  # the first process prints the results for all
    elif isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a name that the terminal cannot show is no error
    sys.exit(run(sys.argv[1:]))
