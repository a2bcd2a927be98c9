"""Writes made-up records for the tutorials and examples: `python -m driftchain.examples.records FOLDER`."""

import json
import math
import random
import sys
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from pathlib import Path

START = datetime(2026, 3, 1, tzinfo=UTC)
Files = dict[str, list[str]]


def payments(rng: random.Random, days: int = 40, a_day: int = 2500) -> Files:
    """A folder for each day. One payment in a hundred is fraud, and its chargeback comes one to five days later.

    A thief spends far more than the card's owner does, or pays at a terminal that has been tampered with. Hardly any
    payment looks wrong by itself, which is all that the `old_score` goes by. `payments.csv` has the same as one table.
    """
    files: Files = defaultdict(list)
    files["payments.csv"].append("id,time,card,terminal,amount,old_score,fraud")
    habits = [rng.gauss(3.5, 0.9) for _ in range(1200)]
    tampered_on = dict(zip(rng.sample(range(800), days), range(-20, days, 2), strict=False))
    for number in range(days * a_day):
        day, card, terminal = number // a_day, rng.randrange(len(habits)), rng.randrange(800)
        is_stolen = rng.random() < 0.004
        is_fraud = is_stolen or (0 < day - tampered_on.get(terminal, days) <= 20 and rng.random() < 0.5)
        amount = round(rng.lognormvariate(habits[card] + 1.6 * is_stolen, 0.3), 2)
        payment = {
            "id": f"p{number}",
            "created": (START + timedelta(days=number / a_day)).isoformat(timespec="seconds"),
            "amount": amount,
            "terminal": 70_000 + terminal,
        }
        customer = {"card": f"card-{card}", "email": f"customer{card}@example.com"}
        old_score = round(amount / (amount + 5000), 4)
        record = {"shop": f"shop-{terminal % 5}", "payment": payment, "customer": customer, "old_score": old_score}
        files[f"payments/{day:02}/payments.jsonl"].append(json.dumps(record))
        row = payment["id"], payment["created"], customer["card"], f"terminal-{terminal}", amount, old_score
        files["payments.csv"].append(",".join(map(str, (*row, int(is_fraud)))))
        if is_fraud:
            reason = "stolen card" if is_stolen else "tampered terminal"
            arrival = min(day + rng.randint(1, 5), days - 1)
            files[f"payments/{arrival:02}/chargebacks.jsonl"].append(
                json.dumps({"payment_id": payment["id"], "reason": reason})
            )
    for day in range(days):
        files.setdefault(f"payments/{day:02}/chargebacks.jsonl", [])
    return files


def sensors(rng: random.Random, readings: int = 2000) -> Files:
    """A reading a minute from each pump. Mode 2 runs hot, and each pump has a limit of its own."""
    files: Files = defaultdict(list)
    for minute in range(readings):
        for pump in (1, 2, 3):
            temperature, vibration, mode = rng.gauss(60, 8), rng.gauss(3, 1), rng.choice([1, 2, 3])
            heat = temperature + 4 * vibration + 12 * (mode == 2) + rng.gauss(0, 2)
            reading = {
                "ts": int((START + timedelta(minutes=minute)).timestamp() * 1000),
                "temperature": round(temperature, 1),
                "vibration": round(vibration, 2) if rng.random() < 0.98 else math.nan,
                "mode": mode,
                "overheats": heat > 74 + 2 * pump,
            }
            files[f"sensors/pump-{pump}.jsonl"].append(json.dumps(reading))
    return files


def incidents(rng: random.Random, a_part: int = 4000) -> Files:
    """Three pumps' readings. For a while one has its temperature in thousandths, and later all labels are reversed."""
    files: Files = defaultdict(list)
    for number in range(4 * a_part):
        part, pump = ("1-sound", "2-wrong-unit", "3-mended", "4-reversed-labels")[number // a_part], 1 + number % 3
        temperature, vibration = rng.gauss(60, 8), rng.gauss(3, 1)
        overheats = temperature + 4 * vibration + rng.gauss(0, 2) > 74
        reading = {
            "id": number,
            "stream": f"pump-{pump}",
            "time": (START + timedelta(seconds=20 * number)).isoformat(),
            "temperature": round(temperature * (1000 if (part, pump) == ("2-wrong-unit", 2) else 1), 1),
            "vibration": round(vibration, 2),
            "label": overheats != (part == "4-reversed-labels"),
        }
        files[f"incidents/{part}.jsonl"].append(json.dumps(reading))
    return files


def stores(rng: random.Random, days: int = 10, a_day: int = 200) -> Files:
    """Lines of `key|value`. Dear orders come back in the north, and cheap ones in the south."""
    files: Files = defaultdict(list)
    for order in range(1, days * a_day + 1):
        day = (order - 1) // a_day
        for store in ("north", "south"):
            total = round(rng.uniform(5, 195), 2)
            record = {"time": str(START + timedelta(days=order / a_day)), "total": total, "items": rng.randint(1, 6)}
            files[f"stores/{day:02}/{store}.txt"].append(f"{order}|{json.dumps(record)}")
            outcome = {"returned": (total + rng.gauss(0, 10) > 100) == (store == "north")}
            key = {"store": store, "order": order}
            files[f"stores/{day:02}/outcomes.txt"].append(f"{json.dumps(key)}|{json.dumps(outcome)}")
    return files


def write_records(folder: Path, seed: int = 0) -> None:
    for example in (payments, sensors, stores, incidents):
        for name, lines in example(random.Random(seed)).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    write_records(Path(sys.argv[1]))
