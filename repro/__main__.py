"""The `repro` command, which is also `python -m repro`."""

import gc
import sys


def main() -> None:
    try:
        # Imports make no garbage, and a short command would spend time looking for it.
        gc.disable()
        from repro.cli import app

        gc.freeze()
        gc.enable()
        app.main()
    except KeyboardInterrupt:  # before any command has begun
        sys.exit(130)


if __name__ == "__main__":
    main()
