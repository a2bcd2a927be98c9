"""Shards learn from each other by passing on labelled events.

Learning one costs as much as learning one's own. So a busy shard passes on an even sample, whatever the labels say,
and the work for each event does not grow with the shards. The entities' memory also gets every label of a rare class,
and those that follow one for the same entity, since a terminal's customers may be spread over all the shards.
"""

import numpy as np

from driftchain.models.arrays import Ints
from driftchain.service.engine.meanings import Meanings
from driftchain.service.engine.model import Model
from driftchain.service.engine.waiting.agenda import REMEMBER, TEACH, Agenda
from driftchain.service.engine.waiting.join import Join
from driftchain.service.engine.waiting.served import ServedRows, moved
from driftchain.streams.batch import Coded
from driftchain.streams.state.letters import SharedLessons


def picked(agenda: Agenda, served: ServedRows, model: Model, most: int) -> SharedLessons | None:
    """At `most` so many of the agenda's lessons, which the model has had."""
    uses, taught = np.zeros_like(agenda.uses), np.flatnonzero(agenda.uses & TEACH)
    uses[taught if len(taught) <= most else np.random.default_rng().choice(taught, most, replace=False)] = TEACH
    common = _common_class(model)
    if common is not None and len(told := np.flatnonzero(agenda.uses & REMEMBER)):
        is_news = (agenda.labels[told] != common) | model.memory.are_suspect(served.traits[agenda.rows[told]])
        uses[told[is_news]] |= REMEMBER
    if not len(items := np.flatnonzero(uses)):
        return None
    rows, meanings = agenda.rows[items], model.meanings()
    streams = Coded(served.streams[rows], meanings.streams).pruned()
    return SharedLessons(
        meanings.columns,
        meanings.traits,
        served.cells[rows],
        served.traits[rows],
        served.words[rows],
        streams.recoded(streams.values),
        served.times[rows],
        Coded(agenda.labels[items], list(model.names.classes)),
        np.zeros(len(rows)) if common is None else served.probabilities[rows, common],
        uses[items],
    )


def brought_in(lessons: SharedLessons, served: ServedRows, model: Model, join: Join) -> tuple[Ints, Ints, Ints]:
    """Puts them in spare rows. Returns the rows, classes and uses of those for whose class there is room."""
    spelled = lessons.labels.pruned()
    labels = join.classes_for(spelled.lookup(list(map(join.spellings.number, spelled.values)), -1))
    moves, count = model.moves_from(Meanings([], lessons.column_meanings, lessons.trait_meanings, [])), len(labels)
    own = ServedRows.blank(served, count)
    own.cells, own.traits = (
        moved(lessons.cells, moves["columns"], np.nan),
        moved(lessons.traits, moves["traits"], np.nan),
    )
    # A stream that sends this shard no events needs no slot here.
    own.streams = lessons.streams.lookup([model.streams.find(name, -1) for name in lessons.streams.values], -1)
    own.words, own.times, own.is_remembered[:] = lessons.words, lessons.times, True
    rows = join.ledger.tally["rows"] + np.arange(count)
    served.make_room(int(rows[-1]) + 1, classes=len(model.names.classes))
    served.take_rows(rows, own)
    if (common := _common_class(model)) is not None:
        served.probabilities[rows, common] = lessons.of_common
    return rows[labels >= 0], labels[labels >= 0], lessons.uses[labels >= 0]


def _common_class(model: Model) -> int | None:
    """If the others are rare, and entities are remembered."""
    is_wanted = model.ensemble.is_rare and model.memory.entities and model.memory.common_class >= 0
    return model.classes.modelled[model.memory.common_class] if is_wanted else None
