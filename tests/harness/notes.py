"""Made-up notes, whose words follow Zipf's law. Some words, and a few pairs, speak for a class."""

import numpy as np
from scipy.special import expit


def notes(count, seed=0, vocabulary=5000, length=12, telling=0.1, strength=2.5):
    """Pairs of a text and a label."""
    random = np.random.default_rng([seed, 16])
    weights = 1 / np.arange(3, vocabulary + 3)
    effects = strength * random.normal(size=vocabulary) * (random.random(vocabulary) < telling)
    effects -= effects @ weights / weights.sum()
    pairs = []
    for size in 1 + random.poisson(length - 1, count):
        words = random.choice(vocabulary, size, p=weights / weights.sum())
        # The commonest word is a "not".
        signs = np.append(1, np.where(words[:-1] == 0, -1, 1))
        pairs.append((" ".join(f"w{word}x" for word in words), bool(random.random() < expit(signs @ effects[words]))))
    return pairs
