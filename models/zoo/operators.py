"""One-node models: ONNX Runtime's own operators, and corners that ONNX's tests leave out."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

Feed = dict[str, np.ndarray]
OPSETS = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
rng = np.random.default_rng(0)


@dataclass
class Case:
    name: str
    model: onnx.ModelProto
    feeds: list[Feed]
    # The largest error allowed, as a share of the largest output.
    share: float = 2e-5


@dataclass
class Fed:
    """An operand that is an input of the model, with every size in `free` left symbolic."""

    value: np.ndarray
    free: tuple[int, ...] = ()


def normal(*shape: int) -> np.ndarray:
    return rng.standard_normal(shape).astype(np.float32)


def codes(dtype: type[np.integer], *shape: int) -> np.ndarray:
    # Signed codes keep to seven bits: without VNNI, ONNX Runtime's sums of two products saturate.
    low, high = (-64, 64) if dtype == np.int8 else (0, 256)
    return np.asarray(rng.integers(low, high, shape), dtype)


def steps(*shape: int) -> np.ndarray:
    return np.asarray(rng.uniform(0.01, 0.03, shape), np.float32)


def floats(*values: float) -> np.ndarray:
    return np.array(values, np.float32)


def ints(*values: int) -> np.ndarray:
    return np.array(values, np.int32)


def node(name: str, op: str, *operands: Fed | np.ndarray | None, **attributes: Any) -> Case:
    """`op` is in ONNX Runtime's domain if it starts with `ms.`.

    The keyword `outputs` names the outputs, among which a `_` skips one.
    """
    names, inputs, constants, feed = [], [], [], {}
    for position, operand in enumerate(operands):
        names.append("" if operand is None else f"x{position}")
        if isinstance(operand, Fed):
            value = feed[names[-1]] = operand.value
            sizes = enumerate(value.shape)
            shape = [f"n{position}_{axis}" if axis in operand.free else n for axis, n in sizes]
            dtype = helper.np_dtype_to_tensor_dtype(value.dtype)
            inputs.append(helper.make_tensor_value_info(names[-1], dtype, shape))
        elif operand is not None:
            constants.append(numpy_helper.from_array(np.asarray(operand), names[-1]))
    results = [result.strip("_") for result in attributes.pop("outputs", "y").split()]
    domain = "com.microsoft" if op.startswith("ms.") else ""
    call = helper.make_node(op.removeprefix("ms."), names, results, domain=domain, **attributes)
    ports = [helper.make_empty_tensor_value_info(result) for result in results if result]
    graph = helper.make_graph([call], name, inputs, ports, constants)
    return Case(name, helper.make_model(graph, opset_imports=OPSETS, ir_version=10), [feed])


def tokens(*shape: int) -> Fed:
    return Fed(normal(*shape), (0, 1))


def fused() -> Iterator[Case]:
    x, row = tokens(2, 5, 24), normal(24)
    yield node("gelu", "ms.Gelu", x)
    yield node("bias_gelu", "ms.BiasGelu", x, row)
    yield node("fast_gelu", "ms.FastGelu", x, row)
    yield node("quick_gelu", "ms.QuickGelu", x, alpha=1.3)
    yield node("simplified_norm", "SimplifiedLayerNormalization", x, row, axis=-1, epsilon=1e-3)
    skip, both = tokens(2, 5, 24), "y _ _ sum"
    yield node("skip_norm", "ms.SkipLayerNormalization", x, skip, row, -row, row, outputs=both)
    yield node("skip_norm_shared", "ms.SkipLayerNormalization", x, normal(5, 24), row)
    yield node("skip_rms", "ms.SkipSimplifiedLayerNormalization", x, skip, row, row, outputs=both)
    ids = Fed(rng.integers(0, 9, (2, 5), np.int32), (0, 1))
    mask = Fed(np.stack([ints(1, 1, 1, 0, 0), ints(1, 1, 1, 1, 1)]), (0, 1))
    tables = normal(9, 24), normal(9, 24), normal(9, 24), row, -row
    embed = "ms.EmbedLayerNormalization"
    yield node("embed", embed, ids, ids, *tables, mask, outputs="y length sum")
    yield node("embed_positions", embed, ids, ids, *tables, None, ids, outputs="y length")
    a, b = Fed(normal(2, 6, 5)), Fed(normal(2, 7, 6))
    yield node("fused_matmul", "ms.FusedMatMul", a, b, transA=1, transB=1, alpha=0.5)
    a, b = Fed(normal(5, 2, 3, 6)), Fed(normal(7, 2, 3, 6))
    flags = {"transBatchA": 1, "transBatchB": 1, "transB": 1}
    yield node("fused_matmul_batches", "ms.FusedMatMul", a, b, **flags)
    gemm = Fed(normal(3, 6)), normal(7, 6), normal(7)
    leaky = {"activation": "LeakyRelu", "activation_alpha": 0.2}
    yield node("fused_gemm", "ms.FusedGemm", *gemm, transB=1, **leaky)
    conv = Fed(normal(1, 3, 6, 6)), normal(4, 3, 3, 3), normal(4), Fed(normal(1, 4, 4, 4))
    settings = {"LeakyRelu": [0.1], "Clip": [-1.0, 2.0], "HardSigmoid": [0.2, 0.4]}
    for activation in ("Relu", "Tanh", "Sigmoid", *settings):
        options = {"activation": activation, "activation_params": settings.get(activation)}
        yield node(f"fused_conv_{activation.lower()}", "ms.FusedConv", *conv, **options)


def attention() -> Iterator[Case]:
    x, projection = tokens(2, 5, 16), (normal(16, 48) / 4, normal(48))
    keys = np.stack([ints(0, 1, 1, 1, 0), ints(1, 1, 1, 1, 1)])
    masks = {
        "none": None,
        "lengths": Fed(ints(3, 5)),
        "ends_and_starts": Fed(ints(4, 5, 1, 2)),
        "keys": Fed(keys, (0, 1)),
        "pairs": Fed(rng.integers(0, 2, (2, 5, 5), np.int32) | keys[:, None]),
    }
    for name, mask in masks.items():
        yield node(f"attention_{name}", "ms.Attention", x, *projection, mask, num_heads=2)
    past, bias = Fed(normal(2, 2, 2, 3, 8), (3,)), Fed(normal(1, 2, 5, 8))
    causal = {"num_heads": 2, "unidirectional": 1}
    yield node(
        "attention_past", "ms.Attention", x, *projection, None, past, outputs="y p", **causal
    )
    uneven = {"num_heads": 2, "qkv_hidden_sizes": [12, 12, 24], "scale": 0.2}
    square = Fed(normal(2, 1, 5, 5))
    yield node("attention_uneven", "ms.Attention", x, *projection, None, None, square, **uneven)
    operands = Fed(codes(np.uint8, 2, 5, 16)), codes(np.int8, 16, 48), normal(48), steps()
    rest = steps(48) / 4, masks["lengths"], codes(np.uint8), codes(np.int8, 48)
    yield node("attention_quantised", "ms.QAttention", *operands, *rest, num_heads=2)

    multi, k, v = "ms.MultiHeadAttention", tokens(2, 5, 16), tokens(2, 5, 16)
    yield node("multi_head", multi, x, k, v, normal(48), masks["keys"], num_heads=2)
    split = Fed(normal(2, 2, 7, 8)), Fed(normal(2, 2, 7, 8))
    yield node("multi_head_cross", multi, x, *split, num_heads=2)
    cache = Fed(normal(2, 2, 3, 8), (2,)), Fed(normal(2, 2, 3, 8), (2,))
    yield node(
        "multi_head_past", multi, x, k, v, None, None, bias, *cache, outputs="y k v", **causal
    )

    angles = normal(12, 8)
    tables = np.cos(angles), np.sin(angles)
    positions = Fed(rng.integers(0, 12, (2, 5)), (0, 1))
    rotary = "ms.RotaryEmbedding"
    yield node("rotary", rotary, tokens(2, 5, 32), positions, *tables)
    yield node("rotary_offset", rotary, Fed(normal(2, 3, 5, 16)), Fed(np.array([4])), *tables)
    part = {"interleaved": 1, "num_heads": 2, "rotary_embedding_dim": 16}
    yield node("rotary_partial", rotary, tokens(2, 5, 48), positions, *tables, **part)

    def grouped(
        name: str, new: int, held: int, totals: list[int], *rest: Any, **options: Any
    ) -> Case:
        batch, packed = len(totals), "packed" in name
        widths = [128] if packed else [64, 32, 32]
        qkv = [tokens(batch, new, width) for width in widths] + [None] * (3 - len(widths))
        cache = [Fed(normal(batch, 2, held, 16), (0, 2)) for _ in range(2)]
        for past in cache:
            for row, total in enumerate(totals):
                past.value[row, :, max(total - new, 0) :] = 0
        lengths = Fed(ints(*totals) - 1, (0,)), Fed(np.array(max(totals), np.int32))
        options |= {"num_heads": 4, "kv_num_heads": 2, "outputs": "y k v"}
        return node(
            f"grouped_{name}", "ms.GroupQueryAttention", *qkv, *cache, *lengths, *rest, **options
        )

    yield grouped("prompt", 5, 0, [5, 5], *tables, do_rotary=1)
    yield grouped("decode", 1, 6, [7, 4], *tables, do_rotary=1, rotary_interleaved=1)
    yield grouped("packed_chunk", 3, 4, [7], softcap=2.0, local_window_size=3)
    yield grouped("fixed_cache", 1, 9, [5, 3], smooth_softmax=1)
    yield grouped("sinks", 2, 3, [5], None, None, None, Fed(normal(1, 4, 2, 5)), normal(4))


def blocks() -> Iterator[Case]:
    x = tokens(2, 3, 80)
    for bits in (2, 4, 8):
        sizes = {"K": 80, "N": 6, "bits": bits, "block_size": 32}
        weights = codes(np.uint8, 6, 3, 4 * bits), steps(6, 3)
        zeros = codes(np.uint8, 6, -(-3 * bits // 8))
        yield node(f"nbits_{bits}", "ms.MatMulNBits", x, *weights, **sizes)
        yield node(
            f"nbits_{bits}_zeros", "ms.MatMulNBits", x, *weights, zeros, None, normal(6), **sizes
        )
        table = codes(np.uint8, 7, 12 * bits), Fed(np.array([[0, -1], [3, 9]])), steps(7, 3)
        op, gather = "ms.GatherBlockQuantized", {"bits": bits, "block_size": 32}
        yield node(f"gather_{bits}", op, *table, **gather)
        yield node(f"gather_{bits}_zeros", op, *table, codes(np.uint8, 7, zeros.shape[1]), **gather)
    sizes = {"K": 80, "N": 6, "bits": 4, "block_size": 32}
    flat = codes(np.uint8, 6, 3, 16), steps(18), normal(18)
    yield node("nbits_float_zeros", "ms.MatMulNBits", x, *flat, **sizes)
    nibble = helper.tensor_dtype_to_np_dtype(onnx.TensorProto.INT4)
    data, zeros = (rng.integers(-8, 8, shape).astype(nibble) for shape in [(40, 6), (3, 6)])
    operands = data, Fed(np.array([4, 1, -2])), steps(3, 6), zeros
    axes = {"gather_axis": 1, "quantize_axis": 0, "block_size": 16}
    yield node("gather_int4", "ms.GatherBlockQuantized", *operands, **axes)


def quantised() -> Iterator[Case]:
    def linear(*shape: int) -> tuple[Fed, np.ndarray, np.ndarray]:
        return Fed(codes(np.uint8, *shape)), steps(), codes(np.uint8)

    out, fine = (steps() * 3, np.array(120, np.uint8)), (floats(1 / 256)[0], np.array(0, np.uint8))
    image = linear(2, 4, 7, 7)
    yield node("qlinear_add", "ms.QLinearAdd", *image, *linear(4, 1, 1), *out)
    yield node("qlinear_mul", "ms.QLinearMul", *image, *linear(7), *out)
    yield node("qlinear_sigmoid", "ms.QLinearSigmoid", *image, *fine)
    yield node("qlinear_leaky", "ms.QLinearLeakyRelu", *image, *out, alpha=0.3)
    yield node("qlinear_concat", "ms.QLinearConcat", *out, *image, *linear(2, 1, 7, 7), axis=1)
    condition = Fed(normal(7) > 0)
    yield node("qlinear_where", "ms.QLinearWhere", condition, *image, *linear(2, 4, 7, 7), *out)
    yield node("qlinear_softmax", "ms.QLinearSoftmax", *linear(3, 10), *fine, axis=-1, opset=13)
    window = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4}
    for last in (0, 1):
        pools = {"QLinearAveragePool": window, "QLinearGlobalAveragePool": {}}
        for op, options in pools.items():
            yield node(
                f"{op.lower()}_{last}", f"ms.{op}", *image, *out, channels_last=last, **options
            )
    filters = codes(np.int8, 6, 2, 3, 3), steps(6) / 9, np.zeros(6, np.int8)
    bias = rng.integers(-999, 999, 6, np.int32)
    yield node("qlinear_conv", "QLinearConv", *image, *filters, *out, bias, group=2, **window)
    layout = {"group": 2, "channels_last": 1} | window
    yield node("qlinear_conv_last", "ms.QLinearConv", *linear(2, 7, 7, 4), *filters, *out, **layout)
    unsigned = image[0], codes(np.uint8, 6, 2, 3, 3), image[2], codes(np.uint8)
    yield node("conv_integer", "ConvInteger", *unsigned, group=2, **window)

    a, b = linear(5, 20), (codes(np.int8, 20, 6), steps(6) / 9, codes(np.int8, 6))
    yield node("qlinear_matmul_columns", "QLinearMatMul", *a, *b, *out)
    yield node("qgemm", "ms.QGemm", *a, b[0].T, *b[1:], bias, *out, transB=1)
    yield node("qgemm_float", "ms.QGemm", *a, *b, bias, alpha=0.5)
    yield node("to_float", "ms.MatMulIntegerToFloat", a[0], b[0], a[1], b[1], a[2], b[2], normal(6))
    yield node("dynamic_matmul", "ms.DynamicQuantizeMatMul", tokens(2, 5, 20), *b, normal(6))
    yield node("dynamic_quantise", "DynamicQuantizeLinear", tokens(50, 999), outputs="y scale zero")
    for kind, shape in {"tensor": (2,), "channel": (2, 24)}.items():
        gates = codes(np.int8, 2, 10, 24), codes(np.int8, 2, 6, 24), normal(2, 48)
        linears = [part for _ in "WR" for part in (steps(*shape) / 2, np.zeros(shape, np.int8))]
        operands = Fed(normal(4, 2, 10), (0,)), *gates, None, None, None, None, *linears
        lstm = {"hidden_size": 6, "direction": "bidirectional", "outputs": "y h c"}
        yield node(f"dynamic_lstm_{kind}", "ms.DynamicQuantizeLSTM", *operands, **lstm)


def standard() -> Iterator[Case]:
    image = Fed(normal(2, 3, 9, 12), (2, 3))
    for mode in ("nearest", "linear", "cubic"):
        for transform in ("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"):
            options = {"mode": mode, "coordinate_transformation_mode": transform}
            for name, scales in {"whole": (2, 3), "fraction": (1.7, 0.5)}.items():
                operands = image, None, floats(1, 1, *scales)
                yield node(f"resize_{mode}_{transform}_{name}", "Resize", *operands, **options)
        if mode != "nearest":
            sized = image, None, None, np.array([2, 3, 4, 5])
            yield node(f"resize_{mode}_antialias", "Resize", *sized, mode=mode, antialias=1)
    corners = rng.uniform(-2, 8, (6, 2))
    boxes = np.hstack([corners, corners + rng.uniform(0, 12, (6, 2))]).astype(np.float32)
    owners = rng.integers(0, 2, 6)
    for mode in ("avg", "max"):
        bins = {"mode": mode, "output_height": 3, "output_width": 2, "spatial_scale": 0.8}
        located = image, Fed(boxes, (0,)), Fed(owners, (0,))
        yield node(f"roi_align_{mode}", "RoiAlign", *located, **bins)
    regions = Fed(np.hstack([owners[:, None], boxes]).astype(np.float32), (0,))
    yield node("roi_pool", "MaxRoiPool", image, regions, pooled_shape=[3, 2], spatial_scale=0.8)
    for length in (20, 400, 1024, 521):
        real, both = Fed(normal(2, length, 1), (0,)), Fed(normal(2, length, 2))
        for case in (
            node(f"dft_real_{length}", "DFT", real, onesided=1),
            node(f"dft_inverse_{length}", "DFT", both, inverse=1),
        ):
            case.share = 2e-4
            yield case
    yield node("dft_free_length", "DFT", Fed(normal(2, 16, 2), (1,)))
    signal = Fed(normal(2, 2000, 1), (0, 1))
    yield node("stft", "STFT", signal, np.array(160), normal(512))
    equations = {
        "chain": ("ij,jk,kl->il", (3, 4), (4, 5), (5, 2)),
        "heads": ("...qhd,...khd->...hqk", (2, 3, 4, 5), (2, 6, 4, 5)),
        "implicit": ("cb,ab", (3, 4), (5, 4)),
        "trace": ("iij,k->k", (3, 3, 2), (4,)),
    }
    for name, (equation, *shapes) in equations.items():
        factors = [Fed(normal(*shape)) for shape in shapes]
        yield node(f"einsum_{name}", "Einsum", *factors, equation=equation)


def cases() -> Iterator[Case]:
    for family in (fused, attention, blocks, quantised, standard):
        yield from family()
