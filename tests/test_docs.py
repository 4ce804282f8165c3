import re
import runpy
import shlex
import subprocess
import sys
import textwrap

import pytest

import systolite
from support.example import MODEL, ROOT

SOURCES = ("host", "sim", "synth", "hdl", "tests", "examples", "bench", "docs", "formal", "tools")
PAGES = [
    *sorted(ROOT.glob("*.md")),
    *sorted(ROOT.glob("docs/*.md")),
    *sorted(ROOT.glob("examples/*.md")),
]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


@each_page
def test_generated_tables_are_current(page):
    text = page.read_text(encoding="utf-8")
    assert runpy.run_path(str(ROOT / "docs/generate.py"))["refreshed"](text) == text, "make docs"


@each_page
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}


@each_page
def test_links_name_headings_that_exist(page):
    links = re.findall(r"\]\(([\w./-]*)#([^)]+)\)", page.read_text(encoding="utf-8"))
    assert [
        (to, at) for to, at in links if at not in anchors(page.parent / (to or page.name))
    ] == []


def test_the_manual_s_program_multiplies(capsys):
    text = (ROOT / "docs/instruction-set.md").read_text(encoding="utf-8")
    [code] = re.findall(r"```python\n(.*?)```", text, re.S)
    exec(code, {})
    assert capsys.readouterr().out == "[[19 22]\n [43 50]]\n"


def test_the_manual_s_bundles_double_three_times(capsys):
    text = (ROOT / "docs/bundles.md").read_text(encoding="utf-8")
    exec(re.findall(r"```python\n(.*?)```", text, re.S)[0], {})
    assert capsys.readouterr().out == "[ 0.  8. 16. 24.]\n"


def test_the_traced_layer_is_what_the_compiler_makes():
    text = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    [listing] = re.findall(r"```text\n( +read_weights.*?) +```", text, re.S)
    assert f"tag value=8\n{textwrap.dedent(listing)}\n" in systolite.compile(MODEL).disassemble()


@pytest.mark.parametrize(
    "page", [p for p in PAGES if p.stem != "contributing"], ids=lambda p: p.name
)
def test_files_that_are_named_exist(page):
    """The recipes for contributors also name files that are yet to be written."""
    sources = [path.as_posix() for top in SOURCES for path in (ROOT / top).rglob("*.py")]
    named = re.findall(r"`([\w/]+/\w+\.py)`", page.read_text(encoding="utf-8"))
    assert [name for name in named if not any(s.endswith(f"/{name}") for s in sources)] == []


TUTORIAL = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("line", "shown"),
    [
        pytest.param(line, shown, marks=[pytest.mark.slow] * ("own_pe" in line))
        for line, shown in re.findall(r"```sh\n(.*)\n```\n\n```text\n([^`]*)```", TUTORIAL)
    ],
    ids=lambda text: text.split()[1] if "\n" not in text else "",
)
def test_the_tutorial_shows_what_its_commands_print(line, shown):
    """``own_pe.py`` builds a simulator of its own."""
    program, *words = shlex.split(line)
    command = [sys.executable, *["-m", program] * (program != "python"), *words]
    printed = subprocess.run(command, cwd=ROOT, capture_output=True, encoding="utf-8", check=True)
    for part in shown.split("...\n"):
        assert part in printed.stdout
