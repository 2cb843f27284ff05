from tests.support import write


def write_log(folder):
    """The least that ultralytics leaves of a run."""
    metrics = ",".join(
        f"metrics/{name}(B)" for name in ("precision", "recall", "mAP50", "mAP50-95")
    )
    write(folder / "results.csv", f"epoch,{metrics}\n1,0.1,0.2,0.3,0.15\n")
    write(folder / "args.yaml", "seed: 0")
