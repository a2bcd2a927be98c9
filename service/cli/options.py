"""Flags that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option


class Start(StrEnum):
    earliest = "earliest"
    latest = "latest"


class Order(StrEnum):
    check = "check"
    time = "time"
    file = "file"


class DemoData(StrEnum):
    flights = "flights"
    fleet = "fleet"


FILE_HELP = "CSV, JSON Lines or ARFF, plain or gzipped; Parquet, a folder of it, or Arrow; - for standard input."

File = Annotated[Path, Argument(metavar="FILE", help=FILE_HELP, allow_dash=True)]
Config = Annotated[Path | None, Option(metavar="FILE", help="A TOML file of settings.")]
Servers = Annotated[
    str | None, Option(metavar="HOST:PORT", help="Kafka brokers, with commas; 127.0.0.1:9092 if not set.")
]
Registry = Annotated[str | None, Option(metavar="URL", help="A Schema Registry, for Avro and Protobuf.")]
Set = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Any setting of a model or a topic; repeat it for more."),
]
Prefix = Annotated[str | None, Option(metavar="TEXT", help="Begins the names of driftchain's topics and groups.")]
Model = Annotated[str | None, Option(metavar="NAME", help="The model, where the settings have several.")]
Step = Annotated[str | None, Option(metavar="1h|500", help="A step's length: event time, or a count of labels.")]
LabelDelay = Annotated[str | None, Option(metavar="1d|48", help="Hold each label back by event time, or by rows.")]
LabelWait = Annotated[str | None, Option(metavar="90d", help="How long an event waits for its label.")]
MaxWaiting = Annotated[int | None, Option(metavar="N", help="How many events may wait for a label at once.")]
Scratch = Annotated[
    Path | None, Option(metavar="DIR", help="A folder for the waiting events; a temporary one if not set.")
]
DryRun = Annotated[bool, Option("--dry-run", help="Say what would be kept and discarded, and change nothing.")]
Positive = Annotated[
    str | None, Option(metavar="CLASS", help="The class to rank and flag; the rarer of two if not set.")
]
Threshold = Annotated[float | None, Option(metavar="P", help="Flag an event above this probability.")]
FlagRate = Annotated[float | None, Option(metavar="SHARE", help="Or flag this share of the events, such as 0.01.")]
Reasons = Annotated[int | None, Option(metavar="N", help="Give so many reasons with each answer.")]
Entities = Annotated[
    str | None, Option(metavar="A,B", help='The id fields, if not those found by itself; "" for none.')
]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
Restart = Annotated[Start | None, Option(help="Read the input from here, not from the current offsets.")]

Id = Annotated[str | None, Option(metavar="FIELD", help='The field of unique ids; "" for none.')]
Stream = Annotated[str | None, Option(metavar="FIELD", help="The field that names the stream.")]
Time = Annotated[str | None, Option(metavar="FIELD", help="The field of event times.")]
Label = Annotated[str | None, Option(metavar="FIELD", help="The field to predict.")]
Use = Annotated[list[str] | None, Option(metavar="A,B", help="The only features to read; * matches any text.")]
Ignore = Annotated[list[str] | None, Option(metavar="A,B", help="Fields to drop.")]
Categories = Annotated[list[str] | None, Option(metavar="A,B", help="Numeric features that are codes, not amounts.")]
Compare = Annotated[str | None, Option(metavar="FIELD", help="Another model's probability, to score beside ours.")]
TimeFormat = Annotated[
    str | None, Option(metavar="FORMAT", help="day-first, month-first, s, ms, us, ns, excel or %d.%m.%Y.")
]
Decimal = Annotated[str | None, Option(metavar=".|,", help="The decimal mark, where 1,234 reads either way.")]
Delimiter = Annotated[
    str | None, Option(metavar="CHAR", help="A CSV file's delimiter, if its header does not show it.")
]
Encoding = Annotated[str, Option(metavar="NAME", help="The file's text encoding.")]
RowOrder = Annotated[
    Order,
    Option(
        help="check: stop if the rows are out of time order. time: sort them in memory. file: take them as they come.",
    ),
]
