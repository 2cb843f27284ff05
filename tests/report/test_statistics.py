import re

import numpy as np
import pytest
from scipy import stats

from repro.report.statistics import Fit
from repro.report.verdicts import unsupported
from tests.report.tables import analyse

NOISE = np.array([[0.1, -0.1, 0], [-0.1, 0.1, 0]])  # gives an interval of ± 0.50


def simulated(effects, seeds, tables, noisy_row=None):
    """For each of many tables, every row's gain over the first. Seeds shift all rows alike."""
    random = np.random.default_rng(0)
    noise = np.where(np.arange(len(effects)) == noisy_row, 3.5 * 0.3, 0.3)[:, None]
    for _ in range(tables):
        figures = (
            effects[:, None]
            + random.normal(33, 1, seeds)
            + random.normal(0, noise, (len(effects), seeds))
        )
        fit = Fit(
            {row: dict(enumerate(by_seed)) for row, by_seed in enumerate(figures)}, len(effects) - 1
        )
        yield [fit.difference([row], [0]) for row in range(1, len(effects))]


@pytest.mark.parametrize(("rows", "seeds"), [(8, 3), (5, 2)])
def test_with_no_true_effect_at_most_5_percent_of_tables_find_any_difference(rows, seeds):
    tables = simulated(np.zeros(rows), seeds, 3000)
    assert 0.025 < np.mean([any(gain.sign for gain in gains) for gains in tables]) <= 0.05


@pytest.mark.parametrize(("rows", "seeds"), [(8, 3), (5, 3), (5, 2), (4, 5)])
@pytest.mark.parametrize(("noisy_row", "limit"), [(1, 0.055), (0, 0.08)])
def test_one_noisy_row_or_baseline_leaves_that_rate_near_5_percent(rows, seeds, noisy_row, limit):
    tables = simulated(np.zeros(rows), seeds, 2000, noisy_row)
    assert np.mean([any(gain.sign for gain in gains) for gains in tables]) < limit


@pytest.mark.parametrize(("lead", "rivals"), [(0.4, 1), (0.3, 3)])
def test_the_seeds_that_an_ordering_needs_decide_it_four_times_in_five(lead, rivals):
    names = ["ours", *(f"rival{number}" for number in range(rivals))]
    recipe = {"orderings": [{"says": "It wins.", "better": names[:1], "worse": names[1:]}]}
    levels = np.array([30 + lead] + [30] * rivals)[:, None]

    def judged(noise):
        figures = dict(zip(names, levels + noise, strict=True))
        return analyse(figures, recipe=recipe).findings[0]

    # Three seeds whose means are the true ones, and whose residuals give a noise of 0.3.
    angles = 2 * np.pi * (np.arange(len(names))[:, None] / len(names) + np.arange(3) / 3)
    pilot = judged(0.3 * np.sqrt(4 / 3 * rivals / len(names)) * np.cos(angles))
    seeds = int(re.search(r"needs about (\d+) seeds", pilot.reason)[1])
    random = np.random.default_rng(0)
    verdicts = [judged(random.normal(0, 0.3, (len(names), seeds))).verdict for _ in range(400)]
    assert 0.74 < verdicts.count("supported") / len(verdicts) < 0.92


@pytest.mark.parametrize("effects", [[0, 0.6], [0, 0.6, -1, 0.2, 3, 0]])
def test_intervals_cover_the_true_effects_about_95_percent_of_the_time(effects):
    covered = [
        all(
            abs(gain.estimate - effect) <= gain.margin
            for gain, effect in zip(gains, effects[1:], strict=True)
        )
        for gains in simulated(np.array(effects), 3, 3000)
    ]
    assert 0.94 < np.mean(covered) < 0.97


def test_two_rows_give_the_paired_t_interval():
    base, new = [33.1, 34.0, 32.5, 33.3], [33.9, 34.2, 33.6, 33.8]
    analysis = analyse({"base": base, "new": new})
    expected = stats.ttest_rel(new, base).confidence_interval()
    assert analysis.gain(analysis.table["new"]).interval == pytest.approx(tuple(expected))


def test_a_seed_that_one_row_lacks_does_not_bias_the_gain():
    analysis = analyse({"base": [30, 30.2, 90], "new": [31, 31.2]})
    assert analysis.gain(analysis.table["new"]).estimate == pytest.approx(1)


def finding(gain, claimed, seeds=3, **more):
    figures = dict(
        zip(("base", "new"), (np.add(NOISE, [[30], [30 + gain]]))[:, :seeds], strict=True)
    )
    claims = {"base": {"ap50": 40}, "new": {"ap50": 40 + claimed}}
    return analyse(figures, claims, **more).findings[0]


@pytest.mark.parametrize(
    ("gain", "claimed", "verdict"),
    [
        (1.0, 1.2, "supported"),
        (3.0, 0.6, "supported"),
        (-1.0, -1.2, "supported"),
        (0.3, 0.6, "inconclusive"),
        (0.0, 0.6, "not reproduced"),
        (1.0, 5.0, "not reproduced"),
        (-1.0, 0.6, "not reproduced"),
        (0.0, 0.0, "supported"),
        (0.3, 0.0, "inconclusive"),
        (2.0, 0.0, "not reproduced"),
    ],
)
def test_verdicts(gain, claimed, verdict):
    assert finding(gain, claimed).verdict == verdict


@pytest.mark.parametrize(
    ("best", "last", "result", "verdict"),
    [
        (1, 1, "better", "supported"),
        (1, 0.3, "unclear", "inconclusive"),
        (1, -1, "unclear", "inconclusive"),
        (0.3, 1, "unclear", "inconclusive"),
        (-1, -1, "worse", "not reproduced"),
        (-1, 0.3, "unclear", "inconclusive"),
    ],
)
def test_the_last_epoch_has_to_agree_with_the_best(best, last, result, verdict):
    figures, last = ({"base": 30 + NOISE[0], "new": 30 + gain + NOISE[1]} for gain in (best, last))
    claims = {"base": {"ap50": 40}, "new": {"ap50": 40.6}}
    recipe = {"orderings": [{"says": "It wins.", "better": ["new"], "worse": ["base"]}]}
    analysis = analyse(figures, claims, recipe=recipe, last=last)
    assert analysis.result(analysis.table["new"]) == result
    assert [finding.verdict for finding in analysis.findings] == [verdict, verdict]


def test_an_inconclusive_claim_gets_the_seeds_that_would_decide_it():
    # The pairs differ by 0.2 in standard deviation, and t(n − 1) · 0.2 / √n ≤ 0.3 from n = 5.
    assert finding(0.3, 0.6).reason == "needs about 5 seeds"


def test_on_unknown_data_only_the_direction_is_judged():
    judged = finding(1.0, 5.0, recipe={"not_comparable": "Other data."})
    assert (judged.verdict, judged.reason) == ("supported", "in direction")


def test_no_verdict_without_runs_a_second_seed_or_the_papers_setting():
    assert finding(1, 1, seeds=0).verdict == "not run"
    assert finding(1, 1, seeds=1).verdict is None
    assert finding(1, 1, departures=["smoke run"]).verdict == "not comparable"


def test_a_row_that_also_differs_in_batch_is_not_comparable_unless_that_is_all():
    base = {"loss.box": "ciou", "batch": 18}
    judged = finding(1, 1, designs={"base": base, "new": {"loss.box": "eiou", "batch": 9}})
    assert (judged.verdict, judged.reason) == ("not comparable", "batch 9 against 18")
    assert finding(1, 1, designs={"base": base, "new": base | {"batch": 9}}).verdict == "supported"


@pytest.mark.parametrize(
    ("rival", "on_average", "verdict"),
    [
        (25, False, "supported"),
        (30, False, "inconclusive"),
        (33, False, "not reproduced"),
        (33, True, "supported"),
    ],
)
def test_an_order_holds_no_better_than_its_weakest_link(rival, on_average, verdict):
    claim = {
        "says": "It wins.",
        "better": ["ours"],
        "worse": ["weak", "rival"],
        "on_average": on_average,
    }
    figures = {"ours": 30 + NOISE[0], "weak": 20 + NOISE[1], "rival": [rival] * 3}
    assert analyse(figures, recipe={"orderings": [claim]}).findings[0].verdict == verdict


def test_a_headline_gain_is_shown_as_points_and_as_relative():
    (judged,) = analyse(
        {"base": 30 + NOISE[0], "new": 36 + NOISE[1]}, {"new": {"gain": {"ap50": 17.2}}}
    ).findings
    assert judged.verdict == "supported"
    assert judged.reason == "as a relative gain, and not as points; measured +6.0 points, or +20.0%"


def test_check_passes_only_on_claims_that_are_supported():
    figures = {"base": 30 + NOISE[0], "new": 32 + NOISE[1]}
    held, failed = (
        analyse(figures, {"base": {"ap50": 40}, "new": {"ap50": new}}) for new in (41, 39)
    )
    assert (unsupported([held]), len(unsupported([held, failed]))) == ([], 1)
    assert unsupported([analyse(figures)]) == ["there are no claims to check"]
