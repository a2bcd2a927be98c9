"""Each shard has a monitor of its own. The first shard speaks for them all, with one series of steps and of alarms."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypedDict

import msgspec

from driftchain.service.monitoring.alarms import ANSWERS, Message
from driftchain.service.monitoring.monitor import Outlook
from driftchain.service.monitoring.pooled_steps import pooled_expectation, with_labels_of, with_recent_figures_of
from driftchain.streams.state.letters import Standing

_COMBINED_BY = {"classes": max, "columns": max, "categories": max, "waiting_fullness": max, "waiting_sample_rate": min}


class Episode(TypedDict):
    alarm: Message  # as it was published
    witnesses: list[list[int]]  # each a shard, and its own number for the episode


class Saved(TypedDict):
    standings: dict[int, dict[str, Any]]  # by shard, as are the next two
    unpublished: dict[int, Message]  # the steps since the last that was published, as one
    latest: dict[int, Message]
    latest_step: Message | None
    open: dict[str, Episode]  # by what they are about
    episodes: int


class Spokesman:
    def __init__(self, saved: Saved | None = None) -> None:
        saved = saved or Saved(standings={}, unpublished={}, latest={}, latest_step=None, open={}, episodes=0)
        self._standings = msgspec.convert(saved["standings"], dict[int, Standing])
        self._unpublished, self._latest = dict(saved["unpublished"]), dict(saved["latest"])
        self._latest_step, self._episodes = saved["latest_step"], saved["episodes"]
        self._open = {about: each | {"witnesses": list(each["witnesses"])} for about, each in saved["open"].items()}

    def state(self) -> Saved:
        return {
            "standings": {shard: msgspec.structs.asdict(each) for shard, each in self._standings.items()},
            "unpublished": self._unpublished,
            "latest": self._latest,
            "latest_step": self._latest_step,
            "open": self._open,
            "episodes": self._episodes,
        }

    def start_over(self, own_alarms: Sequence[Message], own_episodes: int) -> None:
        """The other shards are new, or have other states. The first one's alarms have been published."""
        self._standings, self._latest, self._episodes = {}, {}, max(self._episodes, own_episodes)
        published, self._open = self._open, {}
        for alarm in own_alarms:
            about = _about(alarm)
            shown = published[about]["alarm"] if about in published else alarm
            self._open.setdefault(about, {"alarm": shown, "witnesses": []})["witnesses"].append([0, alarm["episode"]])

    def note(self, shard: int, standing: Standing) -> None:
        self._standings[shard] = standing

    def tell(self, shard: int, drift: Iterable[Message], step: int, events: int) -> Iterator[Message]:
        """What to publish of a shard's messages. `step` and `events` are the first shard's."""
        events += sum(each.events for each in self._standings.values())
        for message in drift:
            if message["kind"] != "step":
                yield from self._alarm(
                    shard, message, {"step": step, "events": events} if shard else {"events": events}
                )
            elif shard:
                earlier = self._unpublished.get(shard)
                self._unpublished[shard], self._latest[shard] = (
                    with_labels_of(message, [earlier] if earlier else []),
                    message,
                )
            else:
                pooled = with_labels_of(message, list(self._unpublished.values())) | {"events": events}
                self._unpublished, self._latest_step = {}, with_recent_figures_of(pooled, list(self._latest.values()))
                yield self._latest_step

    def catch_up(self, shard: int, open_alarms: Sequence[Message], step: int, events: int) -> list[Message]:
        """A shard's state, or the first one's, may have been replaced, which opens and ends alarms with no message."""
        own = [[shard, alarm["episode"]] for alarm in open_alarms]
        for episode in self._open.values():
            episode["witnesses"] = [each for each in episode["witnesses"] if each[0] != shard or each in own]
        self._open = {about: episode for about, episode in self._open.items() if episode["witnesses"]}
        return list(self.tell(shard, open_alarms, step, events))

    @property
    def open_alarms(self) -> list[Message]:
        return [episode["alarm"] for episode in self._open.values()]

    def outlook(self, own: Outlook) -> Outlook:
        faults = [*own.input_faults, *(fault for each in self._standings.values() for fault in each.input_faults)]
        return Outlook(
            self._latest_step or own.latest_step,
            self.open_alarms,
            list(dict.fromkeys(faults)),
            pooled_expectation([own.expected, *(step["expected"] for step in self._latest.values())]),
            own.feature_shift,
        )

    def gauges(self, own: dict[str, float]) -> dict[str, float]:
        others = [each.gauges for each in self._standings.values()]
        return {
            name: _COMBINED_BY.get(name, sum)([value, *(each[name] for each in others if name in each)])
            for name, value in own.items()
        }

    def _alarm(self, shard: int, message: Message, now: Message) -> Iterator[Message]:
        witness = [shard, message["episode"]]
        about = next((about for about, episode in self._open.items() if witness in episode["witnesses"]), None)
        if message["kind"] == "alarm" and about is None:
            if (about := _about(message)) not in self._open:
                self._episodes += 1
                self._open[about] = {"alarm": message | now | {"episode": self._episodes}, "witnesses": []}
                yield self._open[about]["alarm"]
            self._open[about]["witnesses"].append(witness)
        elif message["kind"] == "recovered" and about is not None:
            self._open[about]["witnesses"].remove(witness)
            if not self._open[about]["witnesses"]:
                yield message | now | {"episode": self._open.pop(about)["alarm"]["episode"]}


def _about(alarm: Message) -> str:
    """Shards' alarms about the same are one episode."""
    fault = () if alarm["about"] == ANSWERS else (alarm["evidence"]["test"], alarm["evidence"].get("field"))
    return repr((alarm["stream"], *fault))
