"""Three replicas and six models under load, as replicas are killed, stopped and started.

python -m benchmarks.kafka.failover [--rounds 5]

A time runs from the signal until every model of that replica has committed on another.
"""

import argparse
import json

from tests.harness.deployment import local_broker
from tests.harness.failover import run_failover


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    with local_broker() as broker:
        print(json.dumps(run_failover(broker.address, rounds)))


if __name__ == "__main__":
    main()
