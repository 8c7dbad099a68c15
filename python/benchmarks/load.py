"""Put models under load: many callers, many runs, many compilations, and none at all.

    python load.py [--threads N] [--seconds S] [--runs N] FOLDER ...

The throughput is measured on each ONNX test folder, and the rest on a small model of any length.
"""

import argparse
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import onnx.parser
from calls import read_inputs, sessions, wait_until_idle

import tilewright

CALLERS = 8
ROUNDS = 4
ATTENTION = """
    <ir_version: 10, opset_import: ["": 21]>
    attention (float[length, 64] x) => (float[length, 64] y) {
        turned = Transpose(x)
        scores = MatMul(x, turned)
        shares = Softmax(scores)
        y = MatMul(shares, x)
    }
"""


def throughput(session: Any, feed: dict[str, Any], seconds: float) -> tuple[float, bool]:
    """The runs a second of all callers together, and whether each got the bits of a lone run."""
    alone = session.run(None, feed)
    wait_until_idle()
    start = time.perf_counter()

    def call(_: int) -> list[bool]:
        alike = []
        while time.perf_counter() < start + seconds:
            alike.append(all(map(np.array_equal, session.run(None, feed), alone)))
        return alike

    with ThreadPoolExecutor(CALLERS) as pool:
        runs = [alike for caller in pool.map(call, range(CALLERS)) for alike in caller]
    return len(runs) / (time.perf_counter() - start), all(runs)


def holdings() -> str:
    status = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    megabytes, threads = int(status["VmRSS"].split()[0]) / 1e3, int(status["Threads"])
    mappings = len(Path("/proc/self/maps").read_text().splitlines())
    return f"{megabytes:.1f} MB, {threads} threads, {mappings} mappings"


def repeat(what: str, count: int, step: Callable[[], object]) -> None:
    for done in range(1, count + 1):
        step()
        if done in (count // 10, count // 2, count):
            time.sleep(0.1)
            print(f"after {done:,} {what}: {holdings()}", flush=True)


def endure(threads: int, runs: int) -> None:
    model, rng = onnx.parser.parse_model(ATTENTION).SerializeToString(), np.random.default_rng(0)
    rows = rng.standard_normal((100, 64), np.float32)

    def run(session: tilewright.InferenceSession) -> None:
        session.run(None, {"x": rows[: rng.integers(len(rows))]})

    kept = tilewright.InferenceSession(model, threads=threads)
    repeat("runs", runs, lambda: run(kept))
    repeat("models", runs // 100, lambda: run(tilewright.InferenceSession(model, threads=threads)))
    before = time.process_time()
    time.sleep(2)
    print(f"idle for 2 s: {(time.process_time() - before) * 1e3:.2f} ms of CPU")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=4)
    parser.add_argument("--runs", type=int, default=100_000, help="a hundred for each compilation")
    given = parser.parse_args()
    endure(given.threads, given.runs)
    print("| runs a second | Tilewright | ONNX Runtime | speed | same bits |\n|" + " --- |" * 5)
    for data in (it for folder in given.folders for it in sorted(folder.glob("test_data_set_*"))):
        name, feed = f"{data.parent.name}/{data.name}", read_inputs(data)
        both = sessions(data.parent / "model.onnx", feed, given.threads)
        turns = [
            [throughput(it, feed, given.seconds / ROUNDS) for it in both] for _ in range(ROUNDS)
        ]
        ours, theirs = (np.median([turn[side][0] for turn in turns]) for side in (0, 1))
        alike = all(turn[0][1] for turn in turns)
        print(
            f"| {name} | {ours:.1f} | {theirs:.1f} | {ours / theirs:.2f}x | {alike} |", flush=True
        )


if __name__ == "__main__":
    main()
