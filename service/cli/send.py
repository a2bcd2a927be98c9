"""`driftchain send`: write a file's events to a topic."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Final

from driftchain.service.cli.compiling import announce_compiling
from driftchain.service.cli.progress import show_progress
from driftchain.service.config import Settings
from driftchain.service.replay.label_delay import parse_delay
from driftchain.service.replay.source import Reading, SourceFile, pick_topic
from driftchain.streams.decode.topics import TopicConfig, is_key
from driftchain.streams.errors import UserError
from driftchain.streams.event import LABEL, Event
from driftchain.streams.kafka.records import send_records
from driftchain.streams.messages import event_record

_ARRAY_BYTES: Final = 500_000  # half of what a broker takes by default
_CATCH_UP_SECONDS: Final = 1.0


def run(
    file: Path,
    settings: Settings,
    topic: str,
    reading: Reading,
    label_delay: str | None,
    rate: float | None,
    per_record: int,
) -> None:
    readers = [model for model in settings.models.values() if topic in model.topics]
    model = readers[0] if readers else next(iter(settings.models.values()))
    config = pick_topic(model, topic)[1]
    is_delayed = any(parse_delay(label_delay))
    if is_delayed and (config.role != "both" or config.constant_label is not None or config.id == ""):
        raise UserError(f"the settings of {topic} let it carry no label messages, so labels cannot be delayed")
    if per_record > 1 and (is_key(config.id) or is_key(config.stream)):
        raise UserError(f"the settings of {topic} read the key, so each event needs a record of its own")

    announce_compiling()
    if file.is_file():
        _rehearse(SourceFile(file, model, topic, reading), label_delay)
    source = SourceFile(file, model, topic, reading)
    with show_progress(source.file) as progress:
        sender = _Sender(rate, progress)
        records = _records(
            sender.paced(chain.from_iterable(source.replayed(source.batches(), label_delay))), config, per_record
        )
        try:
            send_records(settings.kafka, topic, records, lambda waiting: print(waiting, file=sys.stderr))
        except UserError as error:
            # Sending the whole file again would repeat them.
            raise UserError(f"{error} (up to {sender.events:,} events were sent)") if sender.events else error from None
    sys.stderr.writelines(f"{line}\n" for line in source.rejects)
    labels = f" and {sender.labels:,} label messages" if sender.labels else ""
    print(f"sent {sender.events:,} events{labels} to {topic}; rejected {source.rejected:,}")


def _rehearse(source: SourceFile, label_delay: str | None) -> None:
    """A topic cannot take back half a file, so look for a fault of the whole file first. A pipe allows no such pass."""
    with show_progress(source.file) as progress:
        for _ in source.replayed(source.batches(), label_delay):
            progress("checking the file")


class _Sender:
    def __init__(self, rate: float | None, progress: Callable[[str], None]) -> None:
        self.events = self.labels = 0
        self._gap = 1 / rate if rate else 0.0
        self._progress = progress

    def paced(self, events: Iterable[Event]) -> Iterator[Event]:
        """At the rate, which counts events and not label messages."""
        due = time.monotonic()
        for event in events:
            if event.kind == LABEL:
                self.labels += 1
            else:
                self.events += 1
                if self._gap:
                    now = time.monotonic()
                    if due > now:
                        time.sleep(due - now)
                    due = max(due, now - _CATCH_UP_SECONDS) + self._gap
                if self._gap > 0.001 or self.events % 1024 == 0:
                    self._progress(f"{self.events:,} events sent")
            yield event


def _records(events: Iterator[Event], config: TopicConfig, per_record: int) -> Iterator[tuple[bytes | None, bytes]]:
    if per_record == 1:
        yield from (event_record(event, config) for event in events)
        return
    while values := [event_record(event, config)[1] for event in islice(events, per_record)]:
        count = max(1, _ARRAY_BYTES // (max(map(len, values)) + 1))
        for start in range(0, len(values), count):
            yield None, b"[" + b",".join(values[start : start + count]) + b"]"
