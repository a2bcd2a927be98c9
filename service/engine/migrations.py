"""Brings snapshots and journal entries from each released format to the present one."""

import math
from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from driftchain.models.arrays import Ints, State, grown
from driftchain.models.online.standing import full_standings
from driftchain.service.engine.config import EngineConfig
from driftchain.service.engine.feedback.floods import Floods
from driftchain.service.engine.feedback.pacing import Pacing
from driftchain.service.engine.feedback.reviews import Reviews
from driftchain.service.engine.fingerprints import keys_of
from driftchain.service.engine.waiting import entry, ledger, pages
from driftchain.service.engine.waiting.changes import Changes
from driftchain.service.engine.waiting.join import NO_LIMIT
from driftchain.service.engine.waiting.served import ServedRows
from driftchain.service.monitoring.migrations import monitor_from_1
from driftchain.streams.batch import batch_of
from driftchain.streams.errors import UserError
from driftchain.streams.event import Event
from driftchain.streams.state.journal import Entry
from driftchain.streams.state.snapshots import FORMAT as STATE_FORMAT
from driftchain.streams.state.snapshots import Mark, format_of, unseal

__all__ = ["STATE_FORMAT", "migrated", "migrated_classifier", "read_entry"]

_INPUTS_OF_1 = [
    *("slow margin", "slow log odds", "bias", "fast margin", "stream offset", "twin", "tiles", "neighbours", "trees"),
    *("stream's last residuals", "stream's recent residuals", "recent residuals"),
    *("stream's last labels", "stream's recent labels", "recent labels"),
]


class _EntryOf1(msgspec.Struct):
    action: Any
    mark: Mark
    events: list[list[Any]] = []  # the first fields of Event
    config: dict[str, Any] = {}


def read_entry(sealed: bytes) -> Entry:
    if format_of(sealed) > 1:
        return unseal(sealed, Entry)
    old = unseal(sealed, _EntryOf1)
    return Entry(old.action, old.mark, batch_of([Event(*fields) for fields in old.events]), old.config)


def migrated(state: State, config: EngineConfig) -> State:
    """`config` is the one that it was saved with."""
    if state["format"] > STATE_FORMAT:
        raise UserError(f"the state has format {state['format']}, which needs a newer driftchain than this one")
    while state["format"] < STATE_FORMAT:
        state = {**_STEPS[state["format"]](state, config), "format": state["format"] + 1}
    return state


def migrated_classifier(pickled: dict[str, Any]) -> dict[str, Any]:
    """The attributes of a pickled `DriftChainClassifier`. Format 1's held an engine, and labels not yet sent to it."""
    if "_engine" not in pickled:
        return pickled
    from driftchain.service.engine.engine import Engine  # which imports this module

    kept = {name: pickled[name] for name in ("step", "features", "max_classes", "_classes")}
    settings = {"step": int(kept["step"]), "max_step_labels": int(kept["step"]), "max_classes": kept["max_classes"]}
    engine = Engine(EngineConfig(features=kept["features"], **settings), pickled["_engine"])
    # Events that brought their label all had the id 0, and would now be taken for repeats.
    engine.process(batch_of([replace(event, id=event.id or -n) for n, event in enumerate(pickled["_unsent"])]))
    return kept | {"_model": engine.state()["model"], "_waiting": {}}


def _from_1(state: State, config: EngineConfig) -> State:
    spellings, learner, clock, served = state["classes"], state["learner"], state["clock"], state["served"]
    counts = grown(state["baselines"]["class_counts"], len(spellings))[: len(spellings)]
    total, outputs = int(counts.sum()), len(learner["links"])
    open_labels, learned, classes = state["scheduler"]["counts"].tolist()
    seen, behind, ignored = clock["counts"].tolist()
    entries = _entries_from_1(state["join"], config)
    return {
        "counts": state["counts"],
        "model": {
            **{name: state[name] for name in ("features", "step", "records", "streams")},
            **dict.fromkeys(("memory", "explainer")),
            "rebuilt_at": learned,
            "review_at": 0,
            "offered_traits": np.zeros(0, np.int64),
            "buffer": {
                name: [[*part, *np.zeros((2, len(part[0]), 0), np.float32)] for part in parts]
                for name, parts in state["buffer"].items()
            },
            "events": state["counts"]["events"],
            "columns": {"slots": state["columns"], "admission": None},
            "classes": {
                "spellings": spellings,
                "modelled": list(range(learner["classes"])),
                "counts": counts,
                "seen_at": np.full(len(counts), total),
            },
            "scheduler": {
                "open_labels": open_labels,
                "labels": learned,
                "classes": classes,
                "opened_at": state["scheduler"]["opened_at"],
            },
            "ensemble": _ensemble_from_1(learner),
        },
        "waiting": {
            "clock": {
                "now": clock["now"],
                "recent": clock["recent"],
                "seen": seen,
                "behind": behind,
                "ignored": ignored,
            },
            "join": _join_from_1(state, entries, total, config),
            "store": _store_from_1(entries, _served_from_1(served, outputs, counts, clock["now"])),
            "hindsight": {"first": len(entries), "times": 0, "events": 0},
            "room": None,
        },
        "decisions": None,
        "stale_before": 0,
        "peers": None,
        "baselines": state["baselines"],
        "monitor": monitor_from_1(state["monitor"], state["counts"]["events"]),
    }


def _served_from_1(saved: State, outputs: int, class_counts: Ints, now: float) -> ServedRows:
    """The time and the classes' shares were not kept with each event, so all get those of the moment."""
    served, rows = ServedRows(outputs, len(_INPUTS_OF_1)), len(saved["streams"])
    for name in "cells", "streams", "known", "probabilities", "steps", "baselines":
        setattr(served, name, saved[name])
    served.probabilities = grown(served.probabilities, 0, len(class_counts))
    served.inputs = grown(saved["inputs"], 0, outputs)[:, :outputs]
    shares = (class_counts + 1) / (class_counts.sum() + max(len(class_counts), 2))
    served.shares = np.tile(grown(shares, served.probabilities.shape[1]).astype(np.float32), (rows, 1))
    served.times, (served.traits, served.words) = np.full(rows, now), np.zeros((2, rows, 0), np.float32)
    served.compared, served.flagged = np.full(rows, np.nan, np.float32), np.zeros(rows, bool)
    # All were answered before any alarm that is still to come.
    served.serials, served.answered_at = np.zeros(rows, np.int64), served.times
    served.ranks = served.lifts = np.full(rows, np.nan, np.float32)
    return served


def _store_from_1(entries: entry.Records, served: ServedRows) -> State:
    own = entries[entries["page"] == 0]
    numbers = own["number"][own["row"].argsort()]
    page = pages.packed(entries, pages.shape_of(served, _INPUTS_OF_1, 0), served, np.arange(len(own)), numbers)
    contents = [np.frombuffer(page, np.uint8)]
    return {"pages": np.zeros((1, 2), np.int64), "contents": contents, "serial": 1, "changes": Changes().state()}


def _ensemble_from_1(learner: State) -> State:
    blend, twins, staleness = learner["blend"], learner["twins"], learner["staleness"]
    means, covariances = map(np.array, zip(*learner["links"], strict=True))
    classes, outputs = max(learner["classes"], 2), len(means)
    labels, rebuilt_at, pause = staleness["counts"].tolist()
    return {
        **{name: learner[name] for name in ("classes", "trained", "scaling", "basis")},
        "expansion": learner["layout"],
        "units": None,
        "staleness": {
            "labels": labels,
            "rebuilt_at": rebuilt_at,
            "pause": pause,
            "valid_from": staleness["valid_from"],
            "category_share": float(staleness["category_share"][0]),
            "passes_over_rare": False,
        },
        "members": {
            "slow chain": {
                "means": means.astype(np.float32),
                "precisions": np.linalg.inv(covariances).astype(np.float32),
                "penalty": 1.0,
                "undrifted": 0,
            },
            "fast chain": learner["fast"],
            "stream offsets": learner["offsets"],
            "twins": twins | twins["rings"] | {"planes": grown(twins["planes"], 0, classes)},
            "tiles": learner["tiles"] | {"tenants": np.zeros(0, np.int64)},
            "neighbours": learner["neighbours"],
            "trees": learner["trees"],
            "running means": learner["recent"],
        },
        "blend": {
            **{name: blend[name] for name in ("weights", "gradient", "hessian")},
            "inputs": _INPUTS_OF_1,
            "exposure": np.zeros(len(_INPUTS_OF_1)),
            "labels": int(blend["labels"][0]),
            "long_run_variance": float(blend["errors"][0]),
            "plain_variance": float(blend["errors"][1]),
            "recent_errors": grown(blend["errors"][2:], classes)[:classes],
            # Among three or more classes the bias was the same for all, and so had no effect.
            "bias": np.full(outputs, float(outputs == 1), np.float32),
            "standings": full_standings(classes),
            "leans": False,
            "marked": [],
        },
        "spoiled": [],
        "rota": None,
        "thinning": None,
    }


def _entries_from_1(join: State, config: EngineConfig) -> entry.Records:
    """A spelling's number is that of its class. Of a settled event, only that it had some label was kept."""
    wait, listed = config.wait_seconds, list[tuple[Any, Any, dict[str, Any]]]()
    for age in "old", "new":
        for id, streams in _unpacked(join["settled"][age]).items():
            own = {"state": entry.SETTLED, "settled_at": len(listed), "is_scored": True}
            listed += [(id, stream, own) for stream in ([streams] if isinstance(streams, str) else streams)]
    waiting = sorted(enumerate(_unpacked(join["waiting"])), key=lambda each: each[1][3])
    for row, (id, stream, _, _, deadline, label, *_) in waiting:
        own = {"state": entry.OPEN, "since": deadline - wait, "label": label, "page": 0, "row": row}
        listed.append((id, stream, own))
    for (id, stream), (label, deadline) in _unpacked(join["early"]):
        listed.append((id, stream, {"state": entry.EARLY_LABEL, "since": deadline - wait, "label": label}))

    entries = np.zeros(len(listed), entry.ENTRY)
    defaults = {"content": entry.UNKNOWN_CONTENT, "since": math.nan, "delay": math.nan}
    for name, _ in entry.STORED_FIELDS:
        default = defaults.get(name, entry.NONE if name in ("page", "row", "label", "taught") else 0)
        entries[name] = [own.get(name, default) for _, _, own in listed]
    entries["number"], entries["since"][np.isinf(entries["since"])] = np.arange(len(listed)), math.nan
    entries["id"], entries["stream"] = (
        keys_of([id for id, _, _ in listed]),
        keys_of([name or "" for _, name, _ in listed]),
    )
    entries["stream"][[stream is None for _, stream, _ in listed]] = entry.ANY_STREAM
    return entries


def _join_from_1(state: State, entries: entry.Records, labels: int, config: EngineConfig) -> State:
    join, now = state["join"], state["clock"]["now"]
    times, states = np.array([] if math.isnan(now) else [now]), np.bincount(entries["state"], minlength=4).tolist()
    held = int(np.count_nonzero((entries["state"] == entry.OPEN) & (entries["label"] >= 0)))
    pacing, floods = Pacing(2, 0.0, config.unlabelled_as is not None), Floods()
    pacing.pace["events"], pacing.pace["labels"], pacing.pace["lessons"] = states[entry.OPEN], labels, labels
    floods.now["first_time"], floods.now["is_timed"] = (
        np.nanmin(np.append(entries["since"], [*times, 0.0][0])),
        len(times),
    )
    return {
        "spellings": state["classes"],
        "tallies": {
            "numbers": len(entries),
            **dict.fromkeys(("settled", "rows_from"), states[entry.SETTLED]),
            "ids_from": 0,
            "open": states[entry.OPEN],
            "unlabelled": states[entry.OPEN] - held,
            "held": held,
            "early_labels": states[entry.EARLY_LABEL],
        },
        "cursors": np.zeros(ledger.CURSORS, np.int64),
        "kinds": {
            "event_fields": [key[1:] for key in state["columns"]["names"] if key],
            "label_fields": [],
            "late_streams": [name for name in state["streams"]["names"] if name] * (join["number"] > 0),
            "has_seen_a_label": labels > 0,
        },
        "clock": {
            **dict.fromkeys(("until_renewal", "witnesses", "lead", "renewed_at", "outvoted_to"), 0),
            **{"usual": now, "times": times, "seen": len(times), "floor": -math.inf},
        },
        "rate": join["rate"],
        "room": NO_LIMIT,
        "pulled_in_at": 0,
        "now": 0.0 if math.isnan(now) else now,
        "heard": [0, 0],
        "pacing": pacing.state(0),
        "floods": floods.state(),
        "reviews": Reviews().state(),
    }


def _unpacked(part: Any) -> Any:
    return msgspec.msgpack.decode(part) if isinstance(part, bytes) else part


_STEPS: dict[int, Callable[[State, EngineConfig], State]] = {1: _from_1}
