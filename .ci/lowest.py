"""Prints, as pip constraints, the oldest version of each dependency that pyproject.toml allows."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
extras = [it for name, extra in project["optional-dependencies"].items() if name != "dev" for it in extra]
for requirement in project["dependencies"] + extras:
    if found := re.match(r"([\w.-]+)[>=]=([\w.]+)", requirement):
        print(f"{found[1]}=={found[2]}")
