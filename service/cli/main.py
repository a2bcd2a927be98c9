"""The command line. Each command imports its work when it runs, so that `--help` is instant."""

import gc
import io
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Exit, Option, Typer

from driftchain.service.cli import options as flag
from driftchain.streams.errors import UserError

if TYPE_CHECKING:
    from driftchain.service.config import Settings
    from driftchain.service.replay.source import Reading

# Plain help and plain tracebacks: rich takes longer to import than all the rest, and would print local variables.
_STYLE: dict[str, Any] = {"no_args_is_help": True, "rich_markup_mode": None, "pretty_exceptions_enable": False}
app = Typer(add_completion=False, context_settings={"help_option_names": ["-h", "--help"]}, **_STYLE)
state = Typer(help="List, save, load or undo the models' state in Kafka.", **_STYLE)
app.add_typer(state, name="state")


def main() -> None:
    # Events hold no cycles, yet by default each batch of them sets off many collections: a tenth of a backtest.
    gc.set_threshold(100_000, 20, 20)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name that the terminal cannot show is no failure
    try:
        app(prog_name="driftchain")
    except UserError as error:
        print(f"driftchain: {error}", file=sys.stderr)
        sys.exit(2)
    except OSError as error:
        print(f"driftchain: {error}", file=sys.stderr)
        sys.exit(1)
    finally:
        gc.freeze()  # or the interpreter would spend a quarter of a second looking for garbage as it ends


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"driftchain {version('driftchain')}")
        raise Exit


@app.callback()
def _root(
    version: Annotated[bool, Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Keeps classifiers right while the world drifts."""
    # Before numpy loads: BLAS would otherwise start a thread for each core, which only slows matrices of this size.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@app.command()
def serve(
    context: Context,
    config: flag.Config = None,
    bootstrap_servers: flag.Servers = None,
    schema_registry: flag.Registry = None,
    topic: Annotated[list[str] | None, Option(metavar="NAME", help="An input topic; repeat it for more.")] = None,
    model: Annotated[list[str] | None, Option(metavar="NAME", help="Serve only this model; repeat for more.")] = None,
    step: flag.Step = None,
    positive: flag.Positive = None,
    threshold: flag.Threshold = None,
    flag_rate: flag.FlagRate = None,
    reasons: flag.Reasons = None,
    entities: flag.Entities = None,
    start: Annotated[flag.Start | None, Option(help="Where a new model starts to read.")] = None,
    idle_ticks: Annotated[bool | None, Option(help="Whether a step also closes when no input comes.")] = None,
    prefix: flag.Prefix = None,
    scratch: flag.Scratch = None,
    metrics_host: Annotated[str | None, Option(metavar="HOST", help="127.0.0.1 if not set.")] = None,
    metrics_port: Annotated[int | None, Option(metavar="PORT", help="9464 if not set.")] = None,
    api_port: Annotated[int | None, Option(metavar="PORT", help="Also score over HTTP, on this port.")] = None,
    api_host: Annotated[str | None, Option(metavar="HOST", help="127.0.0.1 if not set; others need a token.")] = None,
    log_level: Annotated[str | None, Option(metavar="LEVEL", help="debug, info, warning or error.")] = None,
    log_format: Annotated[str | None, Option(metavar="FORMAT", help="auto, json or text.")] = None,
) -> None:
    """Predict and learn from Kafka topics until stopped."""
    settings = _settings(
        config,
        bootstrap_servers=bootstrap_servers,
        schema_registry=schema_registry,
        topics=topic,
        model=model,
        step=step,
        start=start and start.value,
        idle_ticks=idle_ticks,
        prefix=prefix,
        scratch=scratch,
        metrics_host=metrics_host,
        metrics_port=metrics_port,
        api_port=api_port,
        api_host=api_host,
        log_level=log_level,
        log_format=log_format,
        **_decisions(context),
    )
    from driftchain.service.cli.serve import run

    run(settings)


@app.command()
def send(
    context: Context,
    file: flag.File,
    topic: Annotated[str, Option(metavar="NAME", help="The topic to write to; it is created if absent.")],
    config: flag.Config = None,
    bootstrap_servers: flag.Servers = None,
    rate: Annotated[float | None, Option(min=0, metavar="N", help="Events a second; unlimited if not set.")] = None,
    label_delay: flag.LabelDelay = None,
    label_wait: flag.LabelWait = None,
    max_waiting: flag.MaxWaiting = None,
    assignments: flag.Set = None,
    per_record: Annotated[int, Option(min=1, max=10_000, metavar="N", help="Send arrays of so many events.")] = 1,
    id: flag.Id = None,
    stream: flag.Stream = None,
    time: flag.Time = None,
    label: flag.Label = None,
    use: flag.Use = None,
    ignore: flag.Ignore = None,
    categories: flag.Categories = None,
    compare: flag.Compare = None,
    time_format: flag.TimeFormat = None,
    decimal: flag.Decimal = None,
    delimiter: flag.Delimiter = None,
    encoding: flag.Encoding = "utf-8",
    order: flag.RowOrder = flag.Order.check,
) -> None:
    """Write a file's events to a topic."""
    from driftchain.service.cli.send import run

    limits = {"label_wait": label_wait, "max_waiting": max_waiting, "assigned": _assigned(context, of_topic=False)}
    settings = _settings(config, bootstrap_servers=bootstrap_servers, **limits)
    run(file, settings, topic, _reading(context), label_delay, rate, per_record)


@app.command()
def backtest(
    context: Context,
    file: flag.File,
    config: flag.Config = None,
    model: flag.Model = None,
    topic: Annotated[str | None, Option(metavar="NAME", help="Read the file as this topic is read.")] = None,
    step: flag.Step = None,
    label_delay: flag.LabelDelay = None,
    label_wait: flag.LabelWait = None,
    max_waiting: flag.MaxWaiting = None,
    scratch: flag.Scratch = None,
    positive: flag.Positive = None,
    threshold: flag.Threshold = None,
    flag_rate: flag.FlagRate = None,
    reasons: flag.Reasons = None,
    entities: flag.Entities = None,
    predictions: Annotated[Path | None, Option(metavar="OUT.jsonl", help="Write the predictions here.")] = None,
    drift: Annotated[Path | None, Option(metavar="OUT.jsonl", help="Write the drift messages here.")] = None,
    report: Annotated[Path | None, Option(metavar="OUT.html", help="Write a report here.")] = None,
    save_state: Annotated[Path | None, Option(metavar="OUT", help="Save the model for `state import`.")] = None,
    load_state: Annotated[Path | None, Option(metavar="FILE", help="Go on from a saved model.")] = None,
    assignments: flag.Set = None,
    as_json: flag.Json = False,
    id: flag.Id = None,
    stream: flag.Stream = None,
    time: flag.Time = None,
    label: flag.Label = None,
    use: flag.Use = None,
    ignore: flag.Ignore = None,
    categories: flag.Categories = None,
    compare: flag.Compare = None,
    time_format: flag.TimeFormat = None,
    decimal: flag.Decimal = None,
    delimiter: flag.Delimiter = None,
    encoding: flag.Encoding = "utf-8",
    order: flag.RowOrder = flag.Order.check,
) -> None:
    """Replay a file with no broker, and score the predictions."""
    settings = _settings(
        config,
        model=model,
        step=step,
        label_wait=label_wait,
        max_waiting=max_waiting,
        scratch=scratch,
        **_decisions(context),
        assigned=_assigned(context, of_topic=False),
    )
    from driftchain.service.cli.backtest import Outputs, run

    outputs = Outputs(predictions, drift, report, save_state)
    config_of_model = settings.one_model()[1]
    run(file, config_of_model, topic, _reading(context), label_delay, outputs, as_json, settings.scratch, load_state)


@app.command()
def check(
    context: Context,
    file: Annotated[Path | None, Argument(metavar="[FILE]", help=flag.FILE_HELP, allow_dash=True)] = None,
    topic: Annotated[
        list[str] | None, Option(metavar="NAME", help="A topic to sample; all the model's if not set.")
    ] = None,
    config: flag.Config = None,
    bootstrap_servers: flag.Servers = None,
    schema_registry: flag.Registry = None,
    model: flag.Model = None,
    assignments: flag.Set = None,
    limit: Annotated[int, Option(min=1, metavar="N", help="Rows to read, or records from each topic.")] = 10_000,
    as_json: flag.Json = False,
    id: flag.Id = None,
    stream: flag.Stream = None,
    time: flag.Time = None,
    label: flag.Label = None,
    use: flag.Use = None,
    ignore: flag.Ignore = None,
    categories: flag.Categories = None,
    compare: flag.Compare = None,
    time_format: flag.TimeFormat = None,
    decimal: flag.Decimal = None,
    delimiter: flag.Delimiter = None,
    encoding: flag.Encoding = "utf-8",
) -> None:
    """Show how a file or topics would be read. Writes nothing."""
    from driftchain.service.cli.check import run

    kafka = {"bootstrap_servers": bootstrap_servers, "schema_registry": schema_registry}
    settings = _settings(config, **kafka, model=model, assigned=_assigned(context, of_topic=False))
    run(file, settings, topic or [], _reading(context), limit, as_json)


@app.command()
def report(
    out: Annotated[Path, Argument(metavar="OUT.html", help="Where to write it.")],
    since: Annotated[
        str | None, Option(metavar="7d|TIME", help="How long before the newest event, or a time; all if not set.")
    ] = None,
    config: flag.Config = None,
    bootstrap_servers: flag.Servers = None,
    prefix: flag.Prefix = None,
    model: flag.Model = None,
) -> None:
    """Write a page on how a live model has been doing."""
    from driftchain.service.cli.report import run

    run(_settings(config, bootstrap_servers=bootstrap_servers, prefix=prefix, model=model), out, since)


@app.command()
def demo(
    data: Annotated[
        flag.DemoData, Option(help="A slice of real flights, or a generated fleet with three drifts at stated times.")
    ] = flag.DemoData.flights,
    seconds: Annotated[float, Option(min=0, help="How long the play takes; 0 is as fast as possible.")] = 20,
    report: Annotated[Path, Option(metavar="OUT.html", help="Where the report goes.")] = Path("driftchain-demo.html"),
    metrics_port: Annotated[int, Option(min=0, max=65535, help="Any free port is used if this one is taken.")] = 9464,
    emit: Annotated[
        bool, Option("--emit", help="Print the events as JSON Lines, for `send -`. Into a pipe, the fleet repeats.")
    ] = False,
    seed: Annotated[int, Option(min=0, help="The fleet's random seed.")] = 0,
) -> None:
    """Run the whole service with no broker, on sample data."""
    from driftchain.service.cli.demo import run

    run(data.value, seconds, report, metrics_port, emit, seed)


@state.command("list")
def list_models(
    config: flag.Config = None,
    bootstrap_servers: flag.Servers = None,
    prefix: flag.Prefix = None,
    model: flag.Model = None,
    as_json: flag.Json = False,
) -> None:
    """Show each model's snapshots and owner."""
    from driftchain.service.cli import state

    state.list_models(_settings(config, bootstrap_servers=bootstrap_servers, prefix=prefix, model=model), as_json)


@state.command("export")
def export_state(
    file: Annotated[Path, Argument(metavar="FILE", help="Where to write it.")],
    config: flag.Config = None,
    bootstrap_servers: flag.Servers = None,
    prefix: flag.Prefix = None,
    model: flag.Model = None,
) -> None:
    """Save a model's state to a file."""
    from driftchain.service.cli import state

    state.export_state(_settings(config, bootstrap_servers=bootstrap_servers, prefix=prefix, model=model), file)


@state.command("import")
def import_state(
    file: Annotated[Path, Argument(metavar="FILE", help="From `state export` or `backtest --save-state`.")],
    config: flag.Config = None,
    bootstrap_servers: flag.Servers = None,
    prefix: flag.Prefix = None,
    model: flag.Model = None,
    start: flag.Restart = None,
    dry_run: flag.DryRun = False,
) -> None:
    """Replace a model's state with a file's."""
    from driftchain.service.cli import state

    settings = _settings(config, bootstrap_servers=bootstrap_servers, prefix=prefix, model=model)
    state.import_state(settings, file, start.value if start else None, dry_run)


@state.command()
def rollback(
    to: Annotated[
        str, Option(metavar="1h|TIME", help="How long ago, or a time; the snapshot at or before it is used.")
    ],
    config: flag.Config = None,
    bootstrap_servers: flag.Servers = None,
    prefix: flag.Prefix = None,
    model: flag.Model = None,
    start: flag.Restart = None,
    dry_run: flag.DryRun = False,
) -> None:
    """Return a model to an earlier snapshot."""
    from driftchain.service.cli import state

    settings = _settings(config, bootstrap_servers=bootstrap_servers, prefix=prefix, model=model)
    state.rollback(settings, to, start.value if start else None, dry_run)


@state.command()
def reset(
    config: flag.Config = None,
    bootstrap_servers: flag.Servers = None,
    prefix: flag.Prefix = None,
    model: flag.Model = None,
    start: flag.Restart = None,
    dry_run: flag.DryRun = False,
) -> None:
    """Make a model forget all that it has learned."""
    from driftchain.service.cli import state

    settings = _settings(config, bootstrap_servers=bootstrap_servers, prefix=prefix, model=model)
    state.reset(settings, start.value if start else None, dry_run)


def _settings(config: Path | None, **flags: Any) -> Settings:
    from driftchain.service.config import load_settings

    return load_settings(config, **flags)


def _decisions(context: Context) -> dict[str, Any]:
    return {name: context.params[name] for name in ("positive", "threshold", "flag_rate", "reasons", "entities")}


def _assigned(context: Context, of_topic: bool) -> dict[str, Any]:
    from driftchain.service.config import is_of_topic, read_assignments

    assigned = read_assignments(context.params.get("assignments") or ())
    return {name: value for name, value in assigned.items() if is_of_topic(name, value) == of_topic}


def _reading(context: Context) -> Reading:
    """Gathers the flags that `send`, `backtest` and `check` share."""
    from driftchain.service.replay.source import Reading

    given = context.params
    fields = {name: given[name] for name in ("id", "stream", "time", "label", "compare", "time_format", "decimal")}
    fields |= {name: ",".join(given[name]) for name in ("use", "ignore", "categories") if given[name]}
    fields = {name: value for name, value in fields.items() if value is not None}
    return Reading(
        fields | _assigned(context, of_topic=True), given["encoding"], given["delimiter"], given.get("order", "file")
    )
