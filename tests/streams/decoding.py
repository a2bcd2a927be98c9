"""Records through the real decoder, and back as objects that a test can compare."""

import json

from driftchain.streams.batch import concatenated
from driftchain.streams.decode.decoder import Decoder
from driftchain.streams.decode.topics import TopicConfig
from driftchain.streams.intake import Intake
from driftchain.streams.records import Record


def decode_all(decoder, values, key=None, partition=0, offset=0, timestamp=0):
    """For each value an Event or a Refusal, or a list of them for an array. All get the same offset."""
    records = [Record("t", partition, offset, timestamp, key, value) for value in values]
    intake, shapes = Intake(records, {"t": decoder}), list(map(Decoder("t", TopicConfig()).parse, values))
    events, decoded, row = iter(intake.batch), [], 0
    for shape in shapes:
        rows = range(row, row := row + (len(shape) if isinstance(shape, list) else 1))
        own = [intake.refusals.get(each) or next(events) for each in rows]
        decoded.append(own if isinstance(shape, list) else own[0])
    return decoded


def batch_from(records, topic="t"):
    """Of JSON-ready records that are all sound."""
    values = [Record(topic, 0, offset, 0, None, json.dumps(record).encode()) for offset, record in enumerate(records)]
    parts, decoders = [], {topic: Decoder(topic, TopicConfig())}
    while values:
        intake = Intake(values, decoders)
        assert not intake.refusals
        parts, values = [*parts, intake.batch], values[len(intake.records) :]
    return concatenated(parts)
