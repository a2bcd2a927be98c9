import numpy as np
import pytest

from driftchain.service.engine.migrations import read_entry
from driftchain.streams.batch import batch_of
from driftchain.streams.errors import UserError
from driftchain.streams.event import Event
from driftchain.streams.records import Record
from driftchain.streams.state import chunks, snapshots
from driftchain.streams.state.journal import Entry
from driftchain.streams.state.snapshots import Damaged, Mark, Snapshot, seal, unseal

ARRAYS = [
    np.arange(12.0).reshape(3, 4).T,
    np.arange(10, dtype=np.int32)[::3],
    np.array([True, False, True]),
    np.zeros((0, 5), np.float32),
    np.array(np.nan),
    np.array([2**64 - 1], np.uint64),
]


def test_state_comes_back_as_it_was():
    plain = {"none": None, "flag": True, "one": 1, "float": 1.0, "far": -np.inf, "text": "é", "bytes": b"\0", "l": [[]]}
    state = unseal(seal(Snapshot({}, {"plain": plain, "arrays": ARRAYS, "scalar": np.int64(3)})), Snapshot).state
    assert repr(state["plain"]) == repr(plain)
    assert state["scalar"] == 3
    for restored, original in zip(state["arrays"], ARRAYS, strict=True):
        np.testing.assert_array_equal(restored, original, strict=True)


def test_objects_are_refused_rather_than_pickled():
    for value in object(), np.array([object()]):
        with pytest.raises(TypeError, match="state cannot hold"):
            seal({"value": value})


def test_every_cut_and_every_changed_byte_is_noticed():
    sealed = seal(Snapshot({}, {"arrays": ARRAYS}))
    for at in range(len(sealed)):
        for damaged in sealed[:at], sealed[:at] + bytes([sealed[at] ^ 4]) + sealed[at + 1 :]:
            with pytest.raises(Damaged):
                unseal(damaged, Snapshot)


def test_a_newer_format_is_not_taken_for_damage(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(snapshots, "FORMAT", snapshots.FORMAT + 1)
        sealed = seal(Snapshot({}, {}))
    with pytest.raises(UserError, match="needs a newer driftchain") as caught:
        unseal(sealed, Snapshot)
    assert not isinstance(caught.value, Damaged)


def test_the_journal_keeps_every_cell_and_the_type_of_every_label():
    events = [Event(2**63 - 1, "s", None, {"c": 1.0, "d": "1", "e": None}, n) for n in (True, 1, 1.0)]
    assert repr(list(read_entry(seal(Entry("process", Mark(1, 0, 0, 0, {}), batch_of(events)))).batch)) == repr(events)


def assembled(messages):
    records = (Record("t", 0, offset, 0, *message) for offset, message in enumerate(messages))
    return [(whole.kind, whole.sequence, whole.content) for whole in chunks.assemble(records)]


def test_chunks_are_joined_across_other_kinds_and_never_across_a_crash(monkeypatch):
    monkeypatch.setattr(chunks, "MAX_MESSAGE_BYTES", 2)
    first, again, entry = (
        chunks.split("snapshot", 7, b"abcde"),
        chunks.split("snapshot", 7, b"ABCDE"),
        chunks.split("journal", 8, b"xyz"),
    )
    assert assembled([first[0], *entry, *first[1:]]) == [("journal", 8, b"xyz"), ("snapshot", 7, b"abcde")]
    assert assembled([*first[:2], *again]) == [("snapshot", 7, None), ("snapshot", 7, b"ABCDE")]
    assert assembled([first[0], first[2]]) == assembled(first[1:]) == assembled(first[:2]) == [("snapshot", 7, None)]
    assert assembled([(None, b"?")]) == [("foreign", 0, None)]
