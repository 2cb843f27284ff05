"""The runs of a workspace: a folder each, named by its id.

A run's state follows from which files it has. So there is no index to go stale, and copying one
workspace's folders over another's never turns a finished run back into an unfinished one.
"""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

from filelock import FileLock, Timeout

from repro.errors import InputError, first_few, unknown
from repro.recipes.run_spec import RUN_ID, RunSpec
from repro.results.history import Epoch, read_history
from repro.results.records import Checkpoint, Request, Result, Run, State
from repro.schema import read_stored, write_stored


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def id(self) -> str:
        return self.path.name

    @cached_property
    def run(self) -> Run:
        return read_stored(self.path / "run.json", Run)

    @property
    def row(self) -> str:
        return self.run.requests[-1].row

    @property
    def title(self) -> str:
        return f"{self.row}, seed {self.run.spec.seed}"

    @property
    def result_file(self) -> Path:
        return self.path / "result.json"

    @property
    def history_file(self) -> Path:
        return self.path / "history.csv"

    @property
    def progress_file(self) -> Path:
        """The history while the run is unfinished."""
        return self.path / "progress.csv"

    @property
    def failure_file(self) -> Path:
        return self.path / "failure.txt"

    @property
    def log_file(self) -> Path:
        return self.path / "log.txt"

    @property
    def resume_files(self) -> tuple[Path, Path]:
        """The state after the last epoch, and after the one before."""
        return self.path / "resume.safetensors", self.path / "resume-before.safetensors"

    def weights_file(self, checkpoint: Checkpoint) -> Path:
        return self.path / f"{checkpoint}.safetensors"

    def predictions_file(self, checkpoint: Checkpoint, variant: str) -> Path:
        """`variant` is the split's fingerprint, and whatever else changes the predictions."""
        return self.path / f"predictions-{checkpoint}-{variant}.npz"

    def log(self, text: str) -> str:
        """Add to the run's log, and give the text back."""
        with self.log_file.open("a", encoding="utf-8") as file:
            file.write(f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S} {text}\n")
        return text

    @cached_property
    def result(self) -> Result:
        return read_stored(self.result_file, Result)

    @cached_property
    def history(self) -> list[Epoch]:
        """Of a finished run."""
        return read_history(self.history_file)

    def epochs_done(self) -> int:
        return self.result.epochs if self.done else len(read_history(self.progress_file))

    @property
    def done(self) -> bool:
        return self.result_file.exists()

    def state(self) -> State:
        if self.done:
            return "done"
        if not self.log_file.exists():
            return "pending"
        with self.claim() as free:
            if not free:
                return "running"
        return "done" if self.done else "failed" if self.failure_file.exists() else "interrupted"

    @contextmanager
    def claim(self, wait: float = 0) -> Iterator[bool]:
        """Try to become the run's only writer. The system frees the lock if its owner dies."""
        lock = FileLock(self.path / ".lock")
        try:
            lock.acquire(timeout=wait)
        except Timeout:
            yield False
            return
        try:
            yield True
        finally:
            lock.release()

    def request(self, spec: RunSpec, requests: list[Request]) -> None:
        """Create the run, or note that more rows want it."""
        file = self.path / "run.json"
        if self.done and all(request in self.run.requests for request in requests):
            return
        self.path.mkdir(parents=True, exist_ok=True)
        with FileLock(self.path / ".request.lock"):
            known = read_stored(file, Run).requests if file.exists() else []
            earlier = [request for request in known if request not in requests]
            write_stored(file, Run(spec=spec, requests=earlier + requests))
        vars(self).pop("run", None)

    def remove(self, weights_only: bool) -> int:
        """Delete the run, or just what is large in it, and return the bytes freed."""
        with self.claim(wait=1) as free:
            if not free:
                raise InputError(f"run {self.id} is running. Stop it first.")
            files = list(self.path.glob("*.safetensors" if weights_only else "*"))
            size = sum(file.stat().st_size for file in files)
            if weights_only:
                for file in files:
                    file.unlink()
            else:
                self.result_file.unlink(missing_ok=True)  # first, so that no half of it looks done
                shutil.rmtree(self.path)
        return size


@dataclass(frozen=True)
class Store:
    home: Path

    def __getitem__(self, run_id: str) -> RunFolder:
        return RunFolder(self.home / "results" / "runs" / run_id)

    def __iter__(self) -> Iterator[RunFolder]:
        files = sorted((self.home / "results" / "runs").glob("*/run.json"))
        return (RunFolder(file.parent) for file in files)

    def find(self, name: str) -> RunFolder:
        """The run with this id, start of an id, folder, or row name."""
        if (Path(name) / "run.json").is_file() and RUN_ID.fullmatch(Path(name).resolve().name):
            return RunFolder(Path(name).resolve())
        found = [folder for folder in self if len(name) >= 4 and folder.id.startswith(name)]
        rows = {} if found else {one: [asked.row for asked in one.run.requests] for one in self}
        found += [folder for folder in rows if name in rows[folder]]
        if len(found) > 1:
            runs = first_few([f"{one.id} (seed {one.run.spec.seed})" for one in found], 6)
            raise InputError(f"'{name}' could be any of {runs}. Give the id: see `repro status`.")
        if not found:
            problem = unknown("run", name, sorted({row for own in rows.values() for row in own}))
            raise InputError(f"{problem} `repro status` lists the runs and their ids.")
        return found[0]
