"""The names and types in a snapshot and a journal entry are the format, whatever the code calls them.

If this fails, the format has changed: see "Stored state" in docs/contributing.md. Then write the new layout with

    python -m tests.service.test_state_layout
"""

from pathlib import Path

import numpy as np

from driftchain.streams.batch import batch_of
from driftchain.streams.state.journal import Entry
from driftchain.streams.state.snapshots import FORMAT, Mark, seal, unseal
from tests.service.drifting import engine, eventful_records

LAYOUT = Path(__file__).parents[1] / "kafka" / "state_formats" / f"format-{FORMAT}.layout"
# Their keys are data, or those of a published message.
OPEN_ENDED = {"counts", "candidates", "resting_until", "next_rest", "latest_step"}


def lines(tree, path):
    if isinstance(tree, dict) and path.rpartition(".")[2] not in OPEN_ENDED:
        return [line for key, part in sorted(tree.items()) for line in lines(part, f"{path}.{key}")]
    return [f"{path}: {f'{tree.dtype}[{tree.ndim}]' if isinstance(tree, np.ndarray) else type(tree).__name__}"]


def layout():
    (model := engine()).process(batch := batch_of(eventful_records(0, 1000)))
    entry = Entry("process", Mark(1, 0.0, 0, 0, {}), batch)
    return lines(unseal(seal(model.state()), dict), "state") + lines(unseal(seal(entry), dict), "entry")


def test_the_layout_is_that_of_the_present_format():
    assert layout() == LAYOUT.read_text().splitlines()


if __name__ == "__main__":
    LAYOUT.write_text("\n".join(layout()) + "\n")
