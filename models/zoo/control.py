"""Small models with branches, loops, sequences, recurrences and sizes that come from data."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
import onnx
from operators import Case, Fed, ints, node, normal, rng


def model(name: str, text: str, *feeds: tuple[Any, ...]) -> Case:
    """`text` is a graph in ONNX's syntax, and a feed lists its inputs in order."""
    header = '<ir_version: 10, opset_import: ["": 21, "local": 1]>'
    parsed = onnx.parser.parse_model(f"{header} {name} {text}")
    names = [port.name for port in parsed.graph.input]
    named = [dict(zip(names, map(np.asarray, feed), strict=True)) for feed in feeds]
    return Case(name, parsed, named)


def branches() -> Iterator[Case]:
    yield model(
        "if_sizes_differ",
        """(bool c, float[n, 3] x) => (float[?, 3] z) {
            y = If (c) <
                then_branch = a () => (float[?, 3] t) { t = Concat <axis = 0> (x, x) },
                else_branch = b () => (float[?, 3] e) {
                    w = Constant <value = float[1, 3] {1, 2, 3}> ()
                    e = Identity (w)
                }>
            z = Mul (y, y)
        }""",
        (True, normal(2, 3)),
        (False, normal(5, 3)),
    )
    yield model(
        "if_ranks_differ",
        """(float[2, n] x) => (float[] y) <int64[1] one = {1}> {
            width = Shape <start = 1> (x)
            c = Equal (width, one)
            y = If (c) <
                then_branch = a () => (float[] t) { t = Squeeze (x, one) },
                else_branch = b () => (float[] e) { e = Neg (x) }>
        }""",
        (normal(2, 1),),
        (normal(2, 4),),
    )
    yield model(
        "if_captures_axes_and_sizes",
        """(float[n, 4] x, int64[1] axes) => (float[?, ?] y) <float zero = {0}> {
            shape = Shape (x)
            total = ReduceSum <keepdims = 0> (x)
            c = Greater (total, zero)
            y = If (c) <
                then_branch = a () => (float[?, ?] t) { t = ReduceSum (x, axes) },
                else_branch = b () => (float[?, ?] e) { e = Expand (total, shape) }>
        }""",
        (abs(normal(3, 4)), [0]),
        (abs(normal(3, 4)), [1]),
        (-abs(normal(2, 4)), [1]),
    )


def loops() -> Iterator[Case]:
    yield model(
        "loop_state_grows",
        """(int64 trips, float[1, n] x) => (float[?, n] all, float[?, 1, n] means)
        <bool go = {1}, int64[1] first = {0}> {
            all, means = Loop (trips, go, x) <body = b (int64 i, bool c, float[?, ?] s)
                    => (bool c2, float[?, ?] s2, float[1, ?] mean) {
                c2 = Identity (c)
                mean = ReduceMean (s, first)
                next = Add (mean, x)
                s2 = Concat <axis = 0> (s, next)
            }>
        }""",
        (4, normal(1, 3)),
        (1, normal(1, 20)),
    )
    yield model(
        "loops_nested",
        """(int64 trips, float[n, 2] x) => (float[n, 2] y, float[?, n, 2] trace)
        <bool go = {1}, float[2, 2] w = {0.5, -1, 0.25, 0.75}> {
            turned = Transpose (w)
            y, trace = Loop (trips, go, x) <body = outer (int64 i, bool c, float[?, 2] s)
                    => (bool c2, float[?, 2] s2, float[?, 2] seen) {
                c2 = Identity (c)
                seen = Identity (s)
                s2 = Loop (i, c, s) <body = inner (int64 j, bool d, float[?, 2] t)
                        => (bool d2, float[?, 2] t2) {
                    d2 = Identity (d)
                    mixed = MatMul (t, turned)
                    t2 = Add (mixed, x)
                }>
            }>
        }""",
        (4, normal(3, 2)),
        (1, normal(1, 2)),
    )
    yield model(
        "scan_axes_and_directions",
        """(float[2] s, float[2, n] x, float[n, 2] w) => (float[2] last, float[2, n] y) {
            last, y = Scan (s, x, w) <num_scan_inputs = 2,
                scan_input_axes = [1, 0], scan_input_directions = [1, 0],
                scan_output_axes = [-1], scan_output_directions = [1],
                body = b (float[2] t, float[2] u, float[2] v) => (float[2] t2, float[2] row) {
                    row = Mul (t, u)
                    t2 = Add (row, v)
                }>
        }""",
        (normal(2), normal(2, 5), normal(5, 2)),
        (normal(2), normal(2, 1), normal(1, 2)),
    )


def sequences() -> Iterator[Case]:
    pieces = {"even": "Add (x, step)", "ragged": "Slice (x, zero, end, one)"}
    joins = [("even", 0, 0), ("even", 2, 0), ("even", 3, 1), ("ragged", 1, 0)]
    for (piece, axis, new_axis), limit in product(joins, ("trips", "three")):
        yield model(
            f"sequence_{piece}_axis{axis}_{limit}",
            f"""(int64 trips, float[n, 4, 2] x) => (float[] y, float[] last, int64 count)
            <bool go = {{1}}, int64 three = {{3}}, int64 back = {{-1}},
                int64[1] zero = {{0}}, int64[1] one = {{1}}> {{
                none = SequenceEmpty ()
                all = Loop ({limit}, go, none) <body = b (int64 i, bool c, seq(float[]) s)
                        => (bool c2, seq(float[]) s2) {{
                    c2 = Identity (c)
                    step = Cast <to = 1> (i)
                    end = Add (i, one)
                    piece = {pieces[piece]}
                    s2 = SequenceInsert (s, piece)
                }}>
                y = ConcatFromSequence <axis = {axis}, new_axis = {new_axis}> (all)
                last = SequenceAt (all, back)
                count = SequenceLength (all)
            }}""",
            (5, normal(3, 4, 2)),
            (1, normal(1, 4, 2)),
        )
    yield model(
        "sequence_edited_at_run_time",
        """(float[7, n] x, int64 i, int64 j) => (float[?, n] y, float[?, n] z) <int64 each = {3}> {
            parts = SplitToSequence (x, each)
            z = SequenceAt (parts, i)
            fewer = SequenceErase (parts, i)
            moved = SequenceInsert (fewer, z, j)
            y = ConcatFromSequence <axis = 0> (moved)
        }""",
        (normal(7, 2), 0, 2),
        (normal(7, 3), -1, 0),
        (normal(7, 1), 1, -2),
    )
    yield model(
        "sequence_mapped_in_branch",
        """(bool c, float[3, 2] x) => (float[?, 2] y) {
            rows = SplitToSequence <keepdims = 0> (x)
            chosen = If (c) <
                then_branch = a () => (seq(float[2]) t) {
                    t = SequenceMap (rows) <body = f (float[2] r) => (float[2] q) { q = Neg (r) }>
                },
                else_branch = b () => (seq(float[2]) e) { e = SequenceErase (rows) }>
            y = ConcatFromSequence <axis = 0, new_axis = 1> (chosen)
        }""",
        (True, normal(3, 2)),
        (False, normal(3, 2)),
    )


def functions() -> Iterator[Case]:
    yield model(
        "function_defaults_and_skipped_inputs",
        """(bool c, float[n] x) => (float[n] y, float[n] z) <float top = {0.5}> {
            y = local.Bend (c, x)
            z = local.Bend <slope = 3.0> (c, x, top)
        }
        <domain: "local", opset_import: ["": 21]>
        Bend <slope: float = 0.5> (c, x, top) => (y) {
            bent = If (c) <
                then_branch = a () => (float[] t) { t = LeakyRelu <alpha: float = @slope> (x) },
                else_branch = b () => (float[] e) { e = Neg (x) }>
            y = Clip (bent, "", top)
        }""",
        (True, normal(9)),
        (False, normal(4)),
    )


def recurrences() -> Iterator[Case]:
    gated = {"activations": ["HardSigmoid", "LeakyRelu"] * 2, "activation_beta": [0.4, 0.6]}
    variants: list[tuple[str, str, int, dict[str, Any]]] = [
        ("rnn", "RNN", 1, {"activations": ["Relu", "Tanh"]}),
        ("gru", "GRU", 3, {"activation_alpha": [0.3, 0.1, 0.25, 0.2], **gated}),
        ("gru_reset_last", "GRU", 3, {"linear_before_reset": 1}),
        ("lstm", "LSTM", 4, {"clip": 0.8}),
        ("lstm_coupled", "LSTM", 4, {"input_forget": 1}),
    ]
    for (name, op, gates, attributes), ragged in product(variants, (False, True)):
        hidden, memory = 19, op == "LSTM"
        cell = Fed(normal(2, 3, hidden)), normal(2, 3 * hidden)
        yield node(
            f"{name}_{'ragged' if ragged else 'full'}",
            op,
            Fed(normal(6, 3, 5), free=(0, 1)),
            *(normal(2, gates * hidden, depth) / 4 for depth in (5, hidden)),
            normal(2, 2 * gates * hidden) / 4,
            Fed(ints(6, 1, 4), free=(0,)) if ragged else None,
            Fed(normal(2, 3, hidden), free=(1,)),
            *(cell if memory else ()),
            outputs="y h c" if memory else "y h",
            hidden_size=hidden,
            direction="bidirectional",
            **attributes,
        )


def selections() -> Iterator[Case]:
    ties = Fed(rng.integers(-9, 9, (3, 200, 2)).astype(np.float32), free=(0, 1))
    for largest in 0, 1:
        count = Fed(np.array([37]))
        yield node(f"topk_{largest}", "TopK", ties, count, outputs="y i", axis=1, largest=largest)
    yield node("unique_ties", "Unique", ties, outputs="y first owner count", sorted=0)
    yield node("cumsum_free", "CumSum", ties, np.array(1), exclusive=1, reverse=1)
    places = Fed(rng.integers(-200, 200, (2, 50, 2)), free=(1,))
    updates = Fed(normal(2, 50, 2), free=(1,))
    yield node("scatter_add", "ScatterElements", ties, places, updates, axis=1, reduction="add")
    boxes, scores = Fed(normal(2, 300, 4), free=(1,)), Fed(normal(2, 3, 300), free=(2,))
    settings = np.array([40]), np.array([0.3], np.float32), np.array([-0.5], np.float32)
    yield node("suppression", "NonMaxSuppression", boxes, scores, *settings)
    yield node("determinants", "Det", Fed(normal(3, 2, 6, 6), free=(0, 2, 3)))


def cases() -> Iterator[Case]:
    for family in branches, loops, sequences, functions, recurrences, selections:
        yield from family()
