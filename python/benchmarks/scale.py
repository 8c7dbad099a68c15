"""Time and memory from the file to the first result, for ever larger models.

    python scale.py [--share S] [KIND ...]

The last kind, `weights`, needs 3 GB in the temporary folder.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

WIDTH = 32
SIDE = 4096

Part = onnx.NodeProto | onnx.TensorProto
Kind = Callable[[int, Path], Iterator[Part]]
"""The nodes and weights that lead from `x0` to `x{steps}`."""


def node(operator: str, inputs: str, output: str) -> onnx.NodeProto:
    return helper.make_node(operator, inputs.split(), [output])


def random(name: str, *shape: int) -> onnx.TensorProto:
    values = np.random.default_rng(0).standard_normal(shape, np.float32) / shape[0]
    return numpy_helper.from_array(values, name)


def layers(steps: int, _: Path) -> Iterator[Part]:
    """Residual blocks of six nodes."""
    for n in range(steps):
        yield from (random(f"w{n}", WIDTH, WIDTH), random(f"b{n}", WIDTH))
        yield node("LayerNormalization", f"x{n} b{n}", f"normal{n}")
        yield node("MatMul", f"normal{n} w{n}", f"product{n}")
        yield node("Add", f"product{n} b{n}", f"sum{n}")
        yield node("Sigmoid", f"sum{n}", f"gate{n}")
        yield node("Mul", f"gate{n} sum{n}", f"change{n}")
        yield node("Add", f"x{n} change{n}", f"x{n + 1}")


def chain(steps: int, _: Path) -> Iterator[Part]:
    for n in range(steps):
        yield node(["Tanh", "Neg", "Softsign", "Abs"][n % 4], f"x{n}", f"x{n + 1}")


def fan(steps: int, _: Path) -> Iterator[Part]:
    """Every node reads the input."""
    for n in range(steps):
        yield node(["Add", "Max"][n % 2], f"x{n} x0", f"x{n + 1}")


def weights(steps: int, folder: Path) -> Iterator[Part]:
    """Products with 64 MiB of weights each, in a file of their own."""
    matrix = random("", SIDE, SIDE).raw_data
    with open(folder / "weights", "wb") as file:
        for n in range(steps):
            tensor = onnx.TensorProto(name=f"w{n}", data_type=1, dims=[SIDE, SIDE], raw_data=b"0")
            onnx.external_data_helper.set_external_data(tensor, "weights", file.tell(), len(matrix))
            tensor.ClearField("raw_data")
            file.write(matrix)
            yield from (tensor, node("MatMul", f"x{n} w{n}", f"x{n + 1}"))


KINDS: dict[str, tuple[Kind, list[int]]] = {
    "layers": (layers, [1_000, 10_000]),
    "chain": (chain, [10_000, 100_000]),
    "fan": (fan, [6_000, 60_000]),
    "weights": (weights, [5, 48]),
}


def write(kind: Kind, steps: int, folder: Path) -> int:
    """Returns the number of nodes."""
    parts = list(kind(steps, folder))
    nodes = [part for part in parts if isinstance(part, onnx.NodeProto)]
    tensors = [part for part in parts if isinstance(part, onnx.TensorProto)]
    shape = [4, SIDE if kind is weights else WIDTH]
    x, y = (helper.make_tensor_value_info(f"x{n}", 1, shape) for n in (0, steps))
    graph = helper.make_graph(nodes, "scale", [x], [y], tensors)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)])
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return len(nodes)


def measure(model: Path) -> tuple[float, float]:
    """Seconds, and the peak of resident megabytes."""
    command = [sys.executable, "-P", "-m", "tilewright", "run", str(model)]
    start = time.perf_counter()
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status != 0:
        raise SystemExit("the run failed")
    return time.perf_counter() - start, usage.ru_maxrss / 1e3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--share", type=float, default=1, help="of each model's usual size")
    parser.add_argument("kinds", nargs="*", default=list(KINDS))
    given = parser.parse_args()
    print("| kind | nodes | file, MB | seconds | peak, MB |\n| --- | --- | --- | --- | --- |")
    for name in given.kinds:
        kind, sizes = KINDS[name]
        for steps in (round(size * given.share) for size in sizes):
            with tempfile.TemporaryDirectory() as place:
                folder = Path(place)
                # A child's peak of memory starts from its parent's, so this process stays small.
                with ProcessPoolExecutor(1) as writer:
                    nodes = writer.submit(write, kind, steps, folder).result()
                size = sum(file.stat().st_size for file in folder.iterdir()) / 1e6
                seconds, peak = measure(folder / "model.onnx")
            print(f"| {name} | {nodes:,} | {size:.0f} | {seconds:.2f} | {peak:.0f} |", flush=True)


if __name__ == "__main__":
    main()
