"""Scoring over HTTP: latency while the model learns, requests a second beside FastAPI with River, and agreement.

python -m benchmarks.kafka.scoring DATA_FOLDER [--only latency rate agreement]

The input is weather_aus_full. Requests for the latency are due at even times, and each is timed from when it was due,
so a stall counts for every request that it holds up. The rates need wrk.
"""

import argparse
import contextlib
import http.client
import json
import multiprocessing
import re
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from benchmarks.kafka.speed import MEASURED, OTHERS, Bench, paced, pinned
from scripts.broker import unused_port
from tests.harness.deployment import Deployment, Process, local_broker
from tests.harness.real_parts import wait_for
from tests.harness.traffic import largest_difference

PARTS = ("latency", "rate", "agreement")
PREDICT = "/v1/models/m:predict"
TRAINED_ON, REQUESTS_A_SECOND, ROUNDS, WRK_SECONDS = 20_000, 200, 3, 5
LATENCY_ROUNDS = 5


def request_for(value: bytes) -> bytes:
    event = json.loads(value)
    del event["label"]
    return json.dumps({"instances": [event]}).encode()


def timed_requests(port: int, bodies: list[bytes]) -> tuple[np.ndarray, np.ndarray, int]:
    """Each one's seconds and staleness, and how many failed."""
    times, stale, failed = [], [], 0
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.connect()
        started, is_late = time.perf_counter(), False
        for number, body in enumerate(bodies):
            due = started + number / REQUESTS_A_SECOND
            time.sleep(max(due - time.perf_counter(), 0))
            # Oversleeping is this script's own doing, but a late reply to the last request is not.
            due = due if is_late else time.perf_counter()
            connection.request("POST", PREDICT, body)
            reply = (response := connection.getresponse()).read()
            times.append((now := time.perf_counter()) - due)
            is_late, failed = now > started + (number + 1) / REQUESTS_A_SECOND, failed + (response.status != 200)
            stale.append(json.loads(reply).get("stale_seconds", np.nan))
    return np.array(times), np.array(stale), failed


def trained(
    address: str, values: list[bytes], stack: contextlib.ExitStack, cores: set[int]
) -> tuple[Deployment, Process]:
    deployment = stack.enter_context(Deployment(address))
    deployment.send(values[:TRAINED_ON])
    with pinned(cores):
        replica = deployment.serve("--api-port", "0")
    deployment.await_answers()
    wait_for(lambda: [copy["events"] for copy in replica.call("/v1/models/m")[1]["copies"]] == [TRAINED_ON])
    return deployment, replica


def latency(address: str, values: list[bytes], rate: float) -> dict[str, float]:
    with contextlib.ExitStack() as stack, multiprocessing.get_context("spawn").Pool(1) as client:
        deployment, replica = trained(address, values, stack, MEASURED | OTHERS)
        rest = values[TRAINED_ON:]
        bodies = list(map(request_for, rest[: int(REQUESTS_A_SECOND * (len(rest) / rate if rate else 5))]))
        client.apply(timed_requests, (replica.api_port, bodies[:20]))
        timing, started = client.apply_async(timed_requests, (replica.api_port, bodies)), time.perf_counter()
        deployment.send(paced(rest, rate) if rate else [])
        deployment.await_answers()
        learned = (replica.metric("driftchain_events_total") - TRAINED_ON) / (time.perf_counter() - started)
        times, stale, failed = timing.get()
        return {
            "events_learned_a_second": round(learned),
            "requests": len(times),
            "failed": failed,
            **{f"p{share}_ms": round(1000 * np.percentile(times, share), 2) for share in (50, 99, 100)},
            **{f"stale_p{share}_s": round(np.nanpercentile(stale, share), 2) for share in (50, 100)},
            "snapshots": replica.metric("driftchain_snapshots_total"),
        }


def requests_a_second(port: int, script: Path, connections: int) -> float:
    command = ["wrk", "-t1", f"-c{connections}", f"-d{WRK_SECONDS}s", "-s", script, f"http://127.0.0.1:{port}{PREDICT}"]
    with pinned(OTHERS):
        printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "Non-2xx" not in printed and "Socket errors" not in printed, printed
    return float(re.search(r"Requests/sec:\s+([\d.]+)", printed)[1])


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return not probe.connect_ex(("127.0.0.1", port))


def rates(address: str, values: list[bytes]) -> dict[str, object]:
    with contextlib.ExitStack() as stack:
        deployment, replica = trained(address, values, stack, MEASURED)
        (past := deployment.folder / "past.jsonl").write_bytes(b"\n".join(values[:TRAINED_ON]))
        bodies = ", ".join(f"[==[{request_for(value).decode()}]==]" for value in values[TRAINED_ON:][:1000])
        (script := deployment.folder / "post.lua").write_text(
            f"local bodies, n = {{{bodies}}}, 0\n"
            'request = function() n = n % #bodies + 1; return wrk.format("POST", nil, nil, bodies[n]) end'
        )
        with pinned(MEASURED):
            peer = subprocess.Popen(
                [sys.executable, "-P", Path(__file__).with_name("fastapi_peer.py"), str(port := unused_port()), past]
            )
        stack.callback(peer.wait), stack.callback(peer.kill)
        wait_for(lambda: is_listening(port) or peer.poll(), "the peer", 600)
        found = {}
        for connections in 1, 8, 64:
            turns = [
                [requests_a_second(each, script, connections) for each in (replica.api_port, port)]
                for _ in range(ROUNDS)
            ]
            ours, theirs = np.median(turns, axis=0).round().tolist()
            ratio = round(float(np.median(np.divide(*np.transpose(turns)))), 2)
            found[f"{connections} connections"] = {"ours": ours, "peer": theirs, "ratio": ratio}
        return found


def agreement(address: str, values: list[bytes]) -> dict[str, float]:
    """The follower starts later, from a snapshot, and takes the journal in other batches."""
    with contextlib.ExitStack() as stack:
        deployment, owner = trained(address, values, stack, MEASURED | OTHERS)
        follower, differences = deployment.serve("--api-port", "0"), []
        for start in range(TRAINED_ON, len(values) - 26_000, 25_000):
            deployment.send(values[start : start + 25_000])
            deployment.await_answers()
            body = {"instances": [json.loads(value) for value in values[start + 25_000 : start + 26_000]]}

            def at_one_position(body: object = body) -> list[object] | None:
                replies = [each.call(PREDICT, body)[1] for each in (owner, follower)]
                is_same = replies[0].get("positions", 0) == replies[1].get("positions")
                return [reply["predictions"] for reply in replies] if is_same else None

            differences.append(largest_difference(*wait_for(at_one_position)))
        return {"positions": len(differences), "events_at_each": 1000, "largest_difference": max(differences)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="*", choices=PARTS, default=PARTS)
    options = parser.parse_args()
    with local_broker() as broker, Deployment(broker.address) as home:
        bench = Bench(home, options.data / "weather_aus_full.csv.gz", "1h")
        if "latency" in options.only:
            bench.ours()  # so that the broker has compiled its code
            print("latency:", json.dumps(latency(broker.address, bench.values, 0)), flush=True)
            for _ in range(LATENCY_ROUNDS):  # each has its own top rate, since a shared machine's speed varies
                figures = latency(broker.address, bench.values, (top := bench.ours()) / 2)
                print("latency:", json.dumps({"top_rate": round(top)} | figures), flush=True)
        for name, measure in ("rate", rates), ("agreement", agreement):
            if name in options.only:
                print(f"{name}:", json.dumps(measure(broker.address, bench.values)), flush=True)


if __name__ == "__main__":
    main()
