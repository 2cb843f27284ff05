"""One run's folder.

A run's state follows from which files it has. So there is no index to go stale, and copying one
workspace's folders over another's never turns a finished run back into an unfinished one.
"""

import json
import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

from filelock import FileLock, Timeout

from repro.errors import InputError
from repro.files import write_text
from repro.progress import notice_once
from repro.recipes.run_spec import RunSpec
from repro.results.history import Epoch, read_history
from repro.results.records import Checkpoint, Pace, Request, Result, Run, State
from repro.schema import read_stored


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def id(self) -> str:
        return self.path.name

    @property
    def run_file(self) -> Path:
        return self.path / "run.json"

    @property
    def mend(self) -> str:
        """What to do about a damaged file that cannot be rebuilt."""
        return f"Restore it, or `repro remove {shlex.quote(self.id)}` and train the run again."

    @cached_property
    def run(self) -> Run:
        return read_stored(self.run_file, Run, self.mend)

    @cached_property
    def spec(self) -> RunSpec:
        """As it would be specified today from the source that it holds. Its id is its identity."""
        return self.run.spec.with_current_digests()

    @cached_property
    def foreign(self) -> bool:
        """Whether it was trained with a key that this version of repro does not know.

        An id leaves out defaults. So if the known keys give the id, the others were not in use.
        """
        if self.run.spec.id == self.id:
            return False
        stored = json.loads(self.run_file.read_bytes())["spec"]
        return stored != self.run.spec.model_dump(mode="json", exclude_unset=True)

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
    def pace_file(self) -> Path:
        return self.path / "pace.json"

    @property
    def _lock_file(self) -> Path:
        return self.path / ".lock"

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

    def log(self, text: str) -> str:
        """Add to the run's log, and give the text back."""
        with self.log_file.open("a", encoding="utf-8") as file:
            file.write(f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S} {text}\n")
        return text

    @cached_property
    def result(self) -> Result:
        return read_stored(self.result_file, Result, self.mend)

    @cached_property
    def history(self) -> list[Epoch]:
        """Of a finished run."""
        return read_history(self.history_file, self.result.epochs)

    def history_so_far(self) -> list[Epoch]:
        """Of a run that is not finished."""
        try:
            return read_history(self.progress_file)
        except InputError:
            notice_once(f"{self.progress_file} is damaged. Resuming the run writes it again.")
            return []

    def epochs_done(self) -> int:
        return self.result.epochs if self.done else len(self.history_so_far())

    def epoch_seconds(self) -> float | None:
        """What its latest epoch took, or its mean epoch once it is done."""
        if self.done:
            seconds = self.result.seconds
            return (seconds.get("training", 0) + seconds.get("validation", 0)) / self.result.epochs
        with suppress(FileNotFoundError, InputError):
            return read_stored(self.pace_file, Pace).epoch_seconds
        return None

    def cause(self) -> str:
        """Why it is not done."""
        if not self.failure_file.exists():
            return self.state()
        return self.failure_file.read_text("utf-8-sig", "replace").strip() or "failed."

    @property
    def done(self) -> bool:
        return self.result_file.exists()

    @property
    def removed(self) -> bool:
        """Whether a run that was requested has been deleted since."""
        return not self.run_file.exists()

    def state(self) -> State:
        if self.done:
            return "done"
        if not self.log_file.exists():
            return "pending"
        with self.claim() as acquired:
            if not acquired:
                return "running"
        if self.done:  # it finished while the lock was being tried
            return "done"
        return "failed" if self.failure_file.exists() else "interrupted"

    @contextmanager
    def claim(self, wait: float = 0) -> Iterator[bool]:
        """Try to become the run's only writer. The system frees the lock if its owner dies."""
        lock = FileLock(self._lock_file)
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
        """Create the run, or note that more rows want it.

        A finished run keeps the spec that it was trained with. An unfinished one takes this spec,
        which has the same identity, but today's paths and any mend to code that does not count.
        """
        if self.done and all(request in self.run.requests for request in requests):
            return
        self.path.mkdir(parents=True, exist_ok=True)
        with FileLock(self.path / ".request.lock"):
            fields = Run(spec=spec, requests=requests).model_dump(mode="json")
            if self.run_file.exists():
                # As plain JSON, so that keys from another version of repro are kept.
                known = read_stored(self.run_file, Run, self.mend).requests
                stored = json.loads(self.run_file.read_bytes())
                pairs = zip(stored["requests"], known, strict=True)
                earlier = [entry for entry, request in pairs if request not in requests]
                fields = stored | {
                    "spec": stored["spec"] if self.done else fields["spec"],
                    "requests": earlier + fields["requests"],
                }
            write_text(self.run_file, json.dumps(fields, indent=1) + "\n")
            # Read at once, so that the caller still knows the run if it is removed.
            vars(self)["run"] = read_stored(self.run_file, Run)
        vars(self).pop("spec", None)

    def remove(self, weights_only: bool) -> int:
        """Delete the run, or just what is large in it, and return the bytes freed."""
        with self.claim(wait=1) as acquired:
            if not acquired:
                raise InputError(f"run {self.id} is running. Stop it first.")
            if weights_only:
                return sum(map(_delete, self.path.glob("*.safetensors")))
            # These two first, so that no half of it looks done, or is there for a worker to start.
            records = filter(Path.exists, (self.result_file, self.run_file))
            size = sum(map(_delete, records))
            size += sum(map(_delete, set(self.path.iterdir()) - {self._lock_file}))
        # Windows and NFS cannot delete a folder that has an open file in it.
        with suppress(OSError):  # another command has asked for the run again
            self._lock_file.unlink(missing_ok=True)
            self.path.rmdir()
        return size


def _delete(path: Path) -> int:
    """Returns the bytes freed."""
    if path.is_symlink() or not path.is_dir():
        size = path.lstat().st_size
        path.unlink()
        return size
    size = sum(map(_delete, list(path.iterdir())))
    path.rmdir()
    return size
