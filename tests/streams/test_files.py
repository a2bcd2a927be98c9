import csv
import gzip
import io
import json
import random
import re
import tracemalloc
from itertools import zip_longest

import pytest

from driftchain.service.replay.time_order import in_time_order, sorted_by_time
from driftchain.streams.batch import batch_of, concatenated
from driftchain.streams.decode.decoder import Decoder
from driftchain.streams.decode.topics import TopicConfig
from driftchain.streams.errors import UserError
from driftchain.streams.event import EVENT, EVENT_OR_LABEL, Event
from driftchain.streams.files import csv_table, event_file
from driftchain.streams.files.event_file import EventFile
from driftchain.streams.messages import event_record
from tests.streams.decoding import decode_all

CLEAN = """stream,time,label,amount,card
007,2026-03-01,1,41.5,debit
Zürich,2026-03-02,0,1234.25,
007,2026-03-03,,,credit card
007,2026-03-13,0,-3,debit
"""
HEADER, *ROWS = CLEAN.splitlines(keepends=True)
DAY = [1772323200.0 + 86400 * day for day in range(13)]
EVENTS = [
    Event(0, "007", DAY[0], {"amount": 41.5, "card": "debit"}, 1),
    Event(1, "Zürich", DAY[1], {"amount": 1234.25, "card": None}, 0),
    Event(2, "007", DAY[2], {"amount": None, "card": "credit card"}),
    Event(3, "007", DAY[12], {"amount": -3.0, "card": "debit"}, 0),
]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def read(content, encoding="utf-8", on_refusal=None, **config):
        path = tmp_path / "events"
        path.write_bytes(content if isinstance(content, bytes) else content.encode(encoding))
        return list(
            concatenated(list(EventFile(path, TopicConfig(**config), encoding=encoding, on_refusal=on_refusal)))
        )

    return read


def indexed(name):
    return f"{name},{HEADER}" + "".join(f"{number},{row}" for number, row in enumerate(ROWS))


SAVED_AS = {
    "clean": CLEAN,
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    "bom": "\ufeff" + CLEAN,
    "accent apart": CLEAN.replace("ü", "u\u0308"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.strip(),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",", " , "),
    "quoted": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN),
    "semicolons and decimal commas": GERMAN,
    "grouped digits": GERMAN.replace("1234,25", "1.234,25"),
    "currency": CLEAN.replace("1234.25", '"$1,234.25"').replace(",-3,", ",($3.00),"),
    "sep line": "sep=;\n" + GERMAN,
    "NA": CLEAN.replace(",,,", ",NA,NA,").replace(",\n", ",NA\n"),
    "header case": CLEAN.replace("stream,time,label", " Stream ,TIME,Label"),
    "empty rows": "\n\n" + CLEAN.replace("\n", "\n\n,,,,\n"),
    "title": "Sales by stream, time and card\nExported 2026-03-14,,,,\n\n" + CLEAN,
    "dashes under the header": HEADER + "---,-,-,---,-\n" + "".join(ROWS),
    "comment header": "# " + CLEAN,
    "joined files": HEADER + ROWS[0] + "\ufeff" + HEADER + "".join(ROWS[1:]),
    "trailing delimiters": CLEAN.replace("\n", ",\n"),
    "empty ends left off": CLEAN.replace(",\n", "\n"),
    "day first": re.sub(r"2026-03-(\d\d)", r"\1/03/2026", CLEAN),
    "month first": re.sub(r"2026-03-0?(\d+)", r"3/\1/26", CLEAN),
    "labels as floats": re.sub(r",([01]),", r",\1.0,", CLEAN),
    **{f"index column {name!r}": indexed(name) for name in ("", "Unnamed: 0", "index")},
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_file_as_people_save_it_reads_as_the_clean_one(read, form):
    assert read(SAVED_AS[form]) == EVENTS


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_other_encodings_must_be_named(read, encoding):
    with pytest.raises(UserError, match="--encoding"):
        read(CLEAN.encode(encoding))
    assert read(CLEAN, encoding) == EVENTS


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("time,x\n01/02/2026,1\n02/03/2026,1\n", "line 2: .*day-first or month-first"),
        ("time,x\n46082,1\n46083,1\n", "excel or s"),
        ("label;x\n1;1,234\n0;7\n", "'1,234' .* set decimal"),
        ("label,x,x\n1,2,3\n", "2 columns are named 'x'"),
        ("label,Label\n1,2\n", "2 columns are named 'label'"),
        ("1,0.5,0.25\n0,0.5,0.75\n", "add a header"),
        ('label,x\n1,a\n1,"b\n0,c\n', "line 3: a quote is not closed"),
        ("", "nothing in it"),
        (HEADER, "no rows"),
        (b"PK\x03\x04\x14\x00", "Excel"),
        (b"PAR1\x15", "cut off or damaged"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "cut off"),
        (json.dumps([{"x": 1}], indent=1), "jq"),
        ("x" * 5_000_000, "line 1 is over"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_what_is_ambiguous_or_broken_names_its_cause(read, content, words):
    with pytest.raises(UserError, match=words):
        read(content, on_refusal=lambda line, refusal: None)


def test_settings_settle_what_is_ambiguous(read):
    assert read("time,x\n01/03/2026,1\n", time_format="day-first")[0].time == DAY[0]
    assert [read("label;x\n1;1,234\n", decimal=mark)[0].features["x"] for mark in ".,"] == [1234, 1.234]
    assert [event.features["x"] for event in read("label;x\n1;1.234\n0;2,5\n")] == [1234, 2.5]


def test_the_order_of_day_and_month_is_found_far_down(read):
    assert read("time,x\n" + "01/03/2026,1\n" * 9000 + "13/03/2026,1\n")[0].time == DAY[0]


@pytest.mark.parametrize(
    ("content", "names"),
    [
        ("Report for March, all stores\nshop;sum;churn\na;1,5;yes\nb;2,5;no\n", ["shop", "sum", "churn"]),
        ("Sold by,us\nYear,2026\n\nshop,sum,churn\na,1,yes\nb,2,no\n", ["shop", "sum", "churn"]),
        ("state,sum\nID,1.5\nOH,2.5\n", ["state", "sum"]),
        (",state,kind\n0,ID,a\n1,OH,b\n", ["state", "kind"]),
        ('12" pipes\n"sum,\nnet";x;label\n1;2;0\n1;2;0\n', ["sum, net", "x"]),
        ("Title\n0,1,label\n0.5,0.5,1\n0.5,0.5,1\n", ["0", "1"]),
        ("tags,label\na|b|c,yes\nd|e|f,no\n", ["tags"]),
    ],
)
def test_the_header_is_told_from_titles_and_values(read, content, names):
    assert [list(event.features) for event in read(content)] == [names, names]


def test_named_columns(read):
    config = {"id": "order no", "label": "returned", "stream": "shop", "categories": "zip", "ignore": "e*"}
    (event,) = read("Order No,Shop,Returned,zip,email\n00017,NA,none,02134,a@b\n", **config)
    assert event == Event("00017", "NA", None, {"zip": "#02134"}, "none")
    with pytest.raises(UserError, match=r"no column 'retured'; the columns are 'x', 'returned'"):
        read("x,returned\n1,0\n", label="retured")


def test_rows_that_are_no_events_are_rejected_by_line(read):
    content = "Title\n\nid,label,x\n,-,kg\na,1,1\nb,0,2,9\nc,1,3\nd,0,4\n(4 rows)\nTotal,2,10\n"
    refused = {}
    events = read(content, on_refusal=lambda line, refusal: refused.update({line: refusal.reason}))
    assert [event.id for event in events] == ["a", "c", "d"]
    assert list(refused) == [4, 6, 9, 10]
    assert all(word in refused[line] for line, word in ((4, "units"), (6, "4 cells"), (10, "totals")))


@pytest.mark.parametrize("seed", range(8))
def test_quoted_cells_and_line_numbers_survive_any_cut_of_the_text(read, monkeypatch, seed):
    rng, text, rows, bad_lines = random.Random(seed), io.StringIO(), [], []
    writer = csv.writer(text, quoting=rng.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]), lineterminator="\n")
    writer.writerow(["id", "note", "x", "more"])
    for number in range(400):
        notes = [
            "w" + "".join(rng.choices(['"', ",", "\n", " ", ', "', "a", "é"], k=rng.randrange(5))) + "w" for _ in "ab"
        ]
        row = [f"r{number}", notes[0], number, notes[1], "extra"][: rng.choice([4] * 20 + [2, 3, 5])]
        writer.writerow(row)
        if len(row) in (2, 5):
            bad_lines.append(text.getvalue().count("\n"))
        else:
            cells = [" ".join(cell.split()) if isinstance(cell, str) else cell for cell in row[1:]]
            rows.append((row[0], dict(zip_longest(["note", "x", "more"], cells))))
    monkeypatch.setattr(event_file, "_READ_BYTES", rng.randrange(400, 900))
    monkeypatch.setattr(csv_table, "_LEAST_LINES", 5)
    refused = []
    events = read(text.getvalue(), on_refusal=lambda line, refusal: refused.append(line))
    assert ([(event.id, event.features) for event in events], refused) == (rows, bad_lines)


def test_a_stray_quote_does_not_swallow_the_rows_up_to_the_next(read):
    with pytest.raises(UserError, match="line 3: a quote is not closed"):
        read('label,x\n1,a\n1,"b\n0,c\n1,"d"\n0,e\n')
    assert [event.features["x"] for event in read('label,x\n1, "a,b"\n1,12" pipe\n0,5"\n')] == ["a,b", '12" pipe', '5"']


@pytest.mark.parametrize(
    "text", ["+5", ".5", "5.", "1E3", "0x10", "1_0", "-inf", "nan", "NAN", "-NA", "1e999", "١", "1" * 70]
)
def test_a_column_of_numbers_reads_as_its_cells_do_among_text(read, text):
    assert read(f"x\n{text}\n1\n")[0] == read(f"x\n{text}\nword\n")[0]


def test_json_lines(read):
    lines = [
        b'\xef\xbb\xbf{"id": "a", "x": 1, "label": 0}\r\n\r\n',
        b'{"x": "caf\xe9"}\n',
        b'[{"x": NaN}, {"id": "a", "label": 1, "by": "z"}]\n',
        b'{"x": ',
    ]
    refused = []
    events = read(b"".join(lines), on_refusal=lambda line, refusal: refused.append(line))
    assert [(event.id, event.kind, event.label) for event in events] == [
        ("a", EVENT_OR_LABEL, 0),
        (2, EVENT, None),
        ("a", EVENT_OR_LABEL, 1),
    ]
    assert refused == [3, 5]


@pytest.mark.parametrize("content", [CLEAN, GERMAN, "time,label\n1,1\n", "time,id,label,c\n1.5,007,true,TRUE\n"])
def test_a_file_and_its_records_give_the_same_events(read, content):
    decoder = Decoder("default", TopicConfig())
    for event in read(content, categories="c"):
        key, value = event_record(event, TopicConfig())
        assert decode_all(decoder, [value], key) == [event]


def test_memory_does_not_grow_with_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(event_file, "_READ_BYTES", 1 << 16)

    def peak(rows):
        path = tmp_path / "events.csv"
        path.write_text("label,x,name\n" + "".join(f"1,{row}.5,name {row}\n" for row in range(rows)))
        tracemalloc.start()
        assert sum(map(len, EventFile(path))) == rows
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(44_000) < 1.3 * peak(22_000)


def at_hours(hours):
    return [batch_of([Event(row, "s", 3600.0 * hour, {}) for row, hour in enumerate(hours)])]


@pytest.mark.parametrize("hours", [[*range(50), *range(50)], range(100, 0, -1)], ids=["by stream", "newest first"])
def test_an_unsorted_file_is_refused_or_sorted(hours):
    with pytest.raises(UserError, match="--order time"):
        list(in_time_order(at_hours(hours), 3600))
    [batch] = in_time_order(sorted_by_time(at_hours(hours)), 0)
    assert list(batch) == sorted(at_hours(hours)[0], key=lambda event: event.time)


def test_jitter_and_lone_wrong_times_are_no_disorder():
    hours = [{0: 99_999, 30: -99_999}.get(row % 60, row / 10 + (-1) ** row * 0.4) for row in range(3000)]
    assert sum(map(len, in_time_order(at_hours(hours), 3600))) == 3000
