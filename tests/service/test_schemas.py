import json
import re

import pytest
from jsonschema import Draft202012Validator

from driftchain.streams.decode.topics import TopicConfig
from driftchain.streams.event import Refusal
from driftchain.streams.files.event_file import EventFile
from driftchain.streams.messages import event_record, reject_message
from scripts.schemas import FOLDER, schema_files
from tests.service.commands import driftchain, json_lines, sample_rows, write_csv


def validator(name):
    schema = json.loads((FOLDER / f"{name}.json").read_text(encoding="utf-8"))
    Draft202012Validator.check_schema(schema)
    return Draft202012Validator(schema)


def test_the_published_schemas_are_current():
    published = {path.name: path.read_text(encoding="utf-8") for path in FOLDER.iterdir()}
    assert published == schema_files(), "run python -m scripts.schemas"


def test_real_output_fits_them(tmp_path):
    rows = [row | {"label": 1 - row["label"]} if at >= 3000 else row for at, row in enumerate(sample_rows(20_000))]
    file, predictions, drift = write_csv(tmp_path / "flips.csv", rows), tmp_path / "p.jsonl", tmp_path / "d.jsonl"
    driftchain("backtest", file, "--step", "200", "--predictions", predictions, "--drift", drift)
    assert {message["kind"] for message in json_lines(drift)} == {"step", "alarm", "recovered"}
    answers = json_lines(predictions)[:50]
    rejects = [reject_message(Refusal("empty", "why"), "t", 0, 1, *more) for more in ((), (3, b"\xff"))]
    messages = {
        "input": [json.loads(event_record(event, TopicConfig())[1]) for event in next(iter(EventFile(file)))[:50]],
        "prediction": [*answers, answers],
        "drift": json_lines(drift),
        "reject": list(map(json.loads, rejects)),
    }
    for name, each in messages.items():
        list(map(validator(name).validate, each))


@pytest.mark.parametrize("name", ["input", "prediction", "drift", "reject"])
def test_they_refuse_other_things(name):
    assert not validator(name).is_valid({"id": [1], "kind": "step"})


def test_the_examples_in_the_docs_fit_them():
    page = (FOLDER.parent / "reference/messages.md").read_text(encoding="utf-8")
    blocks = re.findall(r"```json\n(.*?)```", page, re.DOTALL)
    for name, block in zip(("input", "prediction", "reject"), blocks, strict=True):
        for line in block.splitlines():
            validator(name).validate(json.loads(line))
