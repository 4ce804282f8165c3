"""Every page, as Chromium draws it, on a phone and on a desktop."""

import re

import jax.numpy as jnp
import numpy as np
import pytest

import systolite
from support.example import MODEL, ROOT
from systolite.reports import pages
from systolite.reports.pages.plot import Plot, Point

LEGIBILITY = (ROOT / "tests/support/reports/legibility.js").read_text(encoding="utf-8")


def report(folder):
    systolite.write_report(systolite.run(MODEL), folder / "page.html")


def estimated_report(folder):
    result = systolite.run(MODEL, config="4x4", backend="model", batch=8)
    systolite.write_report(result, folder / "page.html")


def kernels(folder):
    function = systolite.jit(lambda x: jnp.tanh(x @ x).sum(0), backend="model")
    function(np.ones((40, 40), np.float32))
    systolite.write_report(function.last_run, folder / "page.html")


def sweep(folder):
    cores = systolite.Sweep(rows=[8, 16], cols=[8, 32], buffer_kib=[16])
    systolite.explore(MODEL, folder, sweep=cores)
    (folder / "pareto.html").rename(folder / "page.html")


def animation(folder):
    systolite.animate([[1, 2, 3], [5, 6, 7]], [[11, 12], [13, 14], [15, 16]]).save(
        folder / "page.html"
    )


def wide_animation(folder):
    systolite.animate(np.full((2, 2), -128), np.full((2, 8), 127)).save(folder / "page.html")


@pytest.mark.parametrize(
    "write", [report, estimated_report, kernels, sweep, animation, wide_animation]
)
def test_all_text_is_large_enough_whole_and_clear_of_other_text(tmp_path, visit, write):
    write(tmp_path)
    page = visit(tmp_path / "page.html")
    for _ in range(7 * ("animation" in write.__name__)):
        page.keyboard.press("ArrowRight")
    for width in (390, 780, 1160):
        page.set_viewport_size({"width": width, "height": 800})
        page.evaluate("new Promise(requestAnimationFrame)")
        assert page.evaluate(LEGIBILITY) == [], width


def test_a_crowded_plot_labels_every_point(tmp_path, visit):
    places = np.random.default_rng(0).lognormal((0, 16), (1, 3), (60, 2))
    places[30:] = places[30] * np.linspace(1, 3, 30)[:, None] ** (1, 2)
    points = [Point(x, y, "", str(n) * (n % 2)) for n, (x, y) in enumerate(places)]
    plot = Plot("Across", "Up", points, [(0.01, 1e3), (100, 1e12)])
    data = {"designs": [], "front": {}, "models": [], "headings": [], "caveats": []}
    (path := tmp_path / "p.html").write_bytes(pages.render("pareto", title="", plot=plot, **data))
    for width in (390, 1280):
        page = visit(path, width=width)
        assert page.evaluate(LEGIBILITY) == []
        labels = " ".join(page.locator(".label:visible").all_text_contents())
        assert sorted(map(int, re.findall(r"\d+", labels))) == list(range(1, 60, 2))


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_the_timeline_has_none_of_the_legend_s_colours(tmp_path, visit, scheme):
    report(tmp_path)
    page = visit(tmp_path / "page.html", scheme)
    legend = page.locator(".key").evaluate_all(
        "keys => keys.map((key) => getComputedStyle(key).backgroundColor)"
    )
    width = page.evaluate("canvas.width - LEFT")
    row = np.reshape(
        page.evaluate(f"[...pen.getImageData(LEFT, TOP + 1, {width}, 1).data]"), (-1, 4)
    )
    bars = {f"rgb({r}, {g}, {b})" for r, g, b, alpha in row if alpha == 255}
    assert len(bars) >= 2 and len(legend) == 4
    assert not bars & set(legend)
