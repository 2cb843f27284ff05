"""What an imported run's log shows to be amiss, and how its figures were picked."""

from collections import defaultdict

from repro.errors import first_few
from repro.progress import counted
from repro.results.imported import ImportedRun
from repro.results.records import Checkpoint
from repro.results.releases import UNKNOWN

_ROUNDING = 0.001  # of a logged metric, in percent


def flaws(run: ImportedRun) -> list[str]:
    """Why its figures are not those of the training that its arguments describe."""
    last, arguments = run.history[-1].epoch, run.arguments
    epochs, hours = arguments.number("epochs"), arguments.number("time")
    causes = []
    if hours:  # they override `epochs`, and training ends about when they do
        if (
            run.seconds is not None
            and run.seconds < 0.9 * 3600 * hours
            and not _out_of_patience(run)
        ):
            causes.append(f"is unfinished, after {run.seconds / 3600:.2f} of {hours:g} hours")
    elif last < epochs and not _out_of_patience(run):
        causes.append(f"is unfinished, at epoch {last} of {epochs:g}")
    elif 0 < epochs < last:
        causes.append(f"logged {last} epochs, where its arguments give {epochs:g}")
    if (missing := last - len(run.history)) > 0:
        causes.append(f"lacks {missing} of its {last} epochs in its log")
    if arguments.split == "train":
        causes.append("was validated on its training images")
    return [f"{run.name} {cause}" for cause in causes]


def warnings(runs: list[ImportedRun], checkpoint: Checkpoint) -> list[str]:
    """What leaves a comparison standing, but must be known."""
    notes = []
    for run in runs:
        if run.earlier_epochs:
            notes.append(
                f"The log of {run.name} was appended to another run's, whose "
                f"{counted(run.earlier_epochs, 'line')} were left out."
            )
        if run.arguments.number("time") and run.seconds is None:
            notes.append(f"{run.name} had a time limit, and its log cannot show that it finished.")
        used, *alternatives = run.arguments.release.rules
        for rule in alternatives if checkpoint == "best" else ():
            if (epoch := rule.best(run.history)) is not used.best(run.history):
                notes.append(
                    f"The log of {run.name} does not show how best.pt was picked. By {rule.name}, "
                    f"it has {epoch.ap50:.1f} AP50 and {epoch.ap:.1f} mAP50-95 at epoch "
                    f"{epoch.epoch}."
                )
    if abridged := [run.name for run in runs if run.settings_file is None]:
        notes.append(
            f"An earlier repro kept only some arguments of {first_few(abridged)}, and only the "
            "last part of each path. To compare all, import them again with the same --table "
            "and --row."
        )
    return notes


def method(runs: list[ImportedRun], checkpoint: Checkpoint) -> list[str]:
    """Each statement once, with the runs that it is true of."""
    names = defaultdict(list)
    for run in runs:
        for statement in _statements(run, checkpoint):
            names[statement].append(run.name)
    return [
        "The scorer is that of whichever release made each run.",
        *(f"{statement}: {', '.join(names[statement])}." for statement in names),
    ]


def _statements(run: ImportedRun, checkpoint: Checkpoint) -> list[str]:
    arguments, statements = run.arguments, []
    release = arguments.release
    if checkpoint == "best":
        rule = f"Best epoch by {release.rules[0].name}"
        if release == UNKNOWN:
            statements.append(f"{rule}, since the release cannot be told")
        else:
            most = "most of " if len(release.rules) > 1 else ""
            statements.append(f"{rule}, as in {most}{release.name}")
        if arguments.values.get("task") in ("segment", "pose"):
            statements.append("Only boxes count here, though best.pt weighs masks or keypoints too")
    if arguments.split != "val":
        statements.append(f"Validated on {arguments.split}")
    elif (asked_for := arguments.values.get("split")) not in (None, "val"):
        statements.append(f"Validated on val, since that release ignores split={asked_for}")
    if run.history[-1].epoch < arguments.number("epochs") and _out_of_patience(run):
        statements.append("Stopped early by patience")
    return statements


def _out_of_patience(run: ImportedRun) -> bool:
    """Whether its last `patience` epochs are no fitter than one before them."""
    patience = run.arguments.number("patience")
    before = [epoch for epoch in run.history if epoch.epoch <= run.history[-1].epoch - patience]
    return bool(patience > 0 and before) and any(
        rule.of(rule.best(before)) >= rule.of(rule.best(run.history)) - _ROUNDING
        for rule in run.arguments.release.rules
    )
