"""Runs as Slurm jobs, through submitit."""

import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from repro.errors import InputError, WorkError, require_extra
from repro.progress import notice
from repro.results.records import StepChoice
from repro.results.run_folder import RunFolder
from repro.runner.execute import Worker, watch

MAX_TIMEOUTS = 1000  # each one resumes, so a short time limit only costs part of an epoch
_SECONDS_BETWEEN_POLLS = 10


@dataclass(frozen=True)
class Resources:
    """What each run's job asks for."""

    partition: str | None
    minutes: int
    gpus: int
    cpus: int
    memory_gb: int | None
    options: dict[str, str]  # any other option of sbatch


@dataclass(frozen=True)
class _Job:
    home: Path
    run_id: str
    worker: Worker

    def __call__(self) -> None:
        from repro.runner.worker import work

        work(self.home, [self.run_id], self.worker, wait=False)

    def checkpoint(self) -> Any:
        """Submitit calls this on pre-emption or timeout. The same job again resumes the run."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)


def sbatch_options(texts: list[str]) -> dict[str, str]:
    """Read `--sbatch KEY=VALUE` options, which become lines of a batch script."""
    options = {}
    for text in texts:
        if not (parts := re.fullmatch(r"-*([a-z][a-z-]*)=(.+)", text)):
            raise InputError(f"--sbatch {text}: write KEY=VALUE, as in --sbatch account=lab.")
        options[parts[1]] = parts[2]
    return options


def submit(
    home: Path,
    folders: list[RunFolder],
    resources: Resources,
    threads: int | None,
    step: StepChoice,
) -> None:
    """Submit a job for each unfinished run, and wait for them. They outlive this command."""
    waiting = [folder for folder in folders if folder.state() not in ("done", "running")]
    if waiting:
        worker = Worker("0" if resources.gpus else "cpu", threads or resources.cpus, step)
        array = _submit(home, waiting, resources, worker)
        watch(folders, lambda: _queued(array), _SECONDS_BETWEEN_POLLS)
    # Those that another command is training.
    watch(
        folders,
        lambda: any(folder.state() == "running" for folder in folders),
        _SECONDS_BETWEEN_POLLS,
    )


def _queued(array: str) -> bool:
    """Submitit asks the accounting, and where a cluster has none it never sees a job die."""
    squeue = subprocess.run(["squeue", "-h", "-j", array], capture_output=True, text=True)
    if squeue.returncode:  # the job is forgotten, or else the controller is away for now
        return "Invalid job id" not in squeue.stderr
    return bool(squeue.stdout.strip())


def _submit(home: Path, folders: list[RunFolder], resources: Resources, worker: Worker) -> str:
    """Returns the id of the job array."""
    require_extra("slurm", "submitit")
    if not (resources.partition or "").isprintable():
        raise InputError("--partition must be one line of text.")
    import submitit
    import torch

    from repro.runner.preflight import preflight

    if not shutil.which("sbatch"):
        raise InputError("--executor slurm needs Slurm's sbatch on the PATH.")
    preflight(home, folders, torch.device("cpu"))
    logs = home / "results" / "slurm"
    executor = submitit.SlurmExecutor(logs, max_num_timeout=MAX_TIMEOUTS)
    optional = {
        "partition": resources.partition,
        "gpus_per_node": resources.gpus,
        "mem": resources.memory_gb and f"{resources.memory_gb}G",
    }
    executor.update_parameters(
        job_name="repro",
        time=resources.minutes,
        cpus_per_task=resources.cpus,
        signal_delay_s=min(60, 10 * resources.minutes),
        additional_parameters=resources.options,
        **{key: value for key, value in optional.items() if value},
    )
    try:
        jobs = executor.submit_array([_Job(home, folder.id, worker) for folder in folders])
    except submitit.core.utils.FailedJobError as error:
        raise WorkError(f"Slurm refused the jobs: {error}") from None
    array = jobs[0].job_id.partition("_")[0]
    notice(f"Submitted job {array}, with logs in {logs}.")
    notice(f"It goes on if you stop this command. `scancel {array}` ends it.")
    return array
