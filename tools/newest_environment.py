"""Makes FOLDER/venv, with the newest Python for which some requirements resolve.

    python tools/newest_environment.py FOLDER ".[jax]" pytest

Each library is the newest that `pyproject.toml` allows. uv installs them, as pip takes minutes.
"""

import os
import subprocess
import sys
from pathlib import Path

import conda_forge

OLDEST_MINOR = 11


def newest_minor(uv: Path, requirements: list[str]) -> int:
    (python,) = (each for each in conda_forge.solve("python") if each.name == "python")
    for minor in range(int(str(python.version).split(".")[1]), OLDEST_MINOR - 1, -1):
        tried = subprocess.run(
            [uv, "pip", "compile", "--python", sys.executable, f"--python-version=3.{minor}", "-"],
            input="\n".join(requirements),
            capture_output=True,
            text=True,
        )
        if tried.returncode == 0:
            return minor
        print(f"Not Python 3.{minor}: {tried.stderr}", file=sys.stderr)
        if tried.returncode != 1:  # Such as a failed download, which says nothing of this Python.
            break
    sys.exit("error: the requirements do not resolve.")


def main() -> None:
    folder, project, *others = sys.argv[1:]
    home = Path(folder).absolute()
    conda_forge.install("uv", home / "uv")
    uv = home / "uv/bin/uv"
    minor = newest_minor(uv, [project, *others])
    # The build's name rules out the free-threaded Python.
    conda_forge.install(f"python 3.{minor}.* *_cp3{minor}", home / "python")
    os.environ["VIRTUAL_ENV"] = str(home / "venv")
    for words in (
        ["venv", "--clear", "--seed", "--python", home / "python/bin/python", home / "venv"],
        ["pip", "install", "--upgrade", "--editable", project, *others],
    ):
        if status := subprocess.run([uv, *words]).returncode:
            conda_forge.leave(status)


if __name__ == "__main__":
    main()
    conda_forge.leave()
