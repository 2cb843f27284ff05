import json
from importlib.util import find_spec
from pathlib import Path

import yaml

from tests.support import write

ULTRALYTICS = Path(find_spec("ultralytics").origin).parent
HEADER = "epoch,metrics/precision(B),metrics/recall(B),metrics/mAP50(B),metrics/mAP50-95(B)\n"


def write_log(folder):
    """The least that ultralytics leaves of a run."""
    metrics = ",".join(
        f"metrics/{name}(B)" for name in ("precision", "recall", "mAP50", "mAP50-95")
    )
    write(folder / "results.csv", f"epoch,{metrics}\n1,0.1,0.2,0.3,0.15\n")
    write(folder / "args.yaml", "seed: 0")


def stock_run(folder, rows="1,0.5,0.4,0.3,0.2\n", header=HEADER, **arguments):
    write(folder / "results.csv", header + rows)
    return write(folder / "args.yaml", yaml.dump({"seed": 0, "batch": 16} | arguments)).parent


def lines(*ap50s, epochs=None):
    """Of a log with these AP50s, in percent, and half as much mAP50-95."""
    numbered = zip(epochs or range(1, len(ap50s) + 1), ap50s, strict=True)
    return "".join(f"{epoch},0.5,0.4,{ap50 / 100},{ap50 / 200}\n" for epoch, ap50 in numbered)


def stock_arguments(**changes):
    """All that the installed ultralytics would log."""
    return yaml.safe_load((ULTRALYTICS / "cfg/default.yaml").read_text("utf-8")) | changes


def imported(repro, *arguments):
    return json.loads(repro("import", *arguments, "--json").out)
