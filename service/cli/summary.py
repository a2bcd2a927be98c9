"""How a backtest's figures are printed."""

from typing import Any

from driftchain.service.monitoring.ranking import is_rare
from driftchain.service.replay.scores import shown

_FEATURES_SHOWN = 5


def as_text(summary: dict[str, Any]) -> str:
    """The ranking figures lead where the positive class is rare."""
    tables = [_accuracy_lines(summary), *([_ranking_lines(summary)] if summary["ranked"] else [])]
    counts = ["events", "scored", "unanswered", *["flagged"] * (summary["flagged"] is not None), "rejected"]
    facts = [
        ", ".join(f"{name} {summary[name]:,}" for name in names)
        for names in (counts, ("streams", "classes", "columns", "steps", "alarms"))
    ]
    facts[0] += skipped_text(summary["skipped"])
    if summary["corrected"]:
        facts.append(f"corrected labels {summary['corrected']:,}")
    if entities := [f"{printable(name)} {count:,}" for name, count in summary["entities"].items()]:
        facts.append(f"entities: {', '.join(entities)}")
    facts.append(f"{summary['seconds']:.1f} s, {summary['events_per_second']:,} events a second")
    features = [f"{each['importance']:>10.0%}  {printable(each['feature'])}" for each in summary["importance"]]
    importance = [["importance  feature", *features[:_FEATURES_SHOWN]]] if features else []
    return "\n\n".join(map("\n".join, [*(tables[::-1] if is_rare(summary) else tables), *importance, facts]))


def _accuracy_lines(summary: dict[str, Any]) -> list[str]:
    loss, error = (shown(summary[name], ".4f") for name in ("log_loss", "calibration_error"))
    majority, repeat_last = (shown(each["accuracy"], ".2%") for each in summary["baselines"].values())
    return [
        f"{'':<20}{'accuracy':>9}{'log loss':>10}{'calibration error':>19}",
        f"{'driftchain':<20}{shown(summary['accuracy'], '.2%'):>9}{loss:>10}{error:>19}",
        f"{'majority class':<20}{majority:>9}",
        f"{'repeat last label':<20}{repeat_last:>9}",
    ]


def _ranking_lines(summary: dict[str, Any]) -> list[str]:
    ranked, compare, rows = summary["ranked"], summary["compare"], {"driftchain": summary}
    if compare:
        rows |= {"  where compared": compare["served"]} if compare["labels"] < ranked["labels"] else {}
        rows["compared model"] = compare
    rows["chance"] = {
        "auc": 0.5,
        "average_precision": ranked["rate"],
        "precision": ranked["rate"],
        "recall": ranked["flag_rate"],
    }
    columns = [("average precision", "average_precision", 18, ".3f"), ("AUC", "auc", 7, ".3f")]
    if ranked["flag_rate"] is not None:
        columns += [("precision", "precision", 11, ".1%"), ("recall", "recall", 8, ".1%")]
    return [
        " " * 20 + "".join(f"{heading:>{width}}" for heading, _, width, _ in columns),
        *(
            f"{name:<20}" + "".join(f"{shown(row[key], form):>{width}}" for _, key, width, form in columns)
            for name, row in rows.items()
        ),
        f"class {printable(ranked['positive'])} is {ranked['rate']:.2%} of the labels, "
        f"and was predicted to be {ranked['predicted_rate']:.2%}",
    ]


def printable(name: object) -> str:
    """Users' text must not steer the terminal."""
    return str(name) if str(name).isprintable() else repr(name)


def skipped_text(skipped: dict[str, int]) -> str:
    kinds = ", ".join(f"{kind} {count:,}" for kind, count in skipped.items())
    return f", skipped {sum(skipped.values()):,} ({kinds})" if skipped else ""
