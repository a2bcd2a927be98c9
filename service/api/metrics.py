"""The scoring API's own metrics."""

from collections.abc import Iterator, Mapping

from prometheus_client import CollectorRegistry, Counter, Histogram
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from driftchain.service.api.scorers import Scorers

_BUCKET_SECONDS = (0.0005, 0.001, 0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5)
_USUAL_CODES = (200, 400, 503)  # a series that starts at 0 lets increase() see its first rise


class ApiMetrics(Collector):
    def __init__(self, registry: CollectorRegistry, models: Mapping[str, Scorers]) -> None:
        self._models = models
        self._requests = Counter("driftchain_api_requests", "Requests to score.", ["model", "code"], registry=None)
        self._durations = Histogram(
            "driftchain_api_duration_seconds", "Time to answer one.", ["model"], registry=None, buckets=_BUCKET_SECONDS
        )
        self._counted = {(name, code): self._requests.labels(name, code) for name in models for code in _USUAL_CODES}
        self._timed = {name: self._durations.labels(name) for name in models}
        registry.register(self)

    def answered(self, model: str, code: int, seconds: float) -> None:
        (self._counted.get((model, code)) or self._requests.labels(model, code)).inc()
        if code == 200:
            self._timed[model].observe(seconds)

    def collect(self) -> Iterator[Metric]:
        for family in *self._requests.collect(), *self._durations.collect():
            family.samples = [sample for sample in family.samples if not sample.name.endswith("_created")]
            yield family
        text = "Time since the stalest copy that scores was last known to be the committed model."
        stale = GaugeMetricFamily("driftchain_api_stale_seconds", text, labels=["model"])
        for name, scorers in self._models.items():
            if current := scorers.current:
                stale.add_metric([name], max(scorer.stale_seconds for scorer in current))
        yield stale
