"""The peers, untuned and on one thread, behind one interface: records in, a prediction for each event out.

Each gets the stream as a feature, and the same delayed labels as the engine.
"""

import math

import numpy as np

from benchmarks.protocol import AllRows
from driftchain.streams.event import LABEL


class Task:
    """A data set in the forms that the peers take. Building these is not timed, though the engine's encoding is."""

    def __init__(self, data, records):
        self.step = data.step
        self.classes = {label: index for index, label in enumerate(dict.fromkeys(e.label for e in data.events))}
        self.labels = np.array([self.classes[event.label] for event in data.events])
        self.streams = np.unique([event.stream for event in data.events], return_inverse=True)[1]
        self.times = [event.time for event in data.events]
        self.order = [(record.id, record.kind == LABEL) for record in records]
        self.rows = [
            {name: value for name, value in (event.features | {"stream": event.stream}).items() if value is not None}
            for event in data.events
        ]
        self.text = sorted({name for row in self.rows for name, value in row.items() if isinstance(value, str)})

    def one_hot_rows(self):
        return [
            {f"{k}={v}" if k in self.text else k: 1.0 if k in self.text else v for k, v in row.items()}
            for row in self.rows
        ]

    def matrix(self):
        """Cells with each category numbered, and for each column its categories, or None for numbers."""
        names = list(dict.fromkeys(name for row in self.rows for name in row))
        codes = {name: {} for name in self.text}
        cells = np.full((len(self.rows), len(names)), np.nan)
        for j, name in enumerate(names):
            for i, row in enumerate(self.rows):
                if name in row:
                    cells[i, j] = codes[name].setdefault(row[name], len(codes[name])) if name in codes else row[name]
        return cells, [codes.get(name) for name in names]

    def score(self, probabilities):
        card = AllRows()
        card.add(probabilities, self.labels)
        return card

    def no_answers(self):
        return np.zeros((len(self.labels), len(self.classes)))


def _river(task, models, rows):
    """`models` has one for each row."""
    labels = task.labels.tolist()

    def run():
        answers = []
        for row, is_label in task.order:
            if is_label:
                models[row].learn_one(rows[row], labels[row])
            else:
                answers.append(models[row].predict_proba_one(rows[row]))
        return answers

    def collect(answers):
        probabilities = task.no_answers()
        for row, answer in enumerate(answers):
            for label, probability in answer.items():
                probabilities[row, int(label)] = probability
        return probabilities

    return run, collect


def river_linear(task, per_stream=False):
    from river import linear_model, preprocessing

    learner = linear_model.LogisticRegression if len(task.classes) == 2 else linear_model.SoftmaxRegression
    owners = task.streams * per_stream
    models = [preprocessing.StandardScaler() | learner() for _ in range(owners.max() + 1)]
    return _river(task, [models[owner] for owner in owners], task.one_hot_rows())


def river_forest(task):
    """With one-hot categories its trees take River's compiled path."""
    from river import forest

    return _river(task, [forest.ARFClassifier(n_models=10, seed=1)] * len(task.rows), task.one_hot_rows())


def river_forest_nominal(task):
    """With the categories declared, as its manual has it, the trees run in Python."""
    from river import forest

    model = forest.ARFClassifier(n_models=10, nominal_attributes=task.text, seed=1)
    return _river(task, [model] * len(task.rows), task.rows)


def lightgbm_refit(task, **settings):
    """100 trees, refitted when a step ends on the newest 20,000 labels. It predicts a whole step in one call."""
    import lightgbm

    from driftchain.streams.spans import parse_span

    cells, categories = task.matrix()
    text = [column for column, values in enumerate(categories) if values is not None]
    step_labels, step_seconds = parse_span(task.step)

    def run():
        probabilities, model, known, pending, step = task.no_answers(), None, 0, [], None
        for row, is_label in [*task.order, (None, False)]:
            known += is_label  # labels come in the order of their events
            if is_label:
                continue
            now = row and (known // step_labels if step_labels else math.floor(task.times[row] / step_seconds))
            if now != step or row is None:
                if model and pending:
                    probabilities[np.ix_(pending, model.classes_)] = model.predict_proba(cells[pending])
                newest, pending, step = slice(max(0, known - 20_000), known), [], now
                if row is not None and len(set(task.labels[newest].tolist())) > 1:
                    model = lightgbm.LGBMClassifier(n_estimators=100, n_jobs=1, verbose=-1, **settings)
                    model.fit(cells[newest], task.labels[newest], categorical_feature=text)
            pending.append(row)
        return probabilities

    return run, np.asarray


def moa_forest(task):
    """Categories go in as numbers, which made it both faster and more accurate than declaring them."""
    from capymoa.classifier import AdaptiveRandomForestClassifier
    from capymoa.core import LabeledInstance
    from capymoa.stream import Schema

    cells, categories = task.matrix()
    names = [f"x{column}" for column in range(len(categories))]
    values = {"label": [f"c{index}" for index in task.classes.values()]}
    schema = Schema.from_custom(features=[*names, "label"], target="label", categories=values)
    model = AdaptiveRandomForestClassifier(schema=schema, ensemble_size=30, number_of_jobs=1)
    instances = [LabeledInstance.from_array(schema, x, int(y)) for x, y in zip(cells, task.labels, strict=True)]

    def run():
        probabilities = task.no_answers()
        for row, is_label in task.order:
            if is_label:
                model.train(instances[row])
            elif (votes := model.predict_proba(instances[row])) is not None:
                probabilities[row, : len(votes)] = votes
        return probabilities

    return run, np.nan_to_num
