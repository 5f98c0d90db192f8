"""Losses: values, reductions, ignored labels and gradients."""

import numpy as np
import pytest

from aakaar.nn import functional as F
from support.gradients import check_gradients, points
from support.reference import NAN, assert_close, assert_equal, log_softmax, make, sample

REDUCTIONS = {"mean": np.mean, "sum": np.sum, "none": np.asarray}
# What each loss does to its input before it picks the labelled entry.
CLASSIFIERS = {"cross_entropy": log_softmax, "nll_loss": lambda a, axis=-1: a}


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_mse_loss_reduces_squared_errors(reduction):
    a, b = points((3, 5), (3, 5))
    result = F.mse_loss(make(a, "float64"), make(b, "float64"), reduction=reduction)
    assert_close(result, REDUCTIONS[reduction]((a - b) ** 2))
    check_gradients(lambda x, y: F.mse_loss(x, y, reduction=reduction), a, b)


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("name", CLASSIFIERS)
def test_a_class_loss_picks_the_labelled_entry(name, reduction):
    a, labels = sample((21, 11), low=0), sample(21, "int64", low=0, high=11)
    losses = -CLASSIFIERS[name](a)[np.arange(21), labels]
    result = getattr(F, name)(make(a), make(labels, "int64"), reduction=reduction)
    assert_close(result, REDUCTIONS[reduction](losses), "float32")


@pytest.mark.parametrize(("ignored", "options"), [(-100, {}), (2, {"ignore_index": 2})])
@pytest.mark.parametrize("name", CLASSIFIERS)
def test_ignored_labels_count_in_neither_the_sum_nor_the_mean(name, ignored, options):
    a, labels = sample((4, 3)), make([1, ignored, 0, ignored], "int64")
    first, third = -CLASSIFIERS[name](a)[[0, 2], [1, 0]]
    loss = getattr(F, name)
    assert_close(loss(make(a), labels, **options), (first + third) / 2)
    assert_close(loss(make(a), labels, reduction="none", **options), [first, 0, third, 0])


def test_the_mean_over_only_ignored_labels_is_nan():
    assert_equal(F.cross_entropy(make([[1, 2]]), make([-100], "int64")), NAN)


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("name", CLASSIFIERS)
def test_class_loss_gradient(name, reduction):
    labels = make([2, -100, 0, 2], "int64")
    check_gradients(lambda x: getattr(F, name)(x, labels, reduction=reduction), *points((4, 3)))


def test_cross_entropy_takes_a_single_example():
    a = sample(5)
    assert_close(F.cross_entropy(make(a), make(3, "int64")), -log_softmax(a)[3])


def test_cross_entropy_finds_classes_on_the_second_axis():
    a, labels = sample((2, 5, 3)), sample((2, 3), "int64", low=0, high=5)
    expected = -np.take_along_axis(log_softmax(a, 1), labels[:, None], 1).mean()
    assert_close(F.cross_entropy(make(a), make(labels, "int64")), expected)


def test_cross_entropy_refuses_the_wrong_number_of_labels():
    with pytest.raises((ValueError, RuntimeError)):
        F.cross_entropy(make(np.ones((3, 2))), make([0, 1], "int64"))


def test_an_unknown_reduction_is_refused():
    with pytest.raises(ValueError, match="reduction"):
        F.mse_loss(make([1]), make([1]), reduction="median")


def test_ignore_index_is_refused_with_probabilities():
    with pytest.raises(RuntimeError, match="ignore_index is for labels"):
        F.cross_entropy(make([[1, 2]]), make([[0, 1]]), ignore_index=1)
