"""`driftchain check`: how a sample of a file or of topics would be read. It writes nothing."""

import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from driftchain.service.cli.compiling import announce_compiling
from driftchain.service.cli.summary import printable, skipped_text
from driftchain.service.config import ModelConfig, Settings
from driftchain.service.replay.source import Reading, SourceFile, pick_topic
from driftchain.service.runtime.backfill import is_backfill
from driftchain.service.survey.findings import Sample, survey
from driftchain.streams.batch import concatenated
from driftchain.streams.decode.decoder import Decoder
from driftchain.streams.decode.refusals import excerpt
from driftchain.streams.errors import UserError
from driftchain.streams.intake import Intake
from driftchain.streams.registry.client import registry_of


def run(file: Path | None, settings: Settings, topics: list[str], reading: Reading, limit: int, as_json: bool) -> None:
    readers = [model for model in settings.models.values() if topics and model.topics.keys() >= set(topics)]
    model = readers[0] if readers else settings.one_model()[1]
    if file is not None:
        if len(topics) > 1:
            raise UserError("a file is read as one topic; give --topic once")
        samples = [_sample_file(file, model, next(iter(topics), None), reading, limit)]
    elif topics or model.topics:
        samples = [_sample_topic(topic, settings, model, reading, limit) for topic in topics or model.topics]
    else:
        raise UserError("name a FILE, a --topic, or a --config with topics")

    announce_compiling()
    findings = survey(samples, model)
    print(json.dumps(findings) if as_json else "\n".join(_lines(findings)))
    for sample in samples:
        if sample.reasons and not sample.read:
            raise UserError(f"nothing in {sample.name} can be read: {sample.reasons.most_common(1)[0][0]}")


def _sample_file(file: Path, model: ModelConfig, topic: str | None, reading: Reading, limit: int) -> Sample:
    source = SourceFile(file, model, topic, reading)
    source.file.all_maps, parts, count = True, [], 0
    for batch in source.file:
        parts.append(batch[: limit - count])
        if (count := count + len(batch)) >= limit:
            break
    read = concatenated(parts)
    reasons = Counter(source.reasons) + Counter({"others": source.rejected - len(source.reasons)})
    arrivals = np.arange(len(read))
    return Sample(
        source.file.name,
        True,
        source.file.config,
        read,
        arrivals,
        False,
        reasons,
        source.file.field_maps,
        source.file.notices,
        source.file.skipped,
    )


def _sample_topic(topic: str, settings: Settings, model: ModelConfig, reading: Reading, limit: int) -> Sample:
    from driftchain.streams.kafka.records import sample_records

    config = reading.over(pick_topic(model, topic)[1])
    decoder, records = (
        Decoder(topic, config, registry_of(settings.kafka), all_maps=True),
        list(sample_records(settings.kafka, topic, limit)),
    )
    intakes: list[Intake] = []
    while records or not intakes:
        intakes.append(intake := Intake(records, {topic: decoder}))
        if intake.waiting_for:
            raise UserError(f"cannot read {topic} without {intake.waiting_for}")
        records = records[len(intake.records) :]
    read = concatenated([intake.batch for intake in intakes])[-limit:]
    arrivals = np.concatenate([intake.arrivals for intake in intakes])[-limit:]
    lags = config.role != "labels" and any(is_backfill(intake, model) for intake in intakes)
    reasons = Counter(refusal.reason for intake in intakes for refusal in intake.refusals.values())
    skipped, field_maps = sum((intake.skipped for intake in intakes), Counter[str]()), list(decoder.field_maps.values())
    partitions = np.concatenate([intake.partitions for intake in intakes])[-limit:]
    return Sample(topic, False, config, read, arrivals, lags, reasons, field_maps, decoder.notices, skipped, partitions)


def _lines(findings: dict[str, Any]) -> Iterator[str]:
    for source in findings["sources"]:
        counts = f"events {source['events']:,}, label messages {source['label_messages']:,}"
        yield f"{source['name']}: {counts}, rejected {source['rejected']:,}" + skipped_text(source["skipped"])
        rows = [_field_row(field) for field in source["fields"]]
        rows += [("-", role, "", "", default) for role, default in source["defaults"].items()]
        if rows:
            yield from _table([("field", "read as", "present", "distinct", "values"), *rows])
        yield from (f"  rejected {count:,}: {reason}" for reason, count in source["reasons"].items())
        yield ""

    join, events = findings["join"], findings["events"]
    streams = [f"{excerpt(name)} {count:,}" for name, count in findings["largest_streams"].items()]
    classes = [f"{printable(each['label'])} {each['share']:.1%}" for each in findings["largest_classes"]]
    yield f"streams   {_listing(findings['streams'], streams)}"
    yield f"classes   {_listing(findings['classes'], classes)}"
    if findings["first_time"]:
        yield f"time      {findings['first_time']} to {findings['last_time']}"
    yield f"labelled  {join['labelled_events']:,} of {events:,} events"
    if join["rate"] is not None:
        yield f"join rate {join['rate']:.1%} of {join['label_messages']:,} label messages found their event"
    if join["corrected"]:
        yield f"corrected {join['corrected']:,} labels were replaced by later ones"
    if join["longest_wait_seconds"]:
        yield f"slowest   label came {_duration(join['longest_wait_seconds'])} of event time after its event"
        for label, delays in join["delays"].items():
            yield f"delays    of {printable(label)}: " + ", ".join(
                f"{name} {_duration(at)}" for name, at in delays.items()
            )
        more = ", or more: the sample is too short to show slower labels" * join["delays_are_cut_short"]
        yield f'suggested label_wait = "{join["suggested_label_wait"]}"{more}'
    if findings["warnings"]:
        yield ""
        yield from (f"warning: {warning}" for warning in findings["warnings"])


def _field_row(field: dict[str, Any]) -> tuple[str, ...]:
    if "present" not in field:
        return printable(field["field"]), field["read_as"], "", "", ""
    values = [f"{field['range'][0]:g} to {field['range'][1]:g}"] if "range" in field else []
    values += map(excerpt, field.get("commonest", ()))
    return (
        printable(field["field"]),
        field["read_as"],
        f"{field['present']:.0%}",
        f"{field['distinct']:,}",
        ", ".join(values),
    )


def _table(rows: list[tuple[str, ...]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  " + "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()


def _duration(seconds: float) -> str:
    unit, size = next(
        (unit, size) for unit, size in (("d", 86400), ("h", 3600), ("m", 60), ("s", 1)) if seconds >= size or size == 1
    )
    return f"{seconds / size:.1f}{unit}"


def _listing(count: int, largest: list[str]) -> str:
    return f"{count:,}" + (f": {', '.join(largest)}" if largest else "") + (", …" if count > len(largest) else "")
