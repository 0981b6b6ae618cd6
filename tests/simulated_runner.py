"""A noisy machine in numbers: the times of two sides' steps, paired as the harness pairs them."""

import numpy as np
from scipy.signal import lfilter

RUNS, LAUNCHES, STEPS = 2000, 20, 100
SLOTS = (RUNS, LAUNCHES, 2 * STEPS)  # one after another, in time


def drift(generator):
    slope = generator.normal(0, 0.3, (RUNS, LAUNCHES, 1))
    return np.exp(slope * np.linspace(0, 1, 2 * STEPS) + generator.normal(0, 0.05, SLOTS))


def bursts(generator):
    starts = generator.random(SLOTS) < 0.02
    busy = lfilter(np.ones(9), 1, starts) > 0
    return np.exp(generator.normal(0, 0.03, SLOTS)) * (1 + busy * generator.uniform(1, 2, SLOTS))


def heavy_tails(generator):
    return 1 + 0.02 * generator.pareto(1.3, SLOTS)  # of infinite variance


def autocorrelation(generator):
    return np.exp(lfilter([1], [1, -0.97], generator.normal(0, 0.06, SLOTS)))


def white(generator):
    return np.exp(generator.normal(0, 0.05, SLOTS))


def noisy_hours(generator):
    return np.exp(generator.normal(0, 0.05, SLOTS) * generator.lognormal(0, 1, (RUNS, LAUNCHES, 1)))


def abreast(cost, generator):
    """Neighbouring slots go to the two sides, and each side is first once in two pairs."""
    coins = generator.random((RUNS, LAUNCHES, STEPS // 2)) < 0.5
    swapped = np.stack([coins, ~coins], axis=-1).reshape(RUNS, LAUNCHES, STEPS)
    first, second = cost[..., 0::2], cost[..., 1::2]
    return np.where(swapped, second, first), np.where(swapped, first, second)


def back_to_back(cost):
    return cost[..., :STEPS], cost[..., STEPS:]


def with_launch_bias(sides, generator, size):
    return [side * generator.lognormal(0, size, (RUNS, LAUNCHES, 1)) for side in sides]


def with_two_modes(sides, generator, gap):
    """Each launch of each side is in the slower mode by the toss of a coin."""
    return [side * (1 + gap * (generator.random((RUNS, LAUNCHES, 1)) < 0.5)) for side in sides]


def with_own_noise(sides, generator, times):
    """The candidate's steps and launches are so many times as noisy, and cost as much."""

    def noisy(side, size):
        steps, launches = 0.02 * size, 0.003 * size
        side = side * generator.lognormal(-(steps**2) / 2, steps, side.shape)
        return side * generator.lognormal(0, launches, (RUNS, LAUNCHES, 1))

    return noisy(sides[0], 1), noisy(sides[1], times)


def with_pauses(side, generator, share):
    """A pause in one step of a hundred, at random, that costs `share` in the long run."""
    return side + (generator.random(side.shape) < 0.01) * 100 * share * side.mean()
