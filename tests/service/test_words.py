"""Notes and lists of words."""

import numpy as np
from sklearn.metrics import roc_auc_score

from driftchain.service.engine.config import EngineConfig
from driftchain.service.engine.engine import Engine
from driftchain.service.engine.output import joined
from driftchain.streams.state.snapshots import Snapshot, seal, unseal
from tests.harness.notes import notes
from tests.streams.decoding import batch_from

NOTES = notes(3000, vocabulary=300, length=6, telling=0.3, strength=12)
LABELS = [label for _, label in NOTES]


def chances(output):
    return output.predictions.probabilities[:, output.predictions.classes.index(True)]


def test_a_note_is_read_by_its_words_and_named_as_the_reason():
    engine = Engine(EngineConfig(step=200, reasons=1))
    output = engine.process(
        batch_from([{"note": text, "x": n % 7, "label": label} for n, (text, label) in enumerate(NOTES)])
    )
    assert roc_auc_score(LABELS[1500:], chances(output)[1500:]) > 0.88
    assert engine.importance[0]["feature"] == "note"
    assert np.mean([bool(own) and own[0].feature == "note" for own in output.predictions.reasons[1500:]]) > 0.8


def test_a_list_with_many_items_takes_few_columns_and_neither_batches_nor_late_labels_nor_restarts_matter():
    records = []
    for n, (text, _) in enumerate(NOTES):
        records.append({"id": n, "features": {"tags": text.split(), "note": "so " * (n // 100) + "long"}})
        records += [{"id": n - 300, "label": LABELS[n - 300]}] * (n >= 300)
    config, batch, parts = EngineConfig(step=200), batch_from(records), []
    whole, engine = Engine(config).process(batch), Engine(config)
    for start in range(0, len(batch), 173):
        parts.append(engine.process(batch[start : start + 173]))
        engine = Engine(config, unseal(seal(Snapshot({}, engine.state())), Snapshot).state)
    assert np.array_equal(chances(joined(parts)), chances(whole))
    assert roc_auc_score(LABELS[1500:], chances(whole)[1500:]) > 0.8
    assert (engine.gauges()["columns"], engine.counts["cells_ignored"]) == (65, 0)
