import itertools
import tracemalloc

import numpy as np
import pytest

from training.bootstrap import draw_probabilities, out_of_bag, sequential_bootstrap, uniqueness_bag
from training.weights import average_uniqueness

START, END = [0, 2, 4], [2, 3, 5]


@pytest.mark.parametrize(
    ("drawn", "weights"), [([], [1, 1, 1]), ([1], [5, 3, 6]), ([1, 2], [5, 3, 3]), ([1, 2, 0], [16, 15, 18])]
)
def test_next_draw_probabilities_of_the_textbook_labels(drawn, weights):
    assert draw_probabilities(START, END, drawn) == pytest.approx(np.divide(weights, sum(weights)))


@pytest.mark.parametrize(
    ("start", "end"),
    [(START, END), ([10**18, 0, 10**18 + 1], [10**18 + 1, 10**18 + 3, 10**18 + 3]), ([5, 5, 0], [5, 5, 9])],
    ids=["textbook", "one very long label", "ties"],
)
def test_sequences_of_draws_have_the_exact_distribution(start, end):
    runs, rng = 12_000, np.random.default_rng(0)
    seen = np.bincount([sequential_bootstrap(start, end, 3, rng) @ [9, 3, 1] for _ in range(runs)], minlength=27)
    expected = runs * np.array(
        [
            np.prod([draw_probabilities(start, end, sequence[:i])[sequence[i]] for i in range(3)])
            for sequence in itertools.product(range(3), repeat=3)
        ]
    )
    assert ((seen - expected) ** 2 / expected).sum() < 54  # chi-square, 26 degrees of freedom, 99.9th percentile


@pytest.mark.parametrize("longest", [8, 3000])
def test_long_runs_follow_the_definition_draw_by_draw(longest):
    """Each draw's place in its exact distribution, with labels sorted by weight, must be uniform."""
    rng = np.random.default_rng(longest)
    start = rng.integers(0, 2000, 600)
    end = start + (longest * rng.random(600) ** 3).astype(int)
    places = []
    for seed in range(10):
        counts = np.zeros(end.max() + 1)
        for j in sequential_bootstrap(start, end, 900, seed):
            sums = np.append(0, np.cumsum(1 / (1 + counts)))
            weights = (sums[end + 1] - sums[start]) / (end + 1 - start)
            below, tied = weights[weights < weights[j]].sum(), weights[weights == weights[j]].sum()
            places.append((below + rng.random() * tied) / weights.sum())
            counts[start[j] : end[j] + 1] += 1
    distance = np.abs(np.sort(places) - np.linspace(0, 1, len(places))).max()
    assert distance * np.sqrt(len(places)) < 1.95  # Kolmogorov-Smirnov, 99.9th percentile


def test_draws_are_more_unique_than_the_plain_bootstraps():
    rng, plain, sequential = np.random.default_rng(0), [], []
    for _ in range(1500):
        start = rng.integers(0, 100, 10)
        end = start + rng.integers(1, 5, 10)
        for drawn, found in (
            (rng.integers(0, 10, 10), plain),
            (sequential_bootstrap(start, end, seed=rng), sequential),
        ):
            found.append(average_uniqueness(start[drawn], end[drawn]).mean())
    assert np.median(plain) == pytest.approx(0.6, abs=0.03)
    assert np.median(sequential) == pytest.approx(0.7, abs=0.03)


def test_a_seed_repeats_its_draws():
    start = np.arange(500)
    first, again, other = (sequential_bootstrap(start, start + 5, seed=seed) for seed in (1, 1, 2))
    assert len(first) == 500 and np.array_equal(first, again) and not np.array_equal(first, other)


def test_identical_labels_are_drawn_evenly_past_sixteen_bits():
    drawn = sequential_bootstrap([3] * 4, [9] * 4, 200_000, seed=0)
    assert np.bincount(drawn) == pytest.approx(50_000, rel=0.02)


def test_memory_follows_the_labels_and_not_the_bars():
    rng = np.random.default_rng(0)
    start = rng.integers(0, 1_260_000, 27_618)
    end = start + rng.integers(0, 2000, 27_618)
    start[0], end[0] = 0, 1_260_000
    sequential_bootstrap(START, END)
    tracemalloc.start()
    drawn = sequential_bootstrap(start, end, seed=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(drawn) == 27_618 and peak < 150 * 27_618


def test_a_uniqueness_bag_is_small_and_leaves_labels_to_score_on():
    start = np.arange(5000)
    bag = uniqueness_bag(start, start + 4, seed=0)
    assert len(bag) == round(average_uniqueness(start, start + 4).sum()) == 1001
    left = out_of_bag(start, start + 4, bag)
    assert len(left) and np.abs(left[:, None] - bag).min() == 5
