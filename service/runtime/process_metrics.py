"""Prometheus's usual process metrics, with the processor time and the memory of all the replica's processes."""

import contextlib
from collections.abc import Iterator

import psutil
from prometheus_client import ProcessCollector
from prometheus_client.core import Metric
from prometheus_client.registry import Collector


class ProcessesCollector(Collector):
    def __init__(self) -> None:
        self._main, self._seconds = ProcessCollector(registry=None), 0.0

    def collect(self) -> Iterator[Metric]:
        if not (families := list(self._main.collect())):  # only Linux has them
            return
        main, seconds, memory = psutil.Process(), 0.0, 0
        for process in main, *main.children(recursive=True):
            with contextlib.suppress(psutil.Error):
                seconds += sum(process.cpu_times()[:4])
                memory += process.memory_full_info().pss  # pages that they share count once
        # A process that ends meanwhile can be missed, and a counter must not fall.
        self._seconds = max(self._seconds, seconds)
        totals = {"process_cpu_seconds": self._seconds, "process_resident_memory_bytes": memory}
        for family in families:
            if family.name in totals:
                family.samples = [sample._replace(value=totals[family.name]) for sample in family.samples]
            yield family
