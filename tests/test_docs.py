import re
import runpy

import pytest

from support.example import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("examples/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


@each_page
def test_generated_tables_are_current(page):
    text = page.read_text(encoding="utf-8")
    assert runpy.run_path(str(ROOT / "docs/generate.py"))["refreshed"](text) == text, "make docs"


@each_page
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_manual_s_program_multiplies(capsys):
    text = (ROOT / "docs/instruction-set.md").read_text(encoding="utf-8")
    [code] = re.findall(r"```python\n(.*?)```", text, re.S)
    exec(code, {})
    assert capsys.readouterr().out == "[[19 22]\n [43 50]]\n"
