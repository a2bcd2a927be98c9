"""Brings an engine's state from each released format to the present one."""

import math
from collections.abc import Callable

import msgspec
import numpy as np

from driftchain.models.arrays import State, grown
from driftchain.models.online.standing import full_standings
from driftchain.service.engine.settled import UNKNOWN_CONTENT
from driftchain.streams.errors import UserError

STATE_FORMAT = 2


def migrated(state: State) -> State:
    if state["format"] > STATE_FORMAT:
        raise UserError(f"the state has format {state['format']}, which needs a newer driftchain than this one")
    while state["format"] < STATE_FORMAT:
        state = _STEPS[state["format"]](state) | {"format": state["format"] + 1}
    return state


def _from_1(state: State) -> State:
    spellings, learner = state["classes"], state["learner"]
    counts = grown(state["baselines"]["class_counts"], len(spellings))[: len(spellings)]
    total, outputs, inputs = int(counts.sum()), len(learner["links"]), len(learner["blend"]["weights"])
    return state | {
        "classes": {
            "spellings": spellings,
            "modelled": list(range(learner["classes"])),
            "counts": counts,
            "seen_at": np.full(len(counts), total),
            "total": total,
        },
        "events": state["counts"]["events"],
        "columns": {"slots": state["columns"], "admission": None},
        "kinds": {
            "event_fields": [key[1:] for key in state["columns"]["names"] if key],
            "label_fields": [],
            "late_streams": [name for name in state["streams"]["names"] if name] * (state["join"]["number"] > 0),
            "has_seen_a_label": total > 0,
        },
        "join": _join_from_1(state["join"], spellings, state["clock"]["now"]),
        "learner": learner
        | {
            # Among three or more classes the bias was the same for all, and so had no effect.
            "bias": np.full(outputs, float(outputs == 1), np.float32),
            "units": None,
            "tiles": learner["tiles"] | {"tenants": np.zeros(0, np.int64)},
            "blend": learner["blend"]
            | {"spoiled": np.zeros(inputs, bool), "standings": full_standings(max(learner["classes"], 2))},
            "staleness": learner["staleness"] | {"passes_over_rare": False},
        },
    }


def _join_from_1(join: State, spellings: list[object], now: float) -> State:
    def with_contents(generation: State) -> bytes:
        streams_of = {id: [streams] if isinstance(streams, str) else streams for id, streams in generation.items()}
        return msgspec.msgpack.encode({id: dict.fromkeys(streams_of[id], UNKNOWN_CONTENT) for id in streams_of})

    early = [(key, (spellings[label], deadline)) for key, (label, deadline) in msgspec.msgpack.decode(join["early"])]
    times = [] if math.isnan(now) else [now]
    return join | {
        "early": msgspec.msgpack.encode(early),
        "settled": join["settled"] | {age: with_contents(join["settled"][age]) for age in ("new", "old")},
        "assumed": None,
        "clock": {"usual": now, "times": times, "until_renewal": 0, "witnesses": 0, "lead": 0},
    }


_STEPS: dict[int, Callable[[State], State]] = {1: _from_1}
