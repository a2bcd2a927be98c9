"""Writes state in the current format, and the answers that it gives, as fixtures that every later version must match.

python -m scripts.state_fixture

Run it once, when a format is released. Never run it again for that format.
"""

import json
from collections.abc import Iterable
from pathlib import Path

import msgspec

from driftchain.service.engine.config import EngineConfig
from driftchain.service.engine.engine import Engine
from driftchain.service.engine.migrations import STATE_FORMAT
from driftchain.service.runtime.saving import load_engine, save_engine
from driftchain.streams.batch import batch_of
from driftchain.streams.event import LABEL, Cell, Event
from driftchain.streams.messages import prediction_messages
from driftchain.streams.records import TopicPosition
from driftchain.streams.state.chunks import split
from driftchain.streams.state.journal import Entry
from driftchain.streams.state.snapshots import Mark, seal

FOLDER = Path(__file__).parent.parent / "tests" / "kafka" / "state_formats"
EVENTS, UNLABELLED = 900, range(0, 900, 30)
PAYMENTS = 695


def truth(number: int) -> str:
    return ("low", "middle", "high")[number * 7 % 18 // 6]


def events(numbers: Iterable[int]) -> list[Event]:
    made = []
    for n in numbers:
        features: dict[str, Cell] = {"size": n * 7 % 18, "colour": ("red", "green", None, "blue")[n % 4]}
        made.append(Event(n, f"s{n % 5}", 1.8e9 + 40 * n, features, None if n in UNLABELLED else truth(n)))
    return made


def unlabelled(numbers: Iterable[int]) -> list[Event]:
    return [msgspec.structs.replace(event, label=None) for event in events(numbers)]


def payments(numbers: Iterable[int]) -> list[Event]:
    """Each large payment gets a chargeback ten payments later, and one in fifty gets it ten payments early."""
    made = []
    for n in numbers:
        made.append(Event(n, f"s{n % 3}", 1.8e9 + 40 * n, {"amount": n * 7 % 18}))
        late, early = n - 10, n + 10
        charged = [late] * (late >= 0 and late % 50 > 0 and late * 7 % 18 > 14) + [early] * (early % 50 == 0)
        made += [Event(id, "chargebacks", None, {}, "fraud", LABEL, names_stream=False) for id in charged]
    return made


def last_payments() -> list[Event]:
    """At a time that ends no wait, so that only the stored model answers."""
    return [Event(f"new {n}", f"s{n % 3}", 1.8e9 + 40 * (PAYMENTS - 1), {"amount": n}) for n in range(18)]


def probabilities(engine: Engine, unseen: list[Event]) -> list[dict[str, float]]:
    answers = prediction_messages(batch := batch_of(unseen), engine.process(batch).predictions)
    return [json.loads(answer)["probabilities"] for answer in answers]


def main() -> None:
    payer = Engine(EngineConfig.model_validate({"label_wait": "1h", "unlabelled_as": "good"}))
    payer.process(batch_of(payments(range(PAYMENTS))))
    (FOLDER / f"format-{STATE_FORMAT}.export").write_bytes(export := save_engine(payer))
    payer = load_engine(export)[0]
    expected = {"export": probabilities(payer, last_payments()), "counts": dict(payer.counts), "gauges": payer.gauges()}

    engine = Engine(EngineConfig.model_validate({}))
    engine.process(batch_of(events(range(800))))

    def mark(sequence: int) -> Mark:
        return Mark(sequence, 1.8e9, engine.step, engine.counts["events"], {"past": TopicPosition("id", {0: sequence})})

    records = split("snapshot", 1, save_engine(engine, mark(1)))
    later = batch_of([*events(range(800, EVENTS)), Event(0, "s0", None, {}, truth(0), LABEL)])
    engine.process(later)
    entries = [Entry("process", mark(2), later), Entry("configure", mark(3), config=engine.config.model_dump())]
    engine.tick()
    for entry in *entries, Entry("tick", mark(4)):
        records += split("journal", entry.mark.sequence, seal(entry))
    (FOLDER / f"format-{STATE_FORMAT}.msgpack").write_bytes(msgspec.msgpack.encode(records))
    expected["topic"] = probabilities(engine, unlabelled(range(EVENTS, EVENTS + 90)))
    (FOLDER / f"format-{STATE_FORMAT}.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main()
