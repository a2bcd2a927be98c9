"""Fail if a layer imports what the design keeps from it."""

import ast
import sys
from collections.abc import Iterator
from pathlib import Path

FORBIDDEN = {
    # Numerics know no other layer, and no clock, file, Kafka or metric.
    "models": (
        *("driftchain.streams", "driftchain.service", "kafka", "prometheus_client"),
        *("time", "datetime", "os", "io", "pathlib", "socket", "pickle"),
    ),
    "streams": ("driftchain.models", "driftchain.service", "pickle"),
    "service": ("kafka", "pickle"),
}


def imported_modules(path: Path) -> Iterator[tuple[int, str]]:
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from ((node.lineno, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ((node.lineno, f"{'.' * node.level}{node.module}.{alias.name}") for alias in node.names)


def violations(root: Path) -> Iterator[str]:
    for layer, forbidden in FORBIDDEN.items():
        # A bare or relative name would get round the rule.
        prefixes = (".", *(f"{name}." for name in (*forbidden, *FORBIDDEN)))
        for path in sorted((root / layer).rglob("*.py")):
            for line, module in imported_modules(path):
                if f"{module}.".startswith(prefixes):
                    yield f"{path.relative_to(root)}:{line}: {layer} may not import {module}"


if __name__ == "__main__":
    sys.exit("\n".join(violations(Path(__file__).parent.parent)) or None)
