"""Brings the monitor's part of a state from each released format to the next."""

from typing import Any

import numpy as np

from driftchain.models.arrays import State, grown
from driftchain.service.monitoring.alarms import ANSWERS
from driftchain.service.monitoring.error_watch import WITNESS
from driftchain.service.monitoring.past_hours import no_hours

# How many numbers make a record, in format 1 and in format 2. Only the last are new.
_WIDTHS = {"table": (36, 46), "totals": (23, 26), "recent": (5, 7)}
_WINDOW_OF_1 = slice(9, 12)
_NEW_OF_BLOCK = 0.0, np.nan  # its serial, and the baseline's loss
_NEW_TOTALS, _BLOCK_LOSS_AND_LABELS = [23, 24], [5, 0]


def monitor_from_1(monitor: State, events: int) -> State:
    episodes = monitor["episodes"]
    added: dict[str, Any] = {"unanswered": 0, "importance": [], "label_delays": {}, "events": events}
    added |= dict.fromkeys(("ranked", "compare", "covers", "expected"))
    return {
        **{name: monitor[name] for name in ("shift", "effects", "divergence")},
        **dict.fromkeys(("coverage", "expected", "ranks", "rare", "inputs")),
        "quality": _quality_from_1(monitor["quality"]),
        "errors": _errors_from_1(episodes),
        "alarms": _alarms_from_1(episodes, events),
        "latest_step": monitor["latest_step"] and {**monitor["latest_step"], **added},
    }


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
    }


def _errors_from_1(episodes: State) -> State:
    """A window towards recovery starts again, since it lacks the baseline's loss."""
    tables = {name: grown(episodes[name].reshape(-1, old).copy(), 0, new) for name, (old, new) in _WIDTHS.items()}
    tables["table"][:, _WINDOW_OF_1] = 0
    tables["totals"][:, _NEW_TOTALS], tables["recent"][:, -1] = tables["totals"][:, _BLOCK_LOSS_AND_LABELS], np.nan
    rise = episodes["slow_rise"]
    return {
        **{name: table.ravel() for name, table in tables.items()},
        "classes": np.zeros(0),
        "chain_record": episodes["chain_record"],
        "hours": no_hours(),
        "slow_rise": {
            "blocks": np.hstack((rise["blocks"], np.tile(_NEW_OF_BLOCK, (len(rise["blocks"]), 1)))),
            "before": rise["before"] and [*rise["before"], *_NEW_OF_BLOCK],
        },
        "behind": [],
        "open": [
            {name: each[name] for name in ("row", "loss_before", "windows")}
            | {"stream": each["subject"]["stream"], "last": []}
            for each in episodes["open"]
        ],
        "waited": episodes["waited"],
    }


def _alarms_from_1(episodes: State, events: int) -> State:
    """An open alarm's evidence was not kept."""
    known: dict[str, Any] = {
        "kind": "alarm",
        "about": ANSWERS,
        "time": None,
        "events": events,
        "summary": "the answers got worse",
    }
    known["evidence"] = {"test": "cusum", "since": None, "since_event": events}
    alarms = [
        {"subject": ANSWERS, "alarm": known | each["subject"], "witnesses": [WITNESS]} for each in episodes["open"]
    ]
    unsent = [{**known, **each, "summary": "fell silent"} for each in episodes["unsent"]]
    for each in unsent:
        each["evidence"] = {"until": None, "until_event": events} | each["evidence"]
    return {"open": alarms, "count": episodes["count"], "told_until": 0, "surprise": [0, 0], "unsent": unsent}
