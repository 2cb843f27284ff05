"""Print the lowest version that pyproject.toml allows of each dependency, for pip."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text("utf-8"))["project"]
extras = [line for lines in project["optional-dependencies"].values() for line in lines]
for requirement in project["dependencies"] + extras:
    if floor := re.match(r"([\w-]+)>=([\d.]+)", requirement):
        print(f"{floor[1]}=={floor[2]}")
