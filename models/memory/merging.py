"""Makes one table of the entities in two memories, whose fields and habits lie in different slots."""

from typing import Any

import numpy as np

from driftchain.models.arrays import Ints
from driftchain.models.memory import table
from driftchain.models.memory.entities import NONE
from driftchain.models.memory.habits import LARGEST, LAST, USUAL, VARIANCE
from driftchain.models.memory.plan import Plan
from driftchain.models.memory.table import HABIT_BYTES, HASH_BITS, HEAD_BYTES, ROW


def merged_rows(rows: Ints, plan: Plan, other_rows: Ints, other: Plan, columns: Ints) -> Ints:
    """Of an entity that both have, the row with the later event stays. The plan's counts of rows are updated."""

    def theirs(column: int, among: Ints) -> int | None:
        number = column if column < 0 else columns[column]
        return None if number == NONE else next(iter(np.flatnonzero(among == number).tolist()), None)

    parts = [rows[np.isin(rows[:, 0] >> HASH_BITS, plan.fields["serial"])]]
    for field, habits in zip(plan.fields, plan.habits, strict=True):
        if (at := theirs(field["column"], other.fields["column"])) is None:
            continue
        old = other_rows[other_rows[:, 0] >> HASH_BITS == other.fields["serial"][at]]
        parts.append(new := old.copy())
        new[:, 0] = old[:, 0] & (1 << HASH_BITS) - 1 | field["serial"] << HASH_BITS
        new[:, HEAD_BYTES // 8 :], new.view(ROW)["version"] = 0, field["version"]
        for slot, habit in enumerate(habits):
            if (source := theirs(habit["column"], other.habits[at]["column"])) is not None:
                was = other.habits[at, source]
                is_current = old.view(ROW)["version"] >= was["version"]
                _habit(new, slot)[:] = _habit(old, source) * is_current
                if not habit["is_category"]:
                    _rescale(_habit(new, slot).view(np.float32), was, habit)
        field["returns"] = max(field["returns"], other.fields["returns"][at])

    whole = np.concatenate(parts)
    heads = whole.view(ROW)[:, 0]
    newest_first = np.lexsort((heads["time"], heads["events"] > 0))[::-1]
    whole = whole[newest_first[np.sort(np.unique(heads["key"][newest_first], return_index=True)[1])[: table.MOST_ROWS]]]
    plan.fields["rows"] = [np.count_nonzero(whole[:, 0] >> HASH_BITS == serial) for serial in plan.fields["serial"]]
    return whole


def _habit(rows: Ints, slot: int) -> Ints:
    start = (HEAD_BYTES + slot * HABIT_BYTES) // 8
    return rows[:, start : start + HABIT_BYTES // 8]


def _rescale(numbers: Any, old: Any, new: Any) -> None:
    """From one scale's levels to the other's, by way of the cells that they stand for."""

    def levels(of_old: Any) -> Any:
        bent = of_old.astype(np.float64) / old["gain"] + old["centre"]
        cells = old["unit"] * np.sinh(bent) if old["unit"] > 0 else bent
        bent = np.arcsinh(cells / new["unit"]) if new["unit"] > 0 else cells
        return ((bent - new["centre"]) * new["gain"]).clip(-LARGEST, LARGEST)

    usual, spread = numbers[:, USUAL].copy(), np.sqrt(numbers[:, VARIANCE].clip(0))
    numbers[:, VARIANCE] = ((levels(usual + spread) - levels(usual - spread)) / 2) ** 2
    numbers[:, USUAL], numbers[:, LAST] = levels(usual), levels(numbers[:, LAST])
