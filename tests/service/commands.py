"""Runs the command line in this process, which spares each test the imports."""

import csv
import inspect
import json
import random
from datetime import UTC, datetime

from typer.testing import CliRunner

from driftchain.service.cli.main import app

# Before click 8.2, the runner mixes standard error into standard output unless told not to.
APART = {"mix_stderr": False} if "mix_stderr" in inspect.signature(CliRunner).parameters else {}


def driftchain(*arguments):
    """The finished run. A UserError is raised, not printed."""
    result = CliRunner(**APART).invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def as_json(*arguments):
    return json.loads(driftchain(*arguments, "--json").stdout)


def json_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def sample_rows(count, seed=0):
    """Flat events a minute apart, from three streams, whose label follows from x and y."""
    rng, rows = random.Random(seed), []
    for row in range(count):
        x, y = round(rng.gauss(0, 1), 3), round(rng.gauss(0, 1), 3)
        time = datetime.fromtimestamp(1772323200 + 60 * row, UTC).isoformat()
        label = int(x + y + rng.gauss(0, 0.3) > 0.5)
        rows.append({"stream": f"s{row % 3}", "time": time, "label": label, "x": x, "y": y, "card": rng.choice("ab")})
    return rows


def write_csv(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path
