"""The parts that both formats share: the judge, the search, and the choice of ranges."""

import math

import numpy as np
import pytest

from systolite.quantiser.noise import best_range
from systolite.quantiser.quality import Judge
from systolite.quantiser.search import AIM, Choice, fewest_wide


def test_collapsed_scores_show_beside_sound_boxes():
    rng = np.random.default_rng(0)
    exact = np.concatenate([rng.uniform(0, 640, (9, 4, 20)), rng.random((9, 3, 20))], axis=1)
    [drift] = Judge([exact]).drifts([np.rint(exact / 2.5) * 2.5])
    assert drift.rms < drift.float_rms / 100 and drift.cosine > 0.9999
    assert drift.error > 1 and drift.part == "[4:7]"


def test_an_offset_does_not_hide_an_error():
    exact = np.random.default_rng(0).normal(1000, 1, (50, 10))
    assert Judge([exact]).error([np.full_like(exact, 1000)]) == pytest.approx(1, abs=0.05)


def test_integers_are_right_or_wrong_and_nan_is_the_worst():
    classes = np.arange(10).reshape(10, 1)
    assert Judge([classes]).error([np.where(classes < 3, 900, classes)]) == pytest.approx(0.3)
    assert Judge([classes * 1.0]).error([np.full((10, 1), np.nan)]) > 1e9


@pytest.mark.parametrize(("cycles", "beyond_the_aim"), [(9e5, set()), (3e4, {"dear"})])
def test_the_search_widens_what_gains_most_for_its_cycles(cycles, beyond_the_aim):
    cases = {"grave": (0.5, 9e5), "cheap": (0.08, 1), "dear": (0.08, cycles), "slight": (0, 1e4)}
    losses = {
        Choice(layer=name, op="", tensor="output", cycles=cycles): loss
        for name, (loss, cycles) in cases.items()
    }

    def error_with(wide):
        return math.hypot(*(loss for choice, loss in losses.items() if choice not in wide))

    wide = fewest_wide(losses, error_with)
    assert {choice.layer for choice in wide} == {"grave", "cheap", *beyond_the_aim}
    assert error_with(wide) <= AIM


def test_a_range_leaves_out_a_lone_outlier_but_not_a_common_one():
    values = np.random.default_rng(0).normal(size=2_000_000)
    highs = []
    for count in (1, 20_000):
        values[:count] = 40
        highs.append(best_range(*np.histogram(values, 2048), values.min(), 40)[1])
    assert highs[0] < 20 and highs[1] == 40
