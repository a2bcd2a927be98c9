"""Says in a line what an alarm or a recovery is about, for the log, the demo and the report."""

from typing import Any

REPLACED = "ended when the state was replaced"
_NAMES_SAID = 3
_OUTCOMES = {"restored": "restored", "settled": "taken as normal from now on", "silent": "fell silent"}
_OF_FIELDS = {
    "missing": "went missing",
    "type": "changed type",
    "stuck": "stuck at one value",
    "unit": "changed scale",
    "unknown": "filled with unknown values",
}


def summary_of(message: dict[str, Any]) -> str:
    evidence = message["evidence"]
    if message.get("outcome") == "replaced":
        return REPLACED
    if message["kind"] == "recovered":
        after = f"{evidence['events']:,} events" if "events" in evidence else f"{evidence['labels']:,} labels"
        return f"{_OUTCOMES[message['outcome']]} after {after}"
    if (test := evidence["test"]) in _OF_FIELDS:
        fields = ", ".join(
            f"{_listed([_field(each) for each in evidence['fields'] if each['fault'] == fault])} {_OF_FIELDS[fault]}"
            for fault in dict.fromkeys(each["fault"] for each in evidence["fields"])
        )
        where = f" in {_listed(evidence['streams'])}" if message["scope"] == "model" and "streams" in evidence else ""
        return f"{fields}{where}; {evidence['weight']:.0%} of the answers' variation comes from there"
    if test == "silent":
        return f"no events from {_listed(evidence['streams'])}, usually {evidence['weight']:.1%} of all"
    if test == "rejects":
        return f"most records are rejected, mainly as {evidence['reason']}"
    if test in ("no_labels", "stray_labels"):
        return "labels have stopped coming" if test == "no_labels" else "most labels find no event"
    if test == "ranking":
        fall = f"{evidence['auc_before']:.2f} to {evidence['auc']:.2f}"
        return f"AUC {fall} on {evidence['positives']:,} events of class {evidence['positive']}"
    if test == "rate":
        predicted = evidence["predicted_positives"]
        return f"{evidence['positives']:,} events of class {evidence['positive']} where {predicted:,.0f} were predicted"
    if test == "chain_cusum":
        return f"the slow chain errs more; accuracy {evidence['accuracy']:.0%} on {evidence['labels']:,} labels"
    if test == "baseline":
        return f"log loss {evidence['log_loss']:.3f}, and {evidence['log_loss_before']:.3f} by the class shares alone"
    return f"accuracy {evidence['accuracy_before']:.0%} to {evidence['accuracy']:.0%} on {evidence['labels']:,} labels"


def _field(fault: dict[str, Any]) -> str:
    size = f" (about {fault['times_usual']:g} times its usual size)" if "times_usual" in fault else ""
    return f"{fault['field']}{size}"


def _listed(names: list[str]) -> str:
    return ", ".join(names[:_NAMES_SAID]) + f" and {len(names) - _NAMES_SAID} more" * (len(names) > _NAMES_SAID)
