import os
import pickle
import re
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from repro.results.store import Store
from tests.runner.processes import finish, start, wait_for
from tests.support import QUICK


def slurm(*command):
    return subprocess.run(command, capture_output=True, text=True, timeout=60).stdout


def two_free_ports():
    """Both are held at once, or the second may be the first again."""
    address = ("127.0.0.1", 0)
    with socket.create_server(address) as first, socket.create_server(address) as second:
        return [str(listener.getsockname()[1]) for listener in (first, second)]


@pytest.fixture
def cluster(monkeypatch):
    if not (shutil.which("slurmctld") and shutil.which("munged") and os.geteuid() == 0):
        pytest.skip("needs root, and Debian's slurm-wlm and munge")
    # Not under tmp_path, which is too long a path for a socket.
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("w+") as log:
        monkeypatch.setenv("SLURM_CONF", f"{folder}/slurm.conf")
        script = Path(__file__).with_name("slurm.sh")
        daemons = subprocess.Popen(
            ["bash", script, folder, *two_free_ports()], stdout=log, stderr=log
        )
        try:
            ready = Path(folder, "slurmd.pid")
            wait_for(
                lambda: ready.exists() and "idle\n" in slurm("sinfo", "-h", "-o", "%t"), daemons, 60
            )
            yield
        finally:
            daemons.terminate()
            daemons.wait(60)
            print(Path(log.name).read_text())


def test_a_table_runs_through_slurm_and_a_preempted_job_requeues_and_resumes(cluster, tmp_path):
    command = ("run", "table6", "--rows", "bifpn,bifpn-c3ghost", *QUICK, "--set", "epochs=8")
    resources = (
        "--partition",
        "test",
        "--gpus",
        0,
        "--cpus",
        1,
        "--time",
        30,
        "--sbatch",
        "comment=a test",
    )
    process = start(tmp_path, *command, "--executor", "slurm", *resources)

    def first():
        return [folder for folder in Store(tmp_path) if folder.row == "bifpn"]

    wait_for(lambda: any(folder.epochs_done() for folder in first()), process)
    job = min(slurm("squeue", "-h", "-r", "-o", "%i").split())
    slurm("scancel", "--signal=USR2", job)  # what Slurm sends before it pre-empts a job

    # Shorten the wait after a requeue. Slurm refuses a restart within the second of the stop.
    wait_for(lambda: slurm("squeue", "-h", "-j", job, "-o", "%T") == "PENDING\n", process)
    slurm("scontrol", "update", f"JobId={job}", "StartTime=now+3")
    wait_for(lambda: "Resuming" in first()[0].log_file.read_text(), process)
    finish(process)
    assert [folder.state() for folder in Store(tmp_path)] == ["done", "done"]
    assert [epoch.epoch for epoch in first()[0].history] == list(range(1, 9))


def test_the_command_ends_when_its_jobs_are_cancelled(cluster, tmp_path):
    command = ("run", "table6", "--rows", "bifpn", *QUICK, "--executor", "slurm", "--gpus", 0)
    process = start(tmp_path, *command, "--cpus", 1, "--sbatch", "begin=now+3600")
    wait_for(lambda: slurm("squeue", "-h"), process)
    slurm("scancel", "--me")
    assert "not every run finished" in finish(process, status=1)


def test_a_run_that_is_removed_while_its_job_waits_is_skipped(cluster, repro, home):
    command = ("run", "table6", "--rows", "baseline,bifpn", *QUICK, "--executor", "slurm")
    process = start(home, *command, "--gpus", 0, "--cpus", 1, "--sbatch", "begin=now+3600")
    wait_for(lambda: slurm("squeue", "-h"), process)
    repro("remove", "baseline")
    for job in slurm("squeue", "-h", "-r", "-o", "%i").split():
        slurm("scontrol", "update", f"JobId={job}", "StartTime=now")
    assert "Skipped baseline, seed 0" in finish(process)
    assert [(folder.row, folder.state()) for folder in Store(home)] == [("bifpn", "done")]
    assert len(list(Store(home).folder.iterdir())) == 1


def held_jobs(home, *options):
    """A command whose jobs will not start."""
    command = ("run", "table6", "--rows", "baseline", *QUICK, "--executor", "slurm", "--cpus", 1)
    return start(home, *command, "--sbatch", "hold", *options)


def test_a_queued_run_is_not_submitted_twice(cluster, home):
    first = held_jobs(home, "--gpus", 0)
    wait_for(lambda: list(home.glob("results/runs/*/slurm-job.txt")), first)
    second = held_jobs(home, "--gpus", 0, "--seeds", 2)
    wait_for(lambda: len(list(home.glob("results/runs/*/slurm-job.txt"))) == 2, second)
    jobs = slurm("squeue", "-h", "-r", "-o", "%i").split()
    assert len(jobs) == 2
    assert "Requeue=1" in slurm("scontrol", "show", "job", jobs[0])
    slurm("scancel", "--me")
    finish(first, status=1)
    assert "Queued or running already: 1 run" in finish(second, status=1)


def test_a_job_that_dies_before_training_is_quoted(cluster, home):
    """Slurm ignores this option here, and so gives the job no GPU."""
    process = held_jobs(home, "--gpus", 0, "--sbatch", "gpus-per-task=0")
    wait_for(lambda: slurm("squeue", "-h"), process)
    slurm("scontrol", "release", slurm("squeue", "-h", "-o", "%A").strip())
    said = finish(process, status=1)
    assert "A job ended early for baseline, seed 0" in said
    assert "--device 0" in said


@pytest.mark.parametrize(
    ("options", "device", "gpu_lines"),
    [
        ([], "0", ["--gpus-per-node=1"]),
        (["--sbatch", "gres=gpu:a100:1"], "0", ["--gres=gpu:a100:1"]),
        (["--gpus", 0, "--sbatch", "gres=tmp:9G,gpu:1"], "0", ["--gres=tmp:9G,gpu:1"]),
        (["--gpus", 0, "--sbatch", "gres=tmp:9G"], "cpu", []),
        (["--device", "cpu"], "cpu", []),
    ],
)
def test_a_job_trains_on_the_gpu_that_it_holds(options, device, gpu_lines, cluster, repro, home):
    """This cluster has no such partition, which leaves the script and the job to be read."""
    command = ("run", "table6", "--rows", "baseline", *QUICK, "--executor", "slurm")
    repro(*command, "--partition", "none", "--sbatch", "exclusive", *options, status=1)
    (script,), (job,) = (list(home.glob(f"results/slurm/*.{end}")) for end in ("sh", "pkl"))
    lines = re.findall(r"^#SBATCH (.*)", script.read_text(), re.M)
    assert [line for line in lines if re.match("--(gpus|gres=.*gpu)", line)] == gpu_lines
    assert {"--exclusive", "--requeue"} <= set(lines)
    assert not any("wckey" in line for line in lines)
    assert pickle.loads(job.read_bytes()).function.worker.device == device


def test_options_cannot_add_lines_to_the_batch_script(repro):
    said = repro(
        "run", "table6", *QUICK, "--executor", "slurm", "--sbatch", "a=b\nid", status=2
    ).err
    assert "KEY=VALUE" in said
