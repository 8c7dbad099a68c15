"""Time ONNX test folders from Python, to see what calling from Python costs.

    python calls.py [--threads N] [--seconds S] [FOLDER ...]

Each workload is timed by `tilewright bench`, and then from here, beside ONNX Runtime both times.
The last line is for a model of one node, where the call is all that there is to time.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnx.parser
import onnxruntime

import tilewright

ROUNDS = 10
ONE_NODE = """
    <ir_version: 10, opset_import: ["": 21]>
    relu (float[1, 16] x) => (float[1, 16] y) { y = Relu(x) }
"""

Feed = dict[str, Any]
Times = tuple[float, float]
"""Tilewright's and ONNX Runtime's seconds for a run."""


def wait_until_idle() -> None:
    """A runtime's threads spin for a while after a run, which would slow the other."""
    interval = 0.02
    while True:
        before = time.process_time()
        time.sleep(interval)
        if time.process_time() - before < interval / 50:
            return


def turn(run: Callable[[], object], seconds: float) -> Iterator[float]:
    wait_until_idle()
    run()
    end, now = time.perf_counter() + seconds, 0.0
    while now < end:
        start = time.perf_counter()
        run()
        now = time.perf_counter()
        yield now - start


def sessions(model: Path | bytes, feed: Feed, threads: int) -> list[Any]:
    """As in `bench`, ONNX Runtime has its sizes pinned, and Tilewright does not."""
    ours = tilewright.InferenceSession(model, threads=threads)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    for port in ours.get_inputs():
        for name, size in zip(port.shape, feed[port.name].shape, strict=False):
            if isinstance(name, str):
                options.add_free_dimension_override_by_name(name, size)
    return [ours, onnxruntime.InferenceSession(model, options)]


def from_python(model: Path | bytes, feed: Feed, threads: int, seconds: float) -> Times:
    both = sessions(model, feed, threads)
    samples: tuple[list[float], list[float]] = [], []
    for _ in range(ROUNDS):
        for session, times in zip(both, samples, strict=True):
            times.extend(turn(partial(session.run, None, feed), seconds / ROUNDS))
    return median(samples[0]), median(samples[1])


def from_command(data_set: Path, threads: int, seconds: float) -> Times:
    options = ["--against=ort", f"--threads={threads}", f"--seconds={seconds}", "--json"]
    command = [sys.executable, "-m", "tilewright", "bench", str(data_set), *options]
    (workload,) = json.loads(subprocess.check_output(command))["workloads"]
    for row in workload["runtimes"]:
        if row["timing"] is None:
            sys.exit(f"{data_set}: {row['runtime']}: {'; '.join(row['notes'])}")
    ours, theirs = (row["timing"]["median"] for row in workload["runtimes"])
    return ours, theirs


def read_inputs(data_set: Path) -> Feed:
    tensors = map(onnx.load_tensor, data_set.glob("input_*.pb"))
    return {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in tensors}


def cells(times: Times) -> str:
    ours, theirs = times
    return f"{1e3 * ours:9.2f}{1e3 * theirs:9.2f}{theirs / ours:7.2f}x"


def compare(data_sets: list[Path], threads: int, seconds: float) -> None:
    print(f"{'':32}{'command: ms':>11}{'ORT':>7}{'speed':>8}{'Python':>9}{'ORT':>9}{'speed':>8}")
    shares = []
    for data_set in data_sets:
        native = from_command(data_set, threads, seconds)
        python = from_python(
            data_set.parent / "model.onnx", read_inputs(data_set), threads, seconds
        )
        shares.append((python[1] / python[0]) / (native[1] / native[0]))
        name = f"{data_set.parent.name}/{data_set.name}"
        print(f"{name:32}{cells(native)}{cells(python)}{shares[-1] - 1:+8.1%}", flush=True)
    print(f"from Python, the speed changes by {geometric_mean(shares) - 1:+.1%} in geometric mean")


def main() -> None:
    parser = argparse.ArgumentParser(description="Time ONNX test folders from Python.")
    parser.add_argument("folders", nargs="*", type=Path)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=2, help="for each runtime and workload")
    arguments = parser.parse_args()

    sets = [it for folder in arguments.folders for it in sorted(folder.glob("test_data_set_*"))]
    if sets:
        compare(sets, arguments.threads, arguments.seconds)
    model = onnx.parser.parse_model(ONE_NODE).SerializeToString()
    feed = {"x": np.ones((1, 16), np.float32)}
    ours, theirs = from_python(model, feed, arguments.threads, arguments.seconds)
    print(f"one node: {1e6 * ours:.2f} µs a call, and {1e6 * theirs:.2f} µs in ONNX Runtime")


if __name__ == "__main__":
    main()
