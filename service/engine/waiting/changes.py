"""What has changed in the model since each page was written. A page is never rewritten for that.

A page's rows are brought up to date as they are read, and then equal rows that had stayed in memory.
"""

from typing import Any, Literal, TypedDict

import numpy as np

from driftchain.models.arrays import Ints, Mask, grown

Kind = Literal["streams", "columns", "traits"]
KINDS: tuple[Kind, ...] = ("streams", "columns", "traits")
Change = dict[str, Any]


class Moves(TypedDict):
    """For each of a new model's slots, the old model's, or -1."""

    streams: Ints
    columns: Ints
    traits: Ints
    classes: Ints
    outputs: int
    step: int
    more_events: int  # than the old model has answered


class Saved(TypedDict):
    version: int
    listed: list[list[Any]]  # each change of classes or model, after the version that it made
    retired_at: dict[str, Ints]  # by kind and slot: the version that last freed it


class Changes:
    def __init__(self, saved: Saved | None = None) -> None:
        self.version = saved["version"] if saved else 0
        self._listed = list(saved["listed"]) if saved else []
        self._retired_at = {
            kind: saved["retired_at"][kind].copy() if saved else np.zeros(0, np.int64) for kind in KINDS
        }

    def state(self) -> Saved:
        return {"version": self.version, "listed": self._listed, "retired_at": dict(self._retired_at.items())}

    def add(self, change: Change) -> None:
        self.version += 1
        self._listed.append([self.version, change])

    def retire(self, kind: Kind, slots: Ints) -> None:
        self.version += 1
        self._retired_at[kind] = grown(self._retired_at[kind], int(slots.max(initial=-1)) + 1)
        self._retired_at[kind][slots] = self.version

    def move(self, moves: Moves) -> None:
        self.add({"moves": moves})
        for kind in KINDS:
            self._retired_at[kind] = self._versions(kind, moves[kind])

    def since(self, version: int) -> list[Change]:
        return [change for made, change in self._listed if made > version]

    def are_retired(self, kind: Kind, version: int, slots: Ints) -> Mask:
        return self._versions(kind, slots) > version

    def forget_until(self, version: int) -> None:
        self._listed = [each for each in self._listed if each[0] > version]

    def _versions(self, kind: Kind, slots: Ints) -> Ints:
        versions: Ints = np.append(self._retired_at[kind], 0)[np.minimum(slots, len(self._retired_at[kind]))]
        return versions
