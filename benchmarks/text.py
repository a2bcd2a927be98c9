"""Log loss on one column of text, beside River's TF-IDF with logistic regression and Vowpal Wabbit.

    pip install -r benchmarks/requirements.txt
    python -m benchmarks.text DATA_FOLDER

Each label is known at once. The peers get the best of several learning rates on each set, chosen afterwards.
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
from river import feature_extraction, linear_model, optim
from threadpoolctl import threadpool_limits
from vowpalwabbit import Workspace

from benchmarks.drift import row, table
from benchmarks.suite import DataSet
from driftchain.service.engine.config import EngineConfig
from driftchain.service.engine.engine import Engine
from driftchain.service.monitoring.scoring import PROBABILITY_FLOOR
from driftchain.streams.batch import batch_of
from driftchain.streams.event import Event
from tests.harness.notes import notes


def sets(data, seed=100):
    spam = DataSet.load(data, "spam").events
    return {
        "spam, as text": [(" ".join(name for name, cell in e.features.items() if cell), e.label) for e in spam],
        "2,000 notes": notes(2000, seed),
        "20,000 notes": notes(20_000, seed),
        "5,000 plain notes": notes(5000, seed, vocabulary=200, length=6, telling=0.3, strength=6),
        "10,000 long notes": notes(10_000, seed, length=60, strength=1.2),
    }


def log_loss(chances):
    return float(-np.log(np.maximum(chances, PROBABILITY_FLOOR)).mean())


def driftchain(pairs):
    events = [Event(number, "notes", None, {"note": text}, label) for number, (text, label) in enumerate(pairs)]
    answers = Engine(EngineConfig()).process(batch_of(events)).predictions
    chances = answers.probabilities[np.arange(len(pairs)), [answers.classes.index(label) for _, label in pairs]]
    return log_loss(np.where(answers.probabilities.any(axis=1), chances, 1 / len(answers.classes)))


def numbered(pairs):
    classes = list(dict.fromkeys(label for _, label in pairs))
    return [(text, classes.index(label)) for text, label in pairs], len(classes)


def river(rate, pairs):
    (pairs, classes), chances, tfidf = numbered(pairs), [], feature_extraction.TFIDF()
    model = (linear_model.LogisticRegression if classes == 2 else linear_model.SoftmaxRegression)(optim.SGD(rate))
    for text, label in pairs:
        tfidf.learn_one(text)
        chances.append(model.predict_proba_one(features := tfidf.transform_one(text)).get(label, 1 / classes))
        model.learn_one(features, label)
    return log_loss(chances)


def vowpal_wabbit(flags, pairs):
    (pairs, classes), chances = numbered(pairs), []
    kind = "--link logistic" if classes == 2 else f"--oaa {classes} --probabilities"
    model = Workspace(f"--quiet --loss_function logistic -b 20 {kind} {flags}")
    for text, label in pairs:
        words = text.lower().replace(":", " ").replace("|", " ")
        said = model.predict(f"| {words}")
        chances.append(said[label] if classes > 2 else said if label else 1 - said)
        model.learn(f"{label + 1 if classes > 2 else 2 * label - 1} | {words}")
    return log_loss(chances)


def best(run, choices, pairs):
    return min(run(choice, pairs) for choice in choices)


PEERS = {
    "River": partial(best, river, (0.01, 0.1, 0.5, 1.5)),
    "Vowpal Wabbit": partial(
        best, vowpal_wabbit, [f"-l {rate} {more}" for rate in (0.5, 1, 2) for more in ("", "--ngram 2")]
    ),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    table("Log loss on text", "set", "driftchain", *PEERS)
    with threadpool_limits(1):
        for name, pairs in sets(parser.parse_args().data).items():
            row(name, *(f"{run(pairs):.4f}" for run in (driftchain, *PEERS.values())))


if __name__ == "__main__":
    main()
