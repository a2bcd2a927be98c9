"""Records that can be events or label messages, as a topic, a file and `check` each read them."""

import json

import pytest

from tests.service.commands import as_json
from tests.service.drifting import engine
from tests.streams.decoding import batch_from

LABELLED = [{"id": n, "amount": n, "label": n % 2} for n in range(4)]
WAITING = [{"id": n, "amount": n} for n in range(4)]
JOINED = [*WAITING, {"id": 0, "label": 1}]

# Each has its records, the ids that are answered, the labels that are learned, and the records that are rejected.
CASES = {
    "a renamed field": ([*LABELLED, {"id": 9, "total": 3, "label": 1}], [0, 1, 2, 3, 9], 5, 0),
    "a renamed field and an id used again": ([*LABELLED, {"id": 1, "total": 3, "label": 1}], [0, 1, 2, 3, 1], 5, 0),
    "only text, with ids used again": ([{"id": 1, "card": card, "label": 1} for card in "abc"], [1, 1, 1], 3, 0),
    "a new kind of stream": ([*WAITING, {"id": 1, "stream": "b", "card": "x", "label": 1}], [0, 1, 2, 3, 1], 1, 0),
    "new fields while labels come late": ([*JOINED, {"id": 9, "total": 3, "label": 1}], [0, 1, 2, 3, 9], 2, 0),
    "a label with null features": ([*WAITING, {"id": 1, "amount": None, "time": None, "label": 1}], [0, 1, 2, 3], 1, 0),
    "the same in an object": ([*WAITING, {"id": 1, "features": {"amount": None}, "label": 1}], [0, 1, 2, 3], 1, 0),
    "an early label with null features": (
        [*WAITING, *({"id": n, "amount": None, "label": 1} for n in (0, 9)), {"id": 9, "amount": 1}],
        *([0, 1, 2, 3, 9], 2, 0),
    ),
    "an empty row": ([{"id": 9, "amount": None, "label": 1}, *LABELLED], [9, 0, 1, 2, 3], 5, 0),
    "labels with fields of their own, one early": (
        [*WAITING, *({"id": n, "refund": 5, "label": 1} for n in (0, 9)), {"id": 9, "amount": 1}],
        *([0, 1, 2, 3, 9], 2, 0),
    ),
    "a second label with a note": ([*LABELLED, {"id": 1, "by": "review", "label": 1}], [0, 1, 2, 3], 4, 0),
    "a first label that is early": (
        [*WAITING, {"id": 9, "by": "review", "label": 1}, {"id": 9, "amount": 1}],
        *([0, 1, 2, 3, 9], 1, 1),
    ),
    "a label before any event does not turn the later ones into events": (
        [{"id": 9, "by": "review", "label": 1}, *WAITING, {"id": 0, "by": "review", "label": 1}],
        *([9, 0, 1, 2, 3], 2, 0),
    ),
}


@pytest.mark.parametrize(("records", "answered", "learned", "rejected"), CASES.values(), ids=CASES)
def test_each_is_answered_joined_or_rejected_alike_everywhere(tmp_path, records, answered, learned, rejected):
    for size in 1, len(records):
        events, model, ids, codes = batch_from(records, "default"), engine(), [], []
        for batch in (events[start : start + size] for start in range(0, len(events), size)):
            output = model.process(batch)
            ids += [batch.ids[position] for position in output.predictions.positions]
            codes += [refusal.code for _, refusal in output.refusals]
        assert (ids, model.counts["labels_learned"], codes) == (answered, learned, ["ambiguous_record"] * rejected)

    (file := tmp_path / "records.jsonl").write_text("\n".join(map(json.dumps, records)))
    summary = as_json("backtest", file)
    assert (summary["events"], summary["scored"] + summary["unanswered"], summary["rejected"]) == (
        len(answered),
        learned,
        rejected,
    )
    assert as_json("check", file)["events"] == len(answered)


def test_a_table_row_with_only_an_id_and_a_label_is_that_events_label(tmp_path):
    (file := tmp_path / "rows.csv").write_text("id,amount,card,label\n1,5,a,\n2,6,b,\n1,,,yes\n3,7,a,no\n")
    summary = as_json("backtest", file)
    assert (summary["events"], summary["scored"] + summary["unanswered"]) == (3, 2)
