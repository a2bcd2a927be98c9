"""Writes a state topic's records in the current format, as a fixture that every later version must load.

python -m scripts.state_fixture

Run it once for each new format. Never run it again for a format that has been released.
"""

from collections.abc import Iterable
from pathlib import Path

import msgspec

from driftchain.service.engine import STATE_FORMAT, Engine
from driftchain.service.engine_config import EngineConfig
from driftchain.service.recovery import save_engine
from driftchain.streams.chunks import split
from driftchain.streams.event import LABEL, Cell, Event
from driftchain.streams.journal import Entry
from driftchain.streams.records import TopicPosition
from driftchain.streams.snapshots import Mark, seal

FOLDER = Path(__file__).parent.parent / "tests" / "kafka" / "state_formats"
EVENTS, UNLABELLED = 900, range(0, 900, 30)


def truth(number: int) -> str:
    return ("low", "middle", "high")[number * 7 % 18 // 6]


def events(numbers: Iterable[int]) -> list[Event]:
    made = []
    for n in numbers:
        features: dict[str, Cell] = {"size": n * 7 % 18, "colour": ("red", "green", None, "blue")[n % 4]}
        made.append(Event(n, f"s{n % 5}", 1.8e9 + 40 * n, features, None if n in UNLABELLED else truth(n)))
    return made


def main() -> None:
    engine = Engine(EngineConfig.model_validate({}))
    engine.process(events(range(800)))

    def mark(sequence: int) -> Mark:
        return Mark(sequence, 1.8e9, engine.step, engine.counts["events"], {"past": TopicPosition("id", {0: sequence})})

    records = split("snapshot", 1, save_engine(engine, mark(1)))
    later = [*events(range(800, EVENTS)), Event(0, "s0", None, {}, truth(0), LABEL)]
    engine.process(later)
    entries = [Entry("process", mark(2), later), Entry("configure", mark(3), config=engine.config.model_dump())]
    engine.tick()
    for entry in *entries, Entry("tick", mark(4)):
        records += split("journal", entry.mark.sequence, seal(entry))
    FOLDER.mkdir(exist_ok=True)
    (FOLDER / f"format-{STATE_FORMAT}.msgpack").write_bytes(msgspec.msgpack.encode(records))


if __name__ == "__main__":
    main()
