"""What the join asks of the model, item by item."""

from typing import Final, NamedTuple

from driftchain.models.arrays import Ints, Mask
from driftchain.streams.event import Refusal

PREDICT: Final = -1  # in place of a label
# What a label is used for. One that comes when it is due has all three uses at once.
TEACH, REMEMBER, SCORE = 1, 2, 4
AGAIN: Final = 8  # beside TEACH, for an event that has had another lesson
# The rows of the table that the join's loop writes.
ROW, CLASS, USES, REPLACED, POSITION, COLUMNS = range(6)


class Agenda(NamedTuple):
    """In order: each item predicts an event, or uses a label for the event in its row."""

    rows: Ints  # for an event whose row is in a page, -1 less its entry's place
    labels: Ints
    uses: Ints
    replaced: Ints  # the class that the event was scored as before, or -1
    positions: Ints  # of the record that called for it
    refusals: list[tuple[int, Refusal]]
    is_repeat: Mask  # by record
    is_stray: Mask  # by record: a label that found no event, and now waits for it
    labels_before: Ints  # for each prediction, since the one before: labels that found their event, and that did not
