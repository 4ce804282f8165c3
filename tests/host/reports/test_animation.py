"""The array in motion: its sampled values, its three forms, and the page in a browser."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import systolite
from systolite.reports.animation import read_matrix
from systolite_hdl.matrix.multiplier import Multiplier

A, B = "1,2,3;5,6,7", "11,12;13,14;15,16"
each_dataflow = pytest.mark.parametrize("dataflow", ["weight", "output", "tree"])


@each_dataflow
@pytest.mark.parametrize("shape", [(1, 1, 1), (2, 5, 3), (6, 1, 2), (1, 16, 1), (3, 2, 16)])
def test_each_register_holds_what_the_scene_says(dataflow, shape):
    rows, depth, cols = shape
    random = np.random.default_rng(0)
    a, b = random.integers(-128, 128, (rows, depth)), random.integers(-128, 128, (depth, cols))
    animation = systolite.animate(a, b, dataflow=dataflow)
    np.testing.assert_array_equal(animation.value, a @ b)
    scene = animation.scene
    for (i, j), outcome in scene.results.items():
        assert [(term.a, term.b) for term in outcome.terms] == list(zip(a[i], b[:, j], strict=True))
    for register in scene.registers:
        for value, (i, j) in register.held.values():
            if register.role == "sum":
                sums = np.cumsum([0, *(a[i] * b[:, j])])
                assert value in sums - sums[:, None], register.signal
            else:
                assert value in (a[i] if register.role == "a" else b[:, j]), register.signal
    assert len({(each.x, each.y) for each in scene.registers}) == len(scene.registers)
    assert max(outcome.cycle for outcome in scene.results.values()) == scene.cycles - 1


@each_dataflow
def test_a_fault_in_the_gateware_shows(dataflow, monkeypatch):
    monkeypatch.setattr(Multiplier, "terms", lambda m, a, stored: [a * stored + 1])
    assert systolite.animate([1, 2], [3, 4], dataflow=dataflow).value == [[13]]


@pytest.mark.parametrize(
    "text", ["1,-2;3,4", " 1 -2 ; 3 4 ;", "[[1, -2], [3, 4]]", "[1 −2; 3 +4]", "1,-2\r\n3,4\r\n"]
)
def test_typed_matrices(text):
    assert read_matrix(text).tolist() == [[1, -2], [3, 4]]


def test_text_and_picture(command):
    np.save("b.npy", read_matrix(B))
    assert "Cycle 9: D[0,0] = 60, D[0,1] = 64" in command("animate", "-1,2,3", "b.npy").out
    command("animate", A, B, "-o", "array.gif")
    with Image.open("array.gif") as picture:
        assert picture.n_frames == 11


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ((A, A), "A has 3 columns, but B has 2 rows"),
        (("1," * 17, "1"), "1 to 16 rows and columns can be drawn"),
        (("", B), "1 to 16 rows"),
        (("1,2;3", B), "rows of one length"),
        (("1.5", "1"), "no matrix of integers"),
        (("300", "1"), "holds -128 to 127"),
        (("none.npy", B), "cannot read none.npy"),
        ((A, B, "--dataflow", "row"), "weight, output, tree"),
        ((A, B, "-o", "array.mp4"), "must end in .html, .gif or .txt"),
    ],
)
def test_refusals(command, words, message):
    assert message in command("animate", *words, status=2).err
    assert not list(Path().iterdir())


@each_dataflow
def test_the_page_by_keyboard(command, visit, dataflow):
    command("animate", A, B, "--dataflow", dataflow, "-o", "array.html")
    page = visit(Path("array.html"))
    results = page.locator("#matrices button")
    assert results.all_inner_texts() == ["?"] * 4
    page.keyboard.press("End")
    assert results.all_inner_texts() == ["82", "88", "238", "256"]

    for key in ("Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    assert page.locator("#terms button").all_inner_texts() == ["1 × 12", "2 × 14", "3 × 16"]
    assert page.locator(".cell.part").count() == (1 if dataflow == "output" else 3)
    page.locator("#terms button").last.press("Enter")
    assert page.locator(".cell.now").count() == (3 if dataflow == "tree" else 1)
    lit = page.locator("#array .chosen text").all_text_contents()
    assert {"×16", "=48" if dataflow == "tree" else "=88"} <= set(lit)

    for key in ("Home", "ArrowRight", "ArrowRight", "ArrowLeft"):
        page.keyboard.press(key)
    assert page.inner_text("#cycle").startswith("Cycle 1 of")


def test_the_page_plays_and_pauses_in_light_and_dark(command, visit):
    command("animate", A, B, "-o", "array.html")
    papers = set()
    for scheme in ("light", "dark"):
        page = visit(Path("array.html"), scheme)
        papers.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(papers) == 2
    page.clock.install(time=0)
    page.clock.pause_at(10_000)
    for milliseconds, cycle in ((2200, 3), (5000, 3), (60_000, 10)):
        page.keyboard.press(" ")
        page.clock.run_for(milliseconds)
        assert page.inner_text("#cycle") == f"Cycle {cycle} of 10"
    assert page.inner_text("#play") == "Play"
