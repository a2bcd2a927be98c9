"""The engine with default settings over a suite of data sets, beside the peers' figures.

python -m benchmarks.accuracy DATA_FOLDER [peers] [ablation] [decay] [sharing]
"""

import argparse
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import msgspec
import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks import peers
from benchmarks.protocol import AllRows
from benchmarks.suite import DataSet, best_peers, print_row, set_names
from driftchain.models.arrays import grown
from driftchain.models.online.blend import Blend
from driftchain.models.online.members import MEMBERS, SlowChain, Twins
from driftchain.models.online.rota import Rota
from driftchain.service.engine.waiting.served import ServedRows


def beside_peers(folder, names):
    print_row("set", "accuracy, %", "best peer", "log loss", "best peer", "lower by", "calibration error", head=True)
    gains, leads = [], []
    for name in names:
        data, ((accuracy, most_accurate), (loss, least_loss)) = DataSet.load(folder, name), best_peers(folder, name)
        card = data.score(data.records())
        gains.append(1 - card.log_loss / loss)
        leads.append(100 * card.accuracy - accuracy)
        print_row(
            *(name, f"{100 * card.accuracy:.2f}", f"{accuracy:.2f} {most_accurate}", f"{card.log_loss:.4f}"),
            *(f"{loss:.4f} {least_loss}", f"{gains[-1]:.1%}", f"{card.calibration_error:.3f}"),
        )
    # Elec2's label follows from its last 48 prices, so remembering them all but solves it.
    mean = np.mean([gain for name, gain in zip(names, gains, strict=True) if name != "elec2"])
    print(
        f"\nLog loss is lower on {np.sum(np.array(gains) > 0)} of {len(names)}, by {mean:.1%} on average without elec2."
    )
    print(f"Accuracy is higher on {np.sum(np.array(leads) > 0)}; its worst lead is {min(leads):.2f} points.")


def with_members_left_out(data, variants):
    """Log loss for each list of members left out. The members run once, with no rest, under one blend a variant.

    The labels of a late class that come before the ensemble models it are not scored.
    """
    inputs = [each for kind in MEMBERS for each in kind.inputs]
    blends, cards = [Blend(inputs) for _ in variants], [AllRows() for _ in variants]
    masks = [~np.isin(blends[0].names, [each.name for kind in kinds for each in kind.inputs]) for kinds in variants]
    blend_run = Blend.run
    answers = [np.zeros((0, 0)) for _ in variants]

    def run_all(own, served, rows, labels, *rest):
        blend_run(own, served, rows, labels, *rest)
        if not isinstance(served, ServedRows):  # probes for importance
            return
        used, places = np.unique(rows, return_inverse=True)
        for index, (blend, mask) in enumerate(zip(blends, masks, strict=True)):
            answers[index] = grown(answers[index], *served.probabilities.shape)
            answers[index][rows[labels < 0]] = 0
            part = SimpleNamespace(
                known=served.known[used], inputs=served.inputs[used] * mask, probabilities=answers[index][used]
            )
            blend_run(blend, part, places, labels, *rest)
            answers[index][used] = part.probabilities
            cards[index].add(part.probabilities[places[labels >= 0]], labels[labels >= 0])

    def for_all(method):
        return lambda own, *given: [method(blend, *given) for blend in (own, *blends)]

    shared = {name: for_all(getattr(Blend, name)) for name in ("change_classes", "lean", "limit_noise")}

    with patch.multiple(Blend, run=run_all, **shared), patch.object(Rota, "review"):
        data.score(data.records())
    return [card.log_loss for card in cards]


def one_model_per_stream(data):
    """A class that a stream's own model has not met gets no probability, as it would in use."""
    card = AllRows()
    for events in data.by_stream().values():
        data.score(data.records(events), card)
    return card


def ablation(folder, names):
    others = [kind for kind in MEMBERS if kind is not SlowChain]
    variants = {
        "chain alone": others,
        "chain and twin": [kind for kind in others if kind is not Twins],
        "everything": [],
    }
    variants |= {f"no {kind.name}": [kind] for kind in others}
    print_row("set", *variants, "one model per stream", head=True)
    changes = []
    for name in names:
        data = DataSet.load(folder, name)
        losses = with_members_left_out(data, list(variants.values()))
        losses.append(one_model_per_stream(data).log_loss if len(data.by_stream()) > 1 else losses[2])
        changes.append(np.array(losses) / losses[2] - 1)
        print_row(name, *(f"{loss:.4f}" for loss in losses))
    print_row("mean change", *(f"{change:+.1%}" for change in np.mean(changes, axis=0)))


def served_probabilities(data, records):
    """A row for each event, with the classes in order of arrival."""
    parts = [output.predictions for output in data.outputs(records)]
    classes = parts[-1].classes
    return np.concatenate([grown(part.probabilities, 0, len(classes)) for part in parts]), classes


def decay(folder, _):
    data = DataSet.load(folder, "weather_aus_full", settings_of="weather_aus")
    records = data.records()
    task = peers.Task(data, records)
    run, collect = peers.river_linear(task)
    ours, theirs = served_probabilities(data, records)[0], collect(run())
    years = np.array([datetime.fromtimestamp(time, UTC).year for time in task.times])
    print_row("year", "rows", "driftchain", "River's logistic regression", head=True)
    for year in np.unique(years):
        cards = AllRows(), AllRows()
        for card, probabilities in zip(cards, (ours, theirs), strict=True):
            card.add(probabilities[years == year], task.labels[years == year])
        print_row(year, cards[0].labels, *(f"{card.log_loss:.4f}" for card in cards))


def late_streams(data):
    """Accuracy on late streams' first 100 events, on the same events had they always been there, and on the others.

    A quarter of the streams is held back until the middle of the set, in four runs, so that each is late once.
    """
    streams, middle = data.by_stream(), len(data.events) // 2

    def hits(events):
        probabilities, classes = served_probabilities(data, data.records(events))
        return {e.id: classes[best] == e.label for e, best in zip(events, probabilities.argmax(axis=1), strict=True)}

    always, late, on_time, others = hits(data.events), [], [], []
    for quarter in range(4):
        held = set(list(streams)[quarter::4])
        right = hits([event for event in data.events if event.id >= middle or event.stream not in held])
        for stream in held:
            first = [event.id for event in streams[stream] if event.id >= middle][:100]
            late += [right[id] for id in first]
            on_time += [always[id] for id in first]
            span = data.events[first[0] : first[-1]] if first else []
            others += [np.mean([right[event.id] for event in span if event.stream not in held] or 0)] * len(first)
    return [100 * np.mean(part) for part in (late, on_time, others)]


def sharing(folder, names):
    heads = "a tenth of the labels: shared", "one model per stream", "late stream, %", "had it been there", "the others"
    print_row("set", *heads, head=True)
    for name in names:
        data = DataSet.load(folder, name)
        if len(data.by_stream()) == 1:
            continue
        late, kept = late_streams(data), np.random.default_rng(0).random(len(data.events)) < 0.1
        data.events = [
            e if keep else msgspec.structs.replace(e, label=None) for e, keep in zip(data.events, kept, strict=True)
        ]
        losses = data.score(data.records(data.events)).log_loss, one_model_per_stream(data).log_loss
        print_row(name, *(f"{loss:.4f}" for loss in losses), *(f"{accuracy:.1f}" for accuracy in late))


def main():
    studies = {"peers": beside_peers, "ablation": ablation, "decay": decay, "sharing": sharing}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("studies", nargs="*", default=["peers", "ablation"], metavar="STUDY", help=", ".join(studies))
    parser.add_argument("--sets", nargs="+")
    options = parser.parse_args()
    with threadpool_limits(1):
        for study in options.studies:
            studies[study](options.data, options.sets or set_names(options.data))
            print()


if __name__ == "__main__":
    main()
