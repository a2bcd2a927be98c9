"""A data set through `send` and `serve` on a real broker, scraped by a real Prometheus, and checked against `backtest`.

python -m benchmarks.kafka.end_to_end DATA_FOLDER [--set weather_aus]
"""

import argparse
import json
from pathlib import Path

from tests.harness.deployment import local_broker
from tests.harness.end_to_end import run_end_to_end


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--set", default="weather_aus")
    options = parser.parse_args()
    protocol = json.loads((options.data / "suite.json").read_text())[options.set]
    with local_broker() as broker:
        file = options.data / f"{options.set}.csv.gz"
        print(json.dumps(run_end_to_end(broker.address, file, protocol["step"], protocol["label_delay"]), indent=1))


if __name__ == "__main__":
    main()
