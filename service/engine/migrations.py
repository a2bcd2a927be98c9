"""Brings snapshots and journal entries from each released format to the present one."""

import math
from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from driftchain.models.arrays import Ints, State, grown
from driftchain.models.online.standing import full_standings
from driftchain.service.engine import ledger
from driftchain.service.engine.config import EngineConfig
from driftchain.service.engine.fingerprints import keys_of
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


def migrated(state: State) -> State:
    if state["format"] > STATE_FORMAT:
        raise UserError(f"the state has format {state['format']}, which needs a newer driftchain than this one")
    while state["format"] < STATE_FORMAT:
        state = {**_STEPS[state["format"]](state), "format": state["format"] + 1}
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


def _from_1(state: State) -> State:
    spellings, learner, clock, served = state["classes"], state["learner"], state["clock"], state["served"]
    counts = grown(state["baselines"]["class_counts"], len(spellings))[: len(spellings)]
    total, outputs = int(counts.sum()), len(learner["links"])
    open_labels, learned, classes = state["scheduler"]["counts"].tolist()
    seen, behind, ignored = clock["counts"].tolist()
    return {
        "counts": state["counts"],
        "model": {
            **{name: state[name] for name in ("features", "step", "records", "streams")},
            **dict.fromkeys(("memory", "explainer")),
            "rebuilt_at": learned,
            "review_at": 0,
            "offered_traits": np.zeros(0, np.int64),
            "buffer": {
                name: [[*part, np.zeros((len(part[0]), 0), np.float32)] for part in parts]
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
        "clock": {"now": clock["now"], "recent": clock["recent"], "seen": seen, "behind": behind, "ignored": ignored},
        "join": _join_from_1(state, total > 0),
        "served": _served_from_1(served, outputs, counts, clock["now"]),
        "decisions": None,
        "baselines": state["baselines"],
        "monitor": _monitor_from_1(state["monitor"]),
    }


def _served_from_1(served: State, outputs: int, class_counts: Ints, now: float) -> State:
    """The time and the classes' shares were not kept with each event, so all get those of the moment."""
    rows, shares = len(served["streams"]), (class_counts + 1) / (class_counts.sum() + max(len(class_counts), 2))
    return {
        **served,
        "input_names": _INPUTS_OF_1,
        "inputs": grown(served["inputs"], 0, outputs)[:, :outputs],
        "times": np.full(rows, now),
        "traits": np.zeros((rows, 0), np.float32),
        "shares": np.tile(shares.astype(np.float32), (rows, 1)),
        "compared": np.full(rows, np.nan, np.float32),
        "flagged": np.zeros(rows, bool),
    }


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
        },
        "spoiled": [],
        "rota": None,
        "thinning": None,
    }


def _join_from_1(state: State, has_seen_a_label: bool) -> State:
    join, now = state["join"], state["clock"]["now"]
    entries: dict[tuple[str, str | None], dict[str, Any]] = {}
    for age in "old", "new":
        for id, streams in _unpacked(join["settled"][age]).items():
            for stream in [streams] if isinstance(streams, str) else streams:
                entries[id, stream] = {"settled": ledger.LABELLED, "is_old": age == "old"}
    early = _unpacked(join["early"])
    for number, (key, (label, deadline)) in enumerate(early):
        own = {"row": ledger.EARLY_LABEL, "number": number, "deadline": deadline, "label": label}
        entries.setdefault(tuple(key), {}).update(own)
    for row, (id, stream, _, number, deadline, label, *_) in enumerate(_unpacked(join["waiting"])):
        entries.setdefault((id, stream), {}).update(row=row, number=number, deadline=deadline, label=label)

    defaults = {"row": ledger.NO_ROW, "content": ledger.UNKNOWN_CONTENT, "settled_content": ledger.UNKNOWN_CONTENT}
    columns = {
        name: np.array([entry.get(name, defaults.get(name, 0)) for entry in entries.values()], kind)
        for name, kind in ledger.SAVED_FIELDS
    }
    columns["id"], columns["stream"] = keys_of([id for id, _ in entries]), keys_of([name or "" for _, name in entries])
    columns["stream"][[stream is None for _, stream in entries]] = ledger.ANY_STREAM
    times = np.array([] if math.isnan(now) else [now])
    held = {"events_held": join["number"], "labels_held": len(early)}
    return {
        "entries": columns,
        "early_labels": state["classes"],
        "tallies": held | {"newly_labelled": join["settled"]["added"], "newly_assumed": 0},
        "kinds": {
            "event_fields": [key[1:] for key in state["columns"]["names"] if key],
            "label_fields": [],
            "late_streams": [name for name in state["streams"]["names"] if name] * (join["number"] > 0),
            "has_seen_a_label": has_seen_a_label,
        },
        "clock": {"usual": now, "times": times, "seen": len(times), "until_renewal": 0, "witnesses": 0, "lead": 0},
        "rate": join["rate"],
        "room": join["room"],
    }


def _unpacked(part: Any) -> Any:
    return msgspec.msgpack.decode(part) if isinstance(part, bytes) else part


def _monitor_from_1(monitor: State) -> State:
    added: State = {"unanswered": 0, "ranked": None, "compare": None, "importance": []}
    step = monitor["latest_step"] and {**monitor["latest_step"], **added}
    return {**monitor, "quality": _quality_from_1(monitor["quality"]), "latest_step": step}


def _quality_from_1(quality: State) -> State:
    labels, right = quality["hits"].sum(axis=0)[:2].tolist()
    served_loss, majority_loss = quality["losses"].tolist()
    card = {"labels": labels, "answered": labels, "right": right, "loss": served_loss, "gaps": quality["gaps"]}
    return {
        "card": card,
        "hits": quality["hits"][:, [0, 1, 2, 3, 0]].copy(),
        "ranked": None,
        "ranked_before": None,
        "majority_loss": majority_loss,
        "class_counts": quality["class_counts"],
    }


_STEPS: dict[int, Callable[[State], State]] = {1: _from_1}
