"""What a run's report is drawn from. Neighbouring steps merge as the run grows, so its size is bounded."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from driftchain.models.arrays import Floats, grown, room_for
from driftchain.service.engine.observations import Names, Scored
from driftchain.service.monitoring.ranking import COARSE_BINS, FINE_BINS, Ranking
from driftchain.service.monitoring.scoring import CONFIDENCE_BINS, PROBABILITY_FLOOR, Scorecard

PERIODS = 256
MAX_NAMES = 20_000
MAX_EPISODES = 500
LABELS, SERVED, MAJORITY, REPEAT_LAST, LOSS, MAJORITY_LOSS = range(6)
# At first every feature's effect changes, because the model is still learning it.
_LEARNING_LABELS = 2000


class Means(NamedTuple):
    """For each answered label, over the whole run or for each of some columns."""

    served: Any
    majority: Any
    repeat_last: Any
    loss: Any
    majority_loss: Any


class Periods:
    """A period is `span` steps. The last axis of each table runs over periods."""

    def __init__(self) -> None:
        self.span, self.steps = 1, 0
        self.totals = np.zeros((MAJORITY_LOSS + 1, PERIODS))
        self.card, self.ranking = Scorecard(), Ranking(FINE_BINS)
        self._rankings: dict[int, Ranking] = {}  # by period
        self.importance: list[dict[str, Any]] = []
        self.times = np.full(PERIODS, np.nan)  # of each period's first label
        self.stream_rows: dict[str, int] = {}
        self.streams = np.zeros((0, 2, PERIODS), np.float32)  # labels, and wrong answers
        self.shifts: dict[str, Floats] = {}
        self.effects: dict[str, Floats] = {}
        self.reliability = np.zeros((3, 2 * CONFIDENCE_BINS))  # answers, their summed confidence, right answers
        self.episodes: dict[int, dict[str, Any]] = {}
        self.alarms = 0

    @property
    def count(self) -> int:
        return -(-self.steps // self.span)

    def means(self, starts: list[int] | None = None) -> Means:
        """Over the whole run, or over the periods from each of `starts` to the next."""
        totals = self.totals.sum(axis=1) if starts is None else np.add.reduceat(self.totals, starts, axis=1)
        return Means(*totals[SERVED:] / np.where(totals[LABELS], totals[LABELS], np.nan))

    def ranking_over(self, start: int, stop: int) -> Ranking:
        """Of these periods."""
        whole = Ranking(COARSE_BINS)
        whole.turn_to(self.ranking.positive)
        for part in filter(None, map(self._rankings.get, range(start, stop))):
            part.turn_to(self.ranking.positive)
            whole.merge(part)
        whole.settle()
        return whole

    def see_labels(self, step: int, names: Names, scored: Scored) -> None:
        self._count(period := self._period(step), names, scored, 1.0)
        self.times[period] = np.fmin(self.times[period], scored.times[0])
        if scored.replaced.max() >= 0:
            self._count(period, names, scored.taken_back(), -1.0)

    def _count(self, period: int, names: Names, scored: Scored, sign: float) -> None:
        outcomes = self.card.add(scored.probabilities, scored.labels, sign)
        answered = outcomes.confidence > 0
        self.ranking.add(scored, sign)
        if period not in self._rankings:
            self._rankings[period] = Ranking(COARSE_BINS)
        self._rankings[period].add(scored, sign)
        right = [
            ~outcomes.wrong,
            *((each == scored.labels) & answered for each in (scored.majority, scored.repeat_last)),
        ]
        shares = scored.shares[answered, scored.labels[answered]]
        losses = [outcomes.loss.sum(), -np.log(shares.clip(PROBABILITY_FLOOR), dtype=np.float64).sum()]
        self.totals[:, period] += sign * np.array([*map(np.count_nonzero, [answered, *right]), *losses])

        confidence, count = outcomes.confidence[answered], self.reliability.shape[1]
        bins = np.minimum(confidence * count, count - 1).astype(np.int64)
        self.reliability += [
            sign * np.bincount(bins, weights, count) for weights in (None, confidence, right[0][answered])
        ]

        slots, inverse = np.unique(scored.streams, return_inverse=True)
        rows = np.array([self._stream_row(names.streams[slot] if slot >= 0 else None) for slot in slots.tolist()])
        counts = np.column_stack([np.bincount(inverse, answered), np.bincount(inverse, outcomes.wrong & answered)])
        self.streams = grown(self.streams, room_for(len(self.stream_rows)))
        self.streams[rows[rows >= 0], :, period] += sign * counts[rows >= 0]

    def see_drift(self, messages: Iterable[dict[str, Any]]) -> None:
        for message in messages:
            if message["kind"] == "step":
                self._see_features(message)
            elif message["kind"] == "alarm":
                self.alarms += 1
                if len(self.episodes) < MAX_EPISODES:
                    self.episodes[message["episode"]] = message | {"end": None}
            elif message["episode"] in self.episodes:
                self.episodes[message["episode"]]["end"] = message

    def _see_features(self, step: dict[str, Any]) -> None:
        period, self.importance = self._period(step["step"]), step["importance"]
        moves = [(self.shifts, each["feature"], each["shift"]) for each in step["feature_shift"] if each["stands_out"]]
        if self.totals[LABELS, :period].sum() > _LEARNING_LABELS:
            moves += [(self.effects, each["feature"], each["change"]) for each in step["effect_change"]]
        for table, feature, size in moves:
            if feature in table or len(table) < MAX_NAMES:
                sizes = table.setdefault(feature, np.zeros(PERIODS))
                sizes[period] = max(sizes[period], size)

    def _stream_row(self, name: str | None) -> int:
        if name is None or (name not in self.stream_rows and len(self.stream_rows) == MAX_NAMES):
            return -1
        return self.stream_rows.setdefault(name, len(self.stream_rows))

    def _period(self, step: int) -> int:
        while step >= self.span * PERIODS:
            self.span *= 2
            self._rankings = {half: self.ranking_over(2 * half, 2 * half + 2) for half in range(PERIODS // 2)}
            tables: list[tuple[Any, np.ufunc, float]] = [(self.totals, np.add, 0), (self.streams, np.add, 0)]
            tables += [(sizes, np.maximum, 0) for sizes in (*self.shifts.values(), *self.effects.values())]
            for table, combine, empty in (*tables, (self.times, np.fmin, np.nan)):
                table[..., : PERIODS // 2] = combine(table[..., ::2], table[..., 1::2])
                table[..., PERIODS // 2 :] = empty
        self.steps = max(self.steps, step + 1)
        return step // self.span
