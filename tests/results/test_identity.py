"""Finished runs are never lost, and never taken for other runs."""

import json
import shutil

import pytest

from repro.api import load
from repro.data.custom import subset
from repro.recipes import run_spec
from repro.results.store import Store
from tests.results.logs import write_log
from tests.support import write

RECIPE = """\
dataset: few
settings: {epochs: 1, imgsz: 64, batch: 8}
rows:
  base: {claimed: {ap50: 10}}
  mine: {loss: "mine.py:loss", claimed: {ap50: 11}}
"""
PLUGIN = "from helper import K\nfrom repro.plugins import iou\ndef loss(b): return K * iou(b)\n"
RUN = ("run", "idea.yaml", "--seeds", 2)


@pytest.fixture(scope="module")
def finished_home(tmp_path_factory):
    home = tmp_path_factory.mktemp("finished") / "project"
    for name, text in {"idea.yaml": RECIPE, "mine.py": PLUGIN, "helper.py": "K = 2"}.items():
        write(home / name, text)
    subset(home, "few", "smoke", {"train": 8, "val": 4})
    load(home / "idea.yaml", home).run(seeds=2)
    return home


@pytest.fixture
def project(finished_home, home, repro):
    """A copy of a workspace with two seeds of two rows. Gives the ids of each row."""
    shutil.copytree(finished_home, home, dirs_exist_ok=True)
    return {row["row"]: row["runs"] for row in report(repro, "idea.yaml")}


def report(repro, *arguments):
    return json.loads(repro("report", *arguments, "--json").out)


def states(repro, *arguments):
    return [run["state"] for run in json.loads(repro(*arguments, "--dry-run", "--json").out)]


def move(home, monkeypatch):
    moved = home.rename(home.with_name("renamed"))
    monkeypatch.chdir(moved)
    monkeypatch.setenv("REPRO_HOME", str(moved))
    return moved


def rewrite(path, change):
    fields = json.loads(path.read_text())
    change(fields)
    path.write_text(json.dumps(fields))


def test_an_unrelated_edit_keeps_the_runs_and_the_source_that_trained_them(project, home, repro):
    write(home / "mine.py", f"# Tidied.\n{PLUGIN}\nclass Another:\n    pass\n")
    write(home / "copy.yaml", RECIPE)
    assert "Runs to train" not in repro("run", "copy.yaml", "--seeds", 2).err
    base, mine = report(repro, "idea.yaml")
    assert (mine["runs"], mine["outdated"], mine["earlier_runs"]) == (project["mine"], None, [])
    assert len(base["runs"]) == len(mine["runs"]) == 2
    (stored,) = Store(home)[project["mine"][0]].run.spec.plugins.values()
    assert (stored.source, stored.imports) == (PLUGIN, {"helper.py": "K = 2"})


def test_runs_of_an_earlier_source_are_named_shown_on_request_and_never_reused(
    project, home, repro
):
    measured = report(repro, "idea.yaml")[1]["ap50"]
    write(home / "helper.py", "K = 50")
    assert states(repro, *RUN) == ["done", "pending"] * 2

    _, mine = report(repro, "idea.yaml")
    assert (mine["ap50"], mine["earlier_runs"]) == (None, project["mine"])
    assert mine["verdict"] == "not comparable"
    shown = repro("report", "idea.yaml").out
    assert "2 finished runs of mine, trained with an earlier source of mine.py:loss" in shown
    assert "not run" not in shown

    *_, earlier = report(repro, "idea.yaml", "--earlier")
    assert (earlier["runs"], earlier["ap50"]) == (project["mine"], measured)
    assert "outdated" in earlier["caveat"]
    label = f"mine@{project['mine'][0]} (outdated)"
    for form in ("markdown", "latex"):
        assert label in repro("report", "idea.yaml", "--earlier", "--format", form).out
    repro("report", "idea.yaml", "--earlier", "--out", "plots")

    write(home / "helper.py", "K = 2  # as it was")
    assert states(repro, *RUN) == ["done"] * 4


def test_runs_of_a_rows_earlier_settings_are_named(project, home, repro):
    write(home / "idea.yaml", RECIPE.replace("epochs: 1", "epochs: 2"))
    assert "2 finished runs of base, trained with epochs=1" in repro("report", "idea.yaml").out


def test_a_new_revision_labels_every_figure_and_empties_nothing(project, repro, monkeypatch):
    before = report(repro, "idea.yaml")
    monkeypatch.setattr(run_spec, "REVISION", run_spec.REVISION + 1)
    after = report(repro, "idea.yaml")
    assert [(row["runs"], row["ap50"]) for row in after] == [
        (row["runs"], row["ap50"]) for row in before
    ]
    assert all("revision" in row["outdated"] for row in after)
    assert "base (outdated)" in repro("report", "idea.yaml").out
    assert "are outdated" in repro("report", "idea.yaml", "--check", status=1).err
    assert states(repro, *RUN) == ["pending"] * 4

    repro("run", "idea.yaml", "--rows", "base", "--seeds", 1)
    base, _ = report(repro, "idea.yaml")
    assert (base["seeds"], base["outdated"], base["earlier_runs"]) == (1, None, project["base"])


@pytest.mark.parametrize(
    "gone", [["mine.py"], ["idea.yaml"], ["idea.yaml", "mine.py", "helper.py"]]
)
def test_runs_are_reported_and_predict_without_their_files(gone, project, home, repro):
    for name in gone:
        (home / name).unlink()
    for arguments in ((), ("idea.yaml",)):
        rows = {row["row"]: row["runs"] for row in report(repro, *arguments) if row["runs"]}
        assert rows == project
    assert gone[0] in repro("report", "idea.yaml").out
    repro("score", project["mine"][0], "--split", "train")


def test_a_project_is_renamed_with_its_set_plug_in_weights_and_subset(home, repro, monkeypatch):
    for name, text in {"idea.yaml": RECIPE, "mine.py": PLUGIN, "helper.py": "K = 2"}.items():
        write(home / name, text)
    repro("data", "subset", "few", "--from", "smoke", "--train", 8, "--val", 4)
    base = ("run", "idea.yaml", "--rows", "base", "--seeds", 1)
    repro(*base)
    shutil.copy(next(iter(Store(home))).weights_file("last"), home / "start.safetensors")
    changed = (*base, "--set", "loss=mine.py:loss", "--set", "init=start.safetensors")
    repro(*changed)
    before = [row["runs"] for row in report(repro, "idea.yaml")]
    assert len({run for runs in before for run in runs}) == 2

    moved = move(home, monkeypatch)
    output = repro("report")
    assert not output.err
    assert "Not found" not in output.out
    assert [row["runs"] for row in report(repro, "idea.yaml")] == before
    assert states(repro, *changed) == ["done"]
    write(moved / "helper.py", "K = 3")  # it is the moved file that counts now
    assert "earlier source of mine.py:loss" in repro("report", "idea.yaml").out


def test_a_project_moves_away_from_a_workspace_that_stays(project, home, repro, tmp_path):
    def command(folder):
        return (
            "run",
            folder / "idea.yaml",
            "--rows",
            "base",
            "--set",
            f"loss={folder}/mine.py:loss",
        )

    before = tmp_path / "before"
    for name, text in {"idea.yaml": RECIPE, "mine.py": PLUGIN, "helper.py": "K = 2"}.items():
        write(before / name, text)
    repro(*command(before), "--seeds", 2)
    after = before.rename(tmp_path / "after")
    assert project["mine"] == report(repro, after / "idea.yaml")[2]["runs"]
    assert "Runs to train" not in repro(*command(after), "--seeds", 2).err
    shown = repro("report").out
    assert "Not found" not in shown
    assert "cannot be read" not in shown


@pytest.mark.parametrize("name", ["{} copy", "{}.bak", "000000000000", "ffffffffffff"])
def test_a_copied_folder_is_no_extra_seed(name, project, home, repro):
    original = Store(home)[project["base"][0]]
    copy = shutil.copytree(original.path, original.path.with_name(name.format(original.id)))
    assert report(repro, "idea.yaml")[0]["runs"] == project["base"]
    assert len(json.loads(repro("status", "--json").out)) == 4
    assert f"{copy.name} is the same run as {original.id}" in repro("status").out
    repro("score", original.id[:6])

    repro("remove", original.id)
    assert states(repro, *RUN) == ["done"] * 4
    assert report(repro, "idea.yaml")[0]["runs"] == [copy.name, project["base"][1]]


def add_keys_everywhere(fields):
    """To each record, but not to the mappings whose keys are names."""
    if isinstance(fields, dict):
        for value in list(fields.values()):
            add_keys_everywhere(value)
        if fields.keys() & {"format", "ap50", "row", "seed", "hardware", "epochs", "source"}:
            fields["from_the_future"] = {"on": False}
    for value in fields if isinstance(fields, list) else ():
        add_keys_everywhere(value)


def test_keys_from_a_later_release_break_no_command_and_are_kept(project, home, repro):
    before = report(repro, "idea.yaml")
    write_log(home / "log")
    repro("import", "log")
    for file in [*home.glob("results/**/*.json"), *home.glob("datasets/*/dataset.json")]:
        rewrite(file, add_keys_everywhere)
    folder = Store(home)[project["mine"][0]]
    rewrite(folder.result_file, lambda result: result["environments"][0].update(step="new"))
    header, *rows = folder.history_file.read_text().splitlines()
    write(folder.history_file, "\n".join([f"{header},ap75", *(f"{row},1" for row in rows)]))
    stored = json.loads(folder.run_file.read_text())

    assert report(repro, "idea.yaml") == before
    write(home / "copy.yaml", RECIPE)
    assert "Runs to train" not in repro("run", "copy.yaml", "--seeds", 2).err
    for command in (
        "status",
        "data list",
        "report --out plots",
        f"score {folder.id} --split train",
    ):
        repro(*command.split())
    repro("import", "log", "--row", "again")

    rewritten = json.loads(folder.run_file.read_text())
    assert rewritten["requests"].pop()["recipe"] == "copy.yaml"
    assert rewritten == stored
    assert (home / "results/imported/imported.json").read_text().count("from_the_future") == 3


@pytest.mark.parametrize(
    ("section", "key", "value"),
    [("settings", "cos_lr", True), ("model", "node", "c3k2"), ("loss", "box", {"use": "nwd"})],
)
def test_a_run_that_another_branch_trained_differently_is_in_no_table(
    section, key, value, project, home, repro
):
    original = Store(home)[project["base"][1]].path
    theirs = original.rename(original.with_name("0123456789ab"))

    def as_on_that_branch(run):
        run["spec"][section][key] = value
        run["requests"][0]["conditions"]["changes"] = {section: {key: value}}

    rewrite(theirs / "run.json", as_on_that_branch)
    assert "another version of repro" in "".join(repro("status"))
    assert report(repro, "idea.yaml")[0]["runs"] == project["base"][:1]
    assert states(repro, *RUN) == ["done", "done", "pending", "done"]
    repro("report")
    assert "version of repro" in repro("predict", theirs.name, "datasets/smoke", status=2).err
    repro("remove", theirs.name)
    assert not theirs.exists()


def test_an_unfinished_run_takes_a_mend_to_code_that_does_not_count(project, home, repro):
    write(home / "helper.py", "import not_installed\nK = 3")
    assert "helper.py, line 1: ModuleNotFoundError" in repro(*RUN, status=2).err
    planned = {folder.id for folder in Store(home)}
    write(home / "helper.py", "K = 3")
    repro(*RUN)
    assert {folder.id for folder in Store(home) if folder.done} == planned
