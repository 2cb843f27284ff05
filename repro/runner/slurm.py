"""Runs as Slurm jobs, through submitit."""

import re
import shutil
import subprocess
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from filelock import FileLock

from repro.errors import InputError, WorkError, first_few, require_extra
from repro.files import write_text
from repro.progress import counted, notice
from repro.results.run_folder import RunFolder
from repro.runner.execute import Worker, watch

MAX_TIMEOUTS = 1000  # each one resumes, so a short time limit only costs part of an epoch
_SECONDS_BETWEEN_POLLS = 10
_JOB_NAME = "repro"
_QUOTED_LINES = 12

SbatchOptions = dict[str, str | bool]  # True for a bare flag


@dataclass(frozen=True)
class Resources:
    """What each run's job asks for."""

    partition: str | None
    minutes: int
    gpus: int
    cpus: int
    memory_gb: int | None
    options: SbatchOptions  # any other option of sbatch

    @property
    def gpus_are_in_options(self) -> bool:
        gres = str(self.options.get("gres", ""))
        return bool(re.search(r"(^|,|/)(gpu|shard|mps)\b", gres)) or any(
            key.startswith("gpus") for key in self.options
        )

    def parameters(self) -> dict[str, Any]:
        """For submitit, which leaves out those that are None."""
        return {
            "job_name": _JOB_NAME,
            "partition": self.partition,
            "time": self.minutes,
            "gpus_per_node": None if self.gpus_are_in_options else self.gpus or None,
            "cpus_per_task": self.cpus,
            "mem": self.memory_gb and f"{self.memory_gb}G",
            "signal_delay_s": min(60, 10 * self.minutes),
            "wckey": None,  # a cluster that enforces these refuses submitit's own
            # Some clusters requeue no job that does not ask for it.
            "additional_parameters": ({} if "no-requeue" in self.options else {"requeue": True})
            | self.options,
        }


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


def sbatch_options(texts: list[str]) -> SbatchOptions:
    """Read `--sbatch KEY=VALUE` and `--sbatch FLAG`, which become lines of a batch script."""
    options: SbatchOptions = {}
    for text in texts:
        if not (parts := re.fullmatch(r"-*([a-z][a-z-]+)(?:=(.+))?", text)):
            raise InputError(
                f"--sbatch {text}: write KEY=VALUE or a flag, by its long name, as in "
                "--sbatch account=lab --sbatch exclusive."
            )
        options[parts[1]] = parts[2] or True
    return options


def submit(home: Path, folders: list[RunFolder], resources: Resources, worker: Worker) -> None:
    """Submit a job for each run that needs one, and wait for them. They outlive this command."""
    if not (unfinished := [folder for folder in folders if not folder.done]):
        return
    require_extra("slurm", "submitit")
    if not (resources.partition or "").isprintable():
        raise InputError("--partition must be one line of text.")
    if not shutil.which("sbatch"):
        raise InputError("--executor slurm needs Slurm's sbatch on the PATH.")
    on_gpu = resources.gpus_are_in_options or resources.gpus
    worker = replace(
        worker,
        device="0" if on_gpu and worker.device != "cpu" else "cpu",
        threads=worker.threads or resources.cpus,
    )
    logs = home / "results" / "slurm"
    with FileLock(logs / ".lock"):  # so that two commands do not both submit a run
        if (queued := _queued_jobs()) is None:
            raise WorkError("squeue fails, so it is not known which runs are queued already.")
        new = [
            folder
            for folder in unfinished
            if _job_of(folder) not in queued and folder.state() not in ("done", "running")
        ]
        if under_way := len(unfinished) - len(new):
            notice(f"Queued or running already: {counted(under_way, 'run')}.")
        if new:
            _submit(home, logs, new, resources, worker)

    def is_busy() -> bool:
        queued = _queued_jobs()
        return queued is None or any(
            _job_of(folder) in queued or folder.state() == "running" for folder in unfinished
        )

    watch(folders, is_busy, _SECONDS_BETWEEN_POLLS)
    _quote_a_dead_job(logs, unfinished)


def _job_file(folder: RunFolder) -> Path:
    return folder.path / "slurm-job.txt"


def _job_of(folder: RunFolder) -> str | None:
    """The last that was submitted for a run."""
    try:
        return _job_file(folder).read_text("utf-8").strip()
    except FileNotFoundError:
        return None


def _queued_jobs() -> set[str] | None:
    """Pending or running. None while the controller is away.

    Submitit asks the accounting, and where a cluster has none it never sees a job die.
    """
    command = ["squeue", "--me", "--all", "--noheader", "--array", "--format=%i"]
    squeue = subprocess.run(command, capture_output=True, text=True)
    return None if squeue.returncode else set(squeue.stdout.split())


def _submit(
    home: Path, logs: Path, folders: list[RunFolder], resources: Resources, worker: Worker
) -> None:
    import submitit

    from repro.devices.choose import CPU
    from repro.runner.preflight import preflight

    preflight(home, folders, CPU)
    executor = submitit.SlurmExecutor(logs, max_num_timeout=MAX_TIMEOUTS)
    executor.update_parameters(**resources.parameters())
    try:
        jobs = executor.submit_array([_Job(home, folder.id, worker) for folder in folders])
    except submitit.core.utils.FailedJobError as error:
        raise WorkError(f"Slurm refused the jobs: {error}") from None
    for folder, job in zip(folders, jobs, strict=True):
        if not folder.removed:
            write_text(_job_file(folder), f"{job.job_id}\n")
    array = jobs[0].job_id.partition("_")[0]
    notice(f"Submitted job {array}, with logs in {logs}.")
    notice(f"It goes on if you stop this command. `scancel {array}` ends it.")


def _quote_a_dead_job(logs: Path, folders: list[RunFolder]) -> None:
    """One that ends outside training, as with no GPU, leaves nothing in its run's own log."""
    errors = {
        folder.title: log
        for folder in folders
        if not (folder.done or folder.failure_file.exists())
        and (log := logs / f"{_job_of(folder)}_0_log.err").exists()
    }
    if errors:
        log = next(iter(errors.values()))
        lines = log.read_text("utf-8", "replace").splitlines()[-_QUOTED_LINES:]
        notice(f"A job ended early for {first_few([*errors])}. The end of {log}:", "red")
        notice("\n".join(f"  {line}" for line in lines))
