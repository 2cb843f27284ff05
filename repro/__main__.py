"""The `repro` command, which is also `python -m repro`."""

import gc


def main() -> None:
    # Imports make no garbage, and a short command would spend time looking for it.
    gc.disable()
    from repro.cli import app

    gc.freeze()
    gc.enable()
    app.main()


if __name__ == "__main__":
    main()
