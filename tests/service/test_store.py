import errno
from pathlib import Path

import numpy as np
import pytest

from driftchain.service.engine import classes
from driftchain.service.engine.config import EngineConfig
from driftchain.service.engine.waiting import join, store
from driftchain.streams.state import scratch, shelf
from driftchain.streams.state.scratch import ScratchArray, own_folder
from driftchain.streams.state.shelf import Shelf
from driftchain.streams.state.snapshots import Damaged, seal, unseal
from tests.service.drifting import START, EventEngine, Transcript, engine, event, eventful_records, label
from tests.service.test_engine import cut, troubled_records


class Archive:
    def __init__(self):
        self.pages, self.fetched = {}, 0

    def add(self, name, content):
        self.pages[name] = content
        return 0

    def fetch(self, pages):
        self.fetched += len(pages)
        return ((page, self.pages[page.name]) for page in pages)


def on_disk(folder, archive=None, state=None, **settings):
    return EventEngine(EngineConfig(**settings), state, shelf=Shelf(folder, archive))


def named(model):
    return unseal(seal(model.state(waiting="named")), dict)


@pytest.fixture
def small_windows(monkeypatch):
    monkeypatch.setattr(join, "CORRECTABLE", 150)
    monkeypatch.setattr(join, "REMEMBERED", 400)
    monkeypatch.setattr(classes, "IDLE_PER_LABEL", 200)


def spill_always(monkeypatch):
    for name, value in {"ROWS_IN_MEMORY": 0, "PAGE_BYTES": 20_000, "SMALLEST_PAGE": 4000}.items():
        monkeypatch.setattr(store, name, value)
    monkeypatch.setattr(scratch, "MOST_BYTES_IN_MEMORY", 0)


def cut_short(file, random):
    file.write_bytes(file.read_bytes()[: random.integers(file.stat().st_size or 1)])


def flip_a_bit(file, random):
    content = bytearray(file.read_bytes() or b" ")
    content[random.integers(len(content))] ^= 4
    file.write_bytes(content)


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {"max_columns": 12, "max_streams": 4},
        {"label_wait": "5h", "unlabelled_as": "no", "max_columns": 24},
        {"label_wait": "30m", "max_waiting": 30, "entities": ["colour"]},
    ],
)
def test_neither_pages_nor_harm_to_the_disk_change_any_output(settings, small_windows, monkeypatch, tmp_path):
    records, random, archive = troubled_records(1), np.random.default_rng(0), Archive()
    whole = Transcript().feed(in_memory := engine(**settings), records)
    spill_always(monkeypatch)
    model, pieces = on_disk(tmp_path, archive, **settings), Transcript()
    for number, batch in enumerate(cut(records, 0, 90)):
        pieces.feed(model, batch)
        state = named(model)
        for file in tmp_path.glob("*.page"):
            if (harm := random.integers(12)) < 3:
                [cut_short, flip_a_bit, lambda file, _: file.unlink()][harm](file, random)
        model = on_disk(tmp_path, archive, state, **settings) if number % 6 == 0 else model
    pieces.assert_same_as(whole)
    assert model.counts == in_memory.counts
    assert archive.fetched > 20 and len(model.pages) < len(archive.pages) / 3


def test_with_no_archive_a_damaged_page_is_an_error_and_never_a_lesson(tmp_path):
    (model := on_disk(tmp_path)).process([event(n) for n in range(100)])
    named(model)
    [page] = tmp_path.glob("*.page")
    page.write_bytes(page.read_bytes()[:-40] + bytes(40))
    with pytest.raises(Damaged, match="missing or altered"):
        model.process([label(99, "a")])


@pytest.mark.parametrize("archive", [None, Archive()], ids=["backtest", "serve"])
def test_a_full_disk_changes_no_answer(archive, monkeypatch, tmp_path, caplog):
    def no_space(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    records = eventful_records(2, 6000)
    whole, pieces = Transcript().feed(engine(), records), Transcript()
    spill_always(monkeypatch)
    model = on_disk(tmp_path, archive)
    pieces.feed(model, records[:4500])
    monkeypatch.setattr(shelf, "BYTES_OFF_DISK", 100_000)
    monkeypatch.setattr(Path, "write_bytes", no_space)
    monkeypatch.setattr(scratch, "_reserve", no_space)
    for batch in cut(records[4500:], 0, 10):
        pieces.feed(model, batch)
        named(model)
    pieces.assert_same_as(whole)
    assert caplog.text.count("No space left") == 1
    assert model.shelf.room() <= model.shelf.bytes_on_disk


def waiting(count, start=0):
    return [event(n, time=START + n, x=n % 7, y=n % 5) for n in range(start, start + count)]


def test_a_snapshot_does_not_grow_with_the_waiting_events(tmp_path):
    model = on_disk(tmp_path)
    model.process(waiting(20_000))
    size = len(seal(model.state(waiting="named")))
    model.process(waiting(130_000, 20_000))
    assert len(seal(model.state(waiting="named"))) < size + 2000
    model.process([label(n, n % 7 > 3) for n in range(0, 150_000, 15)])
    assert (model.counts["labels_learned"], model.counts["events_sampled_out"]) == (10_000, 0)


def test_a_few_events_that_never_get_a_label_do_not_keep_the_whole_log(small_windows, monkeypatch, tmp_path):
    spill_always(monkeypatch)
    model = on_disk(tmp_path, features="linear")
    model.process([event(n, n % 2 if n % 100 else None, time=START + n, x=n % 2) for n in range(41_000)])
    assert model.gauges()["waiting_events"] == 410
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) == model.gauges()["waiting_bytes"] < 500_000
    model.process([label(n, 0) for n in range(0, 41_000, 100)])
    assert model.counts["labels_learned"] == 41_000


def test_past_the_room_on_disk_an_even_sample_waits(monkeypatch):
    monkeypatch.setattr(store, "LEAST_ROOM", 0)
    model, records = engine(label_wait="20000s", features="linear"), []
    model.room = 2_000_000
    for n, each in enumerate(waiting(60_000)):
        records += [each, *[label(n - 100, "fast")] * (n % 4 == 0), *[label(n - 15_000, "slow")] * (n % 4 == 1)]
    output = model.process(records)
    late = np.concatenate([part.labels[part.dates.times > START + 35_000] for part in output.scored])
    assert len(output.predictions.positions) == 60_000 and model.counts["events_sampled_out"] > 30_000
    assert late.mean() == pytest.approx(0.5, abs=0.05) and 0.8 < model.fullness <= 1


def test_a_smaller_disk_stops_the_growth_and_keeps_what_waits(monkeypatch):
    monkeypatch.setattr(store, "LEAST_ROOM", 0)
    (model := engine()).process(waiting(40_000))
    model.room = 100_000
    model.process(waiting(20_000, 40_000))
    assert 38_000 < model.gauges()["waiting_events"] < 48_000 and model.fullness > 0.8


def test_an_id_that_every_event_shares_keeps_no_long_chain():
    model = engine(features="linear")
    model.process([event("same", n % 2, x=float(n)) for n in range(20_000)])
    assert model.counts["labels_learned"] == 20_000
    assert np.count_nonzero(model.store.ledger.are_live(model.store.ledger.entries)) == 2


def test_spellings_of_early_labels_are_given_up_with_them():
    model = engine(max_waiting=100)
    model.process([label(n, f"order {n}") for n in range(30_000)] + [event(29_999)])
    assert model.classes == ["order 29999"]
    assert len(list(filter(None, model.state()["waiting"]["join"]["spellings"]))) < 10_000


def test_an_array_keeps_its_items_as_it_moves_to_the_disk_and_grows_there(monkeypatch, tmp_path):
    monkeypatch.setattr(scratch, "MOST_BYTES_IN_MEMORY", 1000)
    array = ScratchArray(np.dtype("i8"), tmp_path)
    for count in 100, 1000, 100_000:
        had = len(array.items)
        array.grow(count)
        array.items[had:] = np.arange(had, count)
        array.leave_memory()
    assert array.items.tolist() == list(range(100_000)) and not list(tmp_path.iterdir())


def test_two_processes_never_share_a_folder_and_the_next_gets_the_first_one(tmp_path):
    with own_folder(tmp_path, "m") as first, own_folder(tmp_path, "m") as second:
        assert first != second and first.stat().st_mode & 0o077 == 0
    with own_folder(tmp_path, "m") as again:
        assert again == first


def test_a_scratch_folder_that_cannot_be_made_is_a_warning(tmp_path, caplog):
    (tmp_path / "file").touch()
    with own_folder(tmp_path / "file", "m") as folder:
        assert folder is None and "--scratch" in caplog.text
