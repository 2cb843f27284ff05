import re
import shlex
import shutil

import pytest

from repro.recipes.design import SECTIONS
from repro.workspace import BUNDLED
from tests.support import write

DOCS = BUNDLED / "docs"


def test_the_tutorial_works_as_written(smoke, home, repro):
    shutil.copytree(smoke.folder / "scenes", home / "my-scenes")
    lines_of_python = 0
    for kind, text in re.findall(r"```(\w+)\n(.*?)```", (DOCS / "tutorial.md").read_text(), re.S):
        if kind == "sh":
            for command in text.splitlines():
                repro(*shlex.split(command)[1:])
        else:
            write(home / text.splitlines()[0].removeprefix("# "), text)
            lines_of_python += text.count("\n") * (kind == "python")
    assert 0 < lines_of_python < 30
    table = (home / "paper" / "report.tex").read_text()
    assert re.search(r"^both & [\d.]+ \\ensuremath\{\\pm\}", table, re.M)


@pytest.mark.parametrize("key", [key for kind in SECTIONS.values() for key in kind.model_fields])
def test_every_key_is_documented(key):
    assert f"`{key}`" in (DOCS / "recipes.md").read_text()


def test_every_link_leads_somewhere():
    for page in [BUNDLED / "README.md", *DOCS.glob("*.md")]:
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), (page.name, target)
