"""No command replaces a file that is not ours, and each can be repeated over its own."""

import io
import json
import re
import shutil

import pytest
from markdown_it import MarkdownIt
from PIL import Image

from repro.errors import InputError
from repro.outputs import write_output
from repro.report.publish import publish
from tests.report.tables import analyse
from tests.support import write, write_image, write_visdrone

PAGES = {"markdown": "index.md", "latex": "report.tex", "csv": "report.csv", "json": "report.json"}


def table(gain=2):
    return [analyse({"base": [30, 31], "mine": [30 + gain, 32 + gain]})]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def refused(folder, form, said):
    before = contents(folder)
    with pytest.raises(InputError, match=said):
        publish(table(gain=5), form, folder, None)
    return contents(folder) == before


@pytest.mark.parametrize("form", PAGES)
def test_a_report_replaces_its_own_files_and_no_other(form, tmp_path):
    publish(table(gain=5), form, tmp_path / "fresh", None)
    expected = contents(tmp_path / "fresh")
    publish(table(), form, tmp_path / "again", None)
    publish(table(gain=5), form, tmp_path / "again", None)
    assert contents(tmp_path / "again") == expected

    for name in expected:
        theirs = write(tmp_path / f"with {name}" / name, "my own figures\n")
        assert refused(theirs.parent, form, f"{name} exists")
        theirs.rename(theirs.with_name("moved away"))
        publish(table(), form, theirs.parent, None)


@pytest.mark.parametrize(
    ("form", "name", "pattern", "edit"),
    [
        ("markdown", "index.md", rb"mine", b"Ours"),
        ("markdown", "index.md", rb"(?s)!\[.*", b""),
        ("latex", "report.tex", rb"\Z", b"% a note\n"),
        ("latex", "made-up-gains.pdf", rb"\Z", b"1 0 obj << /Type /Annot >> endobj\n"),
        ("csv", "report.csv", rb"\Z", b"theirs,detr,1,44.0\n"),
        ("csv", "report.csv", rb"\n", b",my note\n"),
        ("json", "report.json", rb'"baseline"', b'"my note": 1, "baseline"'),
    ],
)
def test_a_report_that_was_edited_is_kept(form, name, pattern, edit, tmp_path):
    publish(table(), form, tmp_path, None)
    (tmp_path / name).write_bytes(re.sub(pattern, edit, (tmp_path / name).read_bytes()))
    assert refused(tmp_path, form, name)


@pytest.mark.parametrize("form", PAGES)
def test_a_bom_and_crlf_are_no_edit(form, tmp_path):
    page = publish(table(), form, tmp_path, None)
    original = page.read_bytes()
    page.write_bytes(b"\xef\xbb\xbf" + original.replace(b"\n", b"\r\n"))
    assert publish(table(), form, tmp_path, None).read_bytes() == original


@pytest.mark.parametrize(
    ("form", "picture", "page"),
    [
        ("markdown", "made-up-gains.png", "# Measured beside claimed\n\n![AP50 (a\\])](%s)\n"),
        ("latex", "made-up-gains.pdf", "%% Written by `repro report`.\n\\includegraphics[a]{%s}\n"),
    ],
)
def test_a_page_of_the_first_release_vouches_for_the_pictures_it_names(
    form, picture, page, tmp_path
):
    write(tmp_path / picture, "an earlier plot")
    write(tmp_path / PAGES[form], page % "another.png")
    assert refused(tmp_path, form, picture)
    write(tmp_path / PAGES[form], page % picture)
    publish(table(), form, tmp_path, None)

    write(tmp_path / picture, "the user's own, in place of ours")
    assert refused(tmp_path, form, picture)


def test_a_seal_does_not_show(tmp_path):
    page = publish(table(), "markdown", tmp_path, None)
    assert re.search(r"</h1>\n<!-- repro checksum \w+ -->\n", MarkdownIt().render(page.read_text()))
    for name in ("a.png", "a.jpg"):
        write_image(plain := tmp_path / "plain" / name)
        write_output(tmp_path / name, plain.read_bytes())
        Image.open(io.BytesIO((tmp_path / name).read_bytes())).verify()
        with Image.open(plain) as before, Image.open(tmp_path / name) as after:
            assert after.tobytes() == before.tobytes()


def test_a_file_is_replaced_if_nothing_is_lost(tmp_path):
    write_image(picture := tmp_path / "a.png")
    content = picture.read_bytes()
    for path in (picture, write(tmp_path / "empty.png", "")):
        write_output(path, content)
        assert b"repro checksum" in path.read_bytes()


@pytest.fixture
def tiny(repro, home):
    repro("data", "add", "tiny", "--from", write_visdrone(home / "source"))
    return home / "source/VisDrone2019-DET-val/annotations"


@pytest.mark.parametrize("name", ["figure.png", "figure.PDF"])
def test_a_plot_of_scores_replaces_only_itself(name, tiny, repro, home):
    command = ("score", shutil.copytree(tiny, home / "p"), "--dataset", "tiny", "--plot", name)
    write_image(home / name)
    mine = (home / name).read_bytes()
    assert f"{name} exists" in repro(*command, status=2).err
    assert (home / name).read_bytes() == mine
    (home / name).unlink()
    repro(*command)
    repro(*command, "--protocol", "coco")


def test_a_datasets_pictures_are_written_all_or_none(tiny, repro, home):
    command = ("data", "stats", "tiny", "--out", "stats")
    write_image(mine := home / "stats/scenes-tiny.jpg")
    assert mine.name in repro(*command, status=2).err
    assert list(mine.parent.iterdir()) == [mine]
    mine.unlink()
    repro(*command)
    repro(*command, "--imgsz", 320)
    assert len(list(mine.parent.iterdir())) == 3


def test_a_starter_replaces_only_our_schema(repro, home):
    schema = write(home / "recipe.schema.json", json.dumps({"title": "Recipe", "$defs": {}}))
    assert "not a schema of ours" in repro("new", status=2).err
    assert list(home.iterdir()) == [schema]
    schema.unlink()
    repro("new", "first")
    repro("new", "second")


def test_a_link_that_leads_nowhere_is_the_users_too(tmp_path):
    (link := tmp_path / "report.csv").symlink_to("on another disk")
    with pytest.raises(InputError, match="exists"):
        publish(table(), "csv", tmp_path, None)
    assert link.is_symlink()
