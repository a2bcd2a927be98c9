"""Words for the ways in which labels fail to be learned, for `serve` to log and `backtest` to print."""

from collections.abc import Mapping

from driftchain.service.engine.config import EngineConfig
from driftchain.service.engine.waiting.join import CORRECTABLE

NEARLY_FULL = 0.8


def lost_labels(config: EngineConfig, counts: Mapping[str, int], fullness: float) -> dict[str, str]:
    """By cause, which is the name of a count if there is one."""
    warnings, cure = {}, "raise max_waiting or unset it, " * bool(config.max_waiting)
    cure += "give the scratch disk more room, or set a shorter label_wait"
    if count := counts["events_sampled_out"]:
        warnings["events_sampled_out"] = f"{count:,} events found no room to wait, so their labels are lost; {cure}"
    elif fullness >= NEARLY_FULL:
        warnings["fullness"] = (
            f"the waiting events fill {fullness:.0%} of their room, past which a sample waits; {cure}"
        )
    if count := counts["labels_too_late"]:
        limit = "label_wait had ended; set a longer one"
        if not config.label_wait:
            limit = f"the wait had ended, or as corrections over {CORRECTABLE:,} labels late; set label_wait"
        warnings["labels_too_late"] = f"{count:,} labels were not learned, since they came after {limit}"
    return warnings
