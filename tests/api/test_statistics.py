"""Metrics on made-up scores: against scikit-learn, and intervals and tests against their known coverage."""

import json

import numpy as np
import pytest
import torch
from scipy.stats import norm
from sklearn import metrics

from flashcaps import _native


def outcomes(scores, truth, predicted=None, groups=()):
    predicted = scores.argmax(1) if predicted is None else predicted
    return _native.Outcomes(*map(torch.tensor, (scores, truth, predicted)), list(groups))


def measure(*arguments, **keywords):
    return json.loads(outcomes(*arguments, **keywords).measure())


@pytest.mark.filterwarnings("ignore:No positive class")
@pytest.mark.parametrize("seed", range(10))
def test_several_labels_with_ties_empty_labels_and_empty_rows(seed):
    random = np.random.default_rng(seed)
    truth = random.random((80, 6)) < [0.5, 0.3, 0.1, 0.03, 0, 0.2]
    scores = (0.3 * truth + random.random(truth.shape)).round(1)
    decided = scores > [0.6, 0.8, 0.9, 2, 2, 0.5]
    ours = measure(scores, truth, decided)
    assert not truth.any(1).all()
    assert ours["mean_average_precision"] == pytest.approx(metrics.average_precision_score(truth, scores))
    assert ours["exact_match"] == pytest.approx(metrics.accuracy_score(truth, decided))
    ranked = [min(row[own], default=9) > max(row[~own]) for row, own in zip(scores, truth, strict=True)]
    assert ours["ranked_accuracy"] == pytest.approx(np.mean(ranked))
    for average in ("micro", "macro"):
        assert ours[f"{average}_f1"] == pytest.approx(
            metrics.f1_score(truth, decided, average=average, zero_division=0)
        )
    for label in np.flatnonzero(truth.any(0)):
        assert ours["per_class"][label]["roc_auc"] == pytest.approx(
            metrics.roc_auc_score(truth[:, label], scores[:, label])
        )


def test_two_classes_have_one_auc():
    random = np.random.default_rng(0)
    truth = random.integers(2, size=100)
    ours = measure(0.3 * np.eye(2)[truth] + random.random((100, 2)), truth)
    assert [of["roc_auc"] for of in ours["per_class"]] == pytest.approx([ours["roc_auc"]] * 2)


def noisy(random, truth, classes, lead, groups):
    """Scores whose noise is half the group's own."""
    noise = random.normal(size=(len(truth), classes))
    if len(groups):
        noise = (noise + random.normal(size=(groups.max() + 1, classes))[groups]) / 2**0.5
    return lead * np.eye(classes)[truth] + noise


@pytest.mark.parametrize(("classes", "group_size"), [(2, 1), (4, 1), (2, 4)])
def test_the_aucs_interval_covers_the_truth(classes, group_size):
    random = np.random.default_rng(0)
    true_auc = norm.cdf(1 if classes == 2 else 1 / 2**0.5)
    groups = np.arange(200) // group_size if group_size > 1 else np.array([], int)
    covered = []
    for _ in range(1000):
        truth = random.integers(classes, size=200 // group_size).repeat(group_size)
        low, high = measure(noisy(random, truth, classes, 1, groups), truth, groups=groups)["roc_auc_interval"]
        covered.append(low <= true_auc <= high)
    assert np.mean(covered) == pytest.approx(0.95, abs=0.02)


@pytest.mark.parametrize(("metric", "group_size"), [("accuracy", 1), ("roc_auc", 1), ("macro_f1", 4)])
def test_the_paired_test_errs_one_time_in_twenty(metric, group_size):
    random = np.random.default_rng(0)
    groups = np.arange(200) // group_size
    found = []
    for _ in range(1000):
        truth = random.integers(3, size=200)
        shared = noisy(random, truth, 3, 2, groups)
        first, second = (outcomes(shared + 0.7 * noisy(random, truth, 3, 0, groups), truth) for _ in range(2))
        _, (low, high), p_value = _native.paired_test([first], [second], groups.tolist(), metric)
        assert (p_value < 0.05) == (low > 0 or high < 0)
        found.append(p_value < 0.05)
    assert np.mean(found) == pytest.approx(0.05, abs=0.02)


@pytest.mark.parametrize("positives", [1, 2, 5, 20])
@pytest.mark.parametrize(("classes", "lead"), [(2, 0), (2, 1.5), (4, 1.5)])
def test_the_aucs_interval_covers_the_truth_with_few_positives(positives, classes, lead):
    random = np.random.default_rng(0)
    truth = np.concatenate([np.zeros(positives, int), 1 + np.arange(99) % (classes - 1)])
    true_auc = norm.cdf(lead if classes == 2 else lead / 2**0.5)
    scores = [measure(noisy(random, truth, classes, lead, ()), truth) for _ in range(1000)]
    for intervals in ([x["roc_auc_interval"] for x in scores], [x["per_class"][0]["roc_auc_interval"] for x in scores]):
        assert np.mean([low <= true_auc <= high for low, high in intervals]) >= 0.93
        assert positives < 20 or np.ptp(intervals, axis=1).mean() < 0.3


@pytest.mark.parametrize("groups", [2, 5, 20])
def test_the_accuracys_interval_covers_the_truth_with_few_groups(groups):
    random = np.random.default_rng(0)
    of_image, covered = np.arange(groups).repeat(20), []
    for _ in range(1000):
        is_right = random.random(len(of_image)) < random.beta(4, 1, groups)[of_image]
        low, high = measure(np.eye(2)[1 * is_right], np.ones_like(of_image), groups=of_image)["accuracy_interval"]
        covered.append(low <= 0.8 <= high)
    assert np.mean(covered) >= 0.93


def false_alarms(truth, seeds, spread, metric):
    """The share of tests that find a difference between two kinds of run that have none. Seeds differ by `spread`."""
    random = np.random.default_rng(0)
    found = []
    for _ in range(400):
        shared = noisy(random, truth, 2, 1.5, ())
        first, second = (
            [outcomes(shared + noisy(random, truth, 2, spread * random.normal(), ()), truth) for _ in range(count)]
            for count in seeds
        )
        found.append(_native.paired_test(first, second, random.permutation(len(truth)).tolist(), metric)[2] < 0.05)
    return np.mean(found)


@pytest.mark.slow
@pytest.mark.parametrize("seeds", [(2, 2), (3, 3), (4, 4), (5, 5), (2, 5), (1, 3)], ids=str)
def test_a_test_between_seeds_keeps_its_level(seeds):
    assert 0.005 <= false_alarms(np.arange(200) % 2, seeds, 0.6, "accuracy") <= 0.07


@pytest.mark.slow
@pytest.mark.parametrize("metric", ["roc_auc", "balanced_accuracy"])
@pytest.mark.parametrize(("positives", "seeds"), [(1, 2), (2, 1), (2, 3), (5, 1), (5, 2), (20, 1), (20, 5)])
def test_a_test_with_few_positives_keeps_its_level(metric, positives, seeds):
    assert false_alarms(1 * (np.arange(100) < positives), (seeds, seeds), 0.3 * (seeds > 1), metric) <= 0.07


def test_a_mean_over_classes_needs_them_all():
    score = measure(np.eye(3)[[0, 0, 1]], np.array([0, 0, 1]))
    assert [score[name] for name in ("balanced_accuracy", "macro_f1", "roc_auc", "roc_auc_interval")] == [None] * 4
    assert score["accuracy"] == 1


def test_answering_all_or_none_is_chance():
    truth = np.random.default_rng(0).random((50, 4)) < 0.6
    assert [measure(1.0 * truth, truth, np.full_like(truth, x))["balanced_accuracy"] for x in (0, 1)] == [0.5, 0.5]


def test_the_paired_test_finds_what_two_intervals_would_hide():
    truth = np.arange(400) % 2
    first, second = (np.eye(2)[np.where(np.arange(400) < wrong, 1 - truth, truth)] for wrong in (60, 50))
    assert measure(first, truth)["accuracy_interval"][1] > measure(second, truth)["accuracy"]
    difference, _, p_value = _native.paired_test(
        [outcomes(first, truth)], [outcomes(second, truth)], list(range(400)), "accuracy"
    )
    assert difference == pytest.approx(0.025)
    assert p_value < 0.01
