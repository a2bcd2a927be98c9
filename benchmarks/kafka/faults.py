"""Kill, freeze and cut off things while input flows; then compare the output with the input and an unbroken run.

    python -m benchmarks.kafka.faults [--seed 1] [--network 216] [--kills 76] [--freezes 4] [--broker-restarts 4]
                                      [--brokers 1] [--kafka 4.3.1] [--shards 1] [--changes 0]

The seed fixes the input, the order of the faults and their delays. The scheduler decides the rest. It needs kcat.
`--changes` are new numbers of shards and rollbacks of the running model, half of them cut short by a kill.
"""

import argparse
import itertools
import json
import random

from scripts.broker import KAFKA_VERSION
from tests.harness.storm import CHANGES, CUTS, KILLS, local_cluster, run_faults


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    defaults = {"seed": 1, "network": 216, "kills": 76, "freezes": 4, "broker-restarts": 4, "brokers": 1}
    defaults |= {"shards": 1, "changes": 0}
    for flag, default in (defaults | {"kafka": KAFKA_VERSION}).items():
        parser.add_argument(f"--{flag}", type=type(default), default=default)
    options = parser.parse_args()
    faults = [KILLS[number % len(KILLS)] for number in range(options.kills)] + ["freeze"] * options.freezes
    faults += [("kill a broker", "stop a broker")[number % 2] for number in range(options.broker_restarts)]
    faults += [CHANGES[number % len(CHANGES)] for number in range(options.changes)]
    faults += itertools.islice(itertools.cycle(random.Random(options.seed).sample(CUTS, len(CUTS))), options.network)
    with local_cluster(options.brokers, options.kafka) as brokers:
        print(json.dumps(run_faults(brokers, options.seed, faults, options.shards), indent=1))


if __name__ == "__main__":
    main()
