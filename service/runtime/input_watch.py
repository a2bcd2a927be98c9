"""Logs, once each, the signs that a running model's input is misread or that a setting has no effect."""

import logging
import time
from collections.abc import Iterable, Mapping

from driftchain.service.config import ModelConfig
from driftchain.service.engine.engine import Engine
from driftchain.service.engine.idle_settings import idle_settings
from driftchain.service.survey.in_passing import FirstRows, label_warnings
from driftchain.streams.batch import Batch
from driftchain.streams.decode.decoder import Decoder
from driftchain.streams.decode.field_map import unmatched_patterns
from driftchain.streams.decode.topics import TopicConfig

log = logging.getLogger(__name__)

# Slow input is looked at once it has so many rows and is so old, and again when the sample is full.
FEWEST_ROWS, EARLY_SECONDS = 100, 3.0


class InputWatch:
    def __init__(self, name: str, config: ModelConfig, engine: Engine, decoders: Mapping[str, Decoder]) -> None:
        self._name, self._config, self._engine, self._decoders = name, config, engine, decoders
        self._rows: FirstRows | None = FirstRows()
        self._early_at: float | None = time.monotonic() + EARLY_SECONDS
        self._warned: set[str] = set()

    def see(self, batch: Batch, has_closed_step: bool) -> None:
        """Call after each commit."""
        self._warn(notice for decoder in self._decoders.values() for notice in decoder.notices)
        if has_closed_step:
            self._warn(idle_settings(self._config, self._engine.classes, self._engine.names.columns))
            self._warn(label_warnings(self._engine, self._engine.counts, self._config, is_at_end=False))
        if self._rows:
            self._rows.add(batch)
            self.look()

    def look(self) -> None:
        """Call when there is no input, too."""
        if not (rows := self._rows) or rows.rows < FEWEST_ROWS:
            return
        if not rows.is_full and (self._early_at is None or time.monotonic() < self._early_at):
            return
        self._rows, self._early_at = None if rows.is_full else rows, None
        try:
            self._warn(rows.warnings(self._config, self._name, TopicConfig.model_validate({}), []))
        except Exception:  # advice must not stop a model
            log.exception("could not look at the input", extra={"model": self._name})
        self._warn(label_warnings(self._engine, self._engine.counts, self._config, is_at_end=False))
        for topic, decoder in self._decoders.items():
            maps = list(decoder.field_maps.values())
            unmatched = unmatched_patterns(self._config.topics[topic], maps) if maps else []
            self._warn(f"{setting}: {pattern!r} matches no field of {topic}" for setting, pattern in unmatched)

    def _warn(self, warnings: Iterable[str]) -> None:
        for warning in warnings:
            if warning not in self._warned:
                self._warned.add(warning)
                log.warning("%s", warning, extra={"model": self._name})
