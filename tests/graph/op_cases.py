"""At least one use of each of TensorFlow's op types.

data/tensorflow_results.npz holds TensorFlow's results and gradients for them. To write it again:
AUTOFLOW_TENSORFLOW_PYTHON=... python -m tests.graph.op_cases
"""

import zlib
from pathlib import Path

import numpy as np

import autoflow as af
from tests.graph.tensorflow_peer import Job, ask

RESULTS = Path(__file__).parent / "data" / "tensorflow_results.npz"


def real(*shape, low=-2.0, high=2.0):
    """Stands for float32 values, which are drawn from the case's name."""
    return lambda random: random.uniform(low, high, shape).astype("f4")


def positive(*shape):
    return real(*shape, low=0.5)


def ints(*values):
    return np.array(values, "i4")


def scalar(value, dtype="i4"):
    return np.array(value, dtype)


class Case:
    def __init__(self, name, *inputs, gradient=True, **attributes):
        """`name` is the op type, and perhaps a word more. Without `gradient`, TensorFlow has none to compare with."""
        random = np.random.RandomState(zlib.crc32(name.encode()))
        self.name, self.type, self.attributes = name, name.split()[0], attributes
        self.inputs = [value(random) if callable(value) else value for value in inputs]
        self.feeds = {f"in{i}:0": value for i, value in enumerate(self.inputs)}
        self.sources = [i for i, value in enumerate(inputs) if callable(value) and gradient]

    def build(self, graph, declare):
        """`declare(name, value)` makes each input. Returns the outputs, and any loss with its sources."""
        inputs = [declare(f"in{i}", value) for i, value in enumerate(self.inputs)]
        builder = graph.op_builder(self.type, "op").add_input_list(inputs)
        for key, value in self.attributes.items():
            builder.set_attr(key, value)
        operation = builder.build()
        outputs = [operation.output(i) for i in range(min(operation.num_outputs, _COMPARED.get(self.type, 9)))]
        if not self.sources or not outputs[0].is_floating_point():
            return outputs, None, []
        return (
            outputs,
            graph.op_builder("Sin", "loss").add_input(outputs[0]).build().output(),
            [inputs[i] for i in self.sources],
        )


_COMPARED = {"FusedBatchNorm": 3, "FusedBatchNormV3": 3}
"""TensorFlow leaves the outputs after these to each device."""
_ODD = np.array([0.5, 1.5, -2.5, 0, np.inf, np.nan], "f4")
_MASK, _SIGNED = np.array([[True, False, True], [False, False, True]]), ints(7, -7, 7, -7, 0)
_IMAGE = real(2, 5, 6, 2)
_STEP_2 = {"strides": [1, 2, 2, 1], "padding": "SAME"}
_NORM = (real(2, 2, 2, 3), real(3), real(3), np.float32([0, 1, -1]), np.float32([1, 2, 0.5]))

CASES = [
    *(Case(name, real(2, 3)) for name in ("Abs", "Cos", "Elu", "Erf", "Erfc", "Exp", "Expm1", "Identity", "L2Loss")),
    *(Case(name, real(2, 3)) for name in ("LogSoftmax", "Neg", "Relu", "Selu", "Sigmoid", "Sin", "Softmax")),
    *(Case(name, real(2, 3)) for name in ("Softplus", "Softsign", "Square", "StopGradient", "Tanh")),
    *(Case(name, real(2, 3)) for name in ["OnesLike", "Rank", "Shape", "Size", "ZerosLike"]),
    *(Case(name, positive(2, 3)) for name in ["Log", "Log1p", "Reciprocal", "Rsqrt", "Sqrt"]),
    *(Case(name, _ODD) for name in ["Ceil", "Floor", "IsFinite", "IsInf", "IsNan", "Round", "Sign"]),
    *(Case(name, real(2, 3), real(3)) for name in ("Add", "AddV2", "Maximum", "Minimum", "Mul", "Sub")),
    Case("SquaredDifference", real(2, 3), real(3)),
    *(Case(name, positive(2, 1), positive(3)) for name in ["Div", "FloorDiv", "FloorMod", "Pow", "RealDiv"]),
    *(Case(f"{name} ints", _SIGNED, ints(2, 2, -2, -2, 3)) for name in ("Div", "FloorDiv", "FloorMod")),
    *(Case(name, _SIGNED, scalar(0)) for name in ["Equal", "Greater", "GreaterEqual", "Less", "LessEqual", "NotEqual"]),
    *(Case(name, _MASK, _MASK[0]) for name in ("LogicalAnd", "LogicalOr")),
    *(Case(name, real(2, 3, 2), ints(0, -1), keep_dims=name < "N") for name in ["Max", "Mean", "Min", "Prod", "Sum"]),
    *(Case(name, _MASK, scalar(0)) for name in ("All", "Any")),
    *(Case(name, real(2, 4), scalar(1), output_type=af.int32) for name in ("ArgMax", "ArgMin")),
    *(Case(name, real(2, 3, 2), real(2, 4, 3), adj_x=True, adj_y=True) for name in ("BatchMatMul", "BatchMatMulV2")),
    Case("AddN", real(2), real(2), real(2)),
    Case("AvgPool", _IMAGE, ksize=[1, 3, 3, 1], **_STEP_2),
    Case("AvgPool valid", _IMAGE, ksize=[1, 2, 3, 1], strides=[1, 1, 2, 1], padding="VALID"),
    Case("BatchToSpaceND", real(4, 2, 2, 1), ints(2, 2), ints([0, 1], [1, 0])),
    Case("BiasAdd", real(2, 3), real(3)),
    Case("BiasAdd NCHW", real(1, 2, 3, 3), real(2), data_format="NCHW"),
    Case("BroadcastGradientArgs", ints(2, 1, 1), ints(1, 3)),
    Case("BroadcastTo", real(3, 1), ints(2, 3, 2)),
    Case("Cast", real(4), DstT=af.float64),
    Case("Cast int", real(4), DstT=af.int8),
    Case("CheckNumerics", real(2), message="{fine}"),
    Case("ConcatV2", real(2, 1), real(2, 3), scalar(-1)),
    Case("Conv2D", _IMAGE, real(3, 2, 2, 3), **_STEP_2),
    Case(
        "Conv2D dilated", _IMAGE, real(2, 2, 2, 1), strides=[1] * 4, dilations=[1, 2, 3, 1], padding="SAME",
        gradient=False,
    ),
    Case(
        "Conv2D explicit", _IMAGE, real(2, 2, 2, 1), strides=[1] * 4, padding="EXPLICIT",
        explicit_paddings=[0, 0, 1, 0, 0, 2, 0, 0],
    ),
    Case("Conv2D grouped", _IMAGE, real(2, 2, 1, 4), gradient=False, **_STEP_2),
    Case("Conv2DBackpropFilter", _IMAGE, ints(3, 2, 2, 1), real(2, 3, 3, 1), **_STEP_2),
    Case("Conv2DBackpropInput", ints(2, 5, 6, 2), real(3, 2, 2, 1), real(2, 3, 3, 1), **_STEP_2),
    Case("Conv3D", real(1, 3, 4, 3, 2), real(2, 2, 3, 2, 2), strides=[1, 1, 2, 1, 1], padding="SAME"),
    Case("Cumsum", real(2, 4), scalar(1)),
    Case("Cumsum backwards", real(3, 2), scalar(0), exclusive=True, reverse=True),
    Case("DepthToSpace", real(1, 2, 3, 8), block_size=2),
    Case("DepthwiseConv2dNative", _IMAGE, real(3, 3, 2, 2), **_STEP_2),
    Case("DepthwiseConv2dNativeBackpropFilter", _IMAGE, ints(3, 3, 2, 2), real(2, 3, 3, 4), **_STEP_2),
    Case("DepthwiseConv2dNativeBackpropInput", ints(2, 5, 6, 2), real(3, 3, 2, 2), real(2, 3, 3, 4), **_STEP_2),
    Case("DivNoNan", real(3), np.float32([2, 0, -1])),
    Case("Einsum", real(2, 3, 2), real(2, 4), equation="...Ij,jK->...KI"),
    Case("ExpandDims", real(2, 3), scalar(-1)),
    Case("Fill", ints(2, 3), real()),
    Case("FusedBatchNorm", *_NORM, epsilon=0.01, is_training=False),
    Case("FusedBatchNormV3", *_NORM, exponential_avg_factor=0.25),
    Case("Gather", real(3, 2), ints([2, 0], [2, 1])),
    Case("GatherNd", real(3, 2, 2), ints([2, 0], [0, 1], [2, 0])),
    Case("GatherV2", real(2, 3, 2), ints([2, 0], [1, 1]), scalar(1)),
    Case("GatherV2 batched", real(2, 2, 3, 2), ints([2, 0, 1], [1, 1, 0]), scalar(2), batch_dims=1, gradient=False),
    Case("IdentityN", real(2), ints(1, 2)),
    Case("LeakyRelu", real(2, 3), alpha=0.3),
    Case("LogicalNot", _MASK),
    Case("MatMul", real(3, 2), real(4, 3), transpose_a=True, transpose_b=True),
    Case("MatrixBandPart", real(2, 3, 4), scalar(1), scalar(0)),
    Case("Max empty", np.zeros((0, 2), "f4"), ints(0)),
    Case("MaxPool", _IMAGE, ksize=[1, 3, 3, 1], **_STEP_2),
    Case(
        "MaxPoolGrad", np.arange(16, dtype="f4").reshape(1, 4, 4, 1) * 7 % 17, np.zeros((1, 2, 2, 1), "f4"),
        real(1, 2, 2, 1), ksize=[1, 3, 3, 1], gradient=False, **_STEP_2,
    ),
    Case("Mean ints", ints([-3, 0], [4, 3]), scalar(1)),
    Case("MirrorPad", real(2, 3), ints([1, 0], [2, 2]), mode="REFLECT"),
    Case("MirrorPad symmetric", real(2, 3), ints([2, 1], [0, 3]), mode="SYMMETRIC"),
    Case("OneHot", ints(2, -1, 0, 5), scalar(3), scalar(5, "f4"), scalar(-1, "f4"), axis=0),
    Case("Pack", real(2, 3), real(2, 3), axis=-2),
    Case("Pad", real(2, 3), ints([1, 0], [2, 1])),
    Case("PadV2", real(2, 3), ints([0, 2], [1, 0]), scalar(7, "f4")),
    Case("PlaceholderWithDefault", real(2, 3), shape=(2, 3)),
    Case("Range", scalar(7), scalar(-3), scalar(-3)),
    Case("Range floats", scalar(0, "f4"), scalar(0.3, "f4"), scalar(0.1, "f4")),
    Case("Relu6", real(8, low=-4, high=10)),
    Case("Reshape", real(2, 6), ints(3, -1, 2)),
    *(
        Case(f"{name} {mode}", real(1, 3, 5, 1), ints(7, 3), **({mode: True} if mode else {}))
        for name in ("ResizeBilinear", "ResizeNearestNeighbor")
        for mode in ("", "align_corners", "half_pixel_centers")
    ),
    Case("ReverseV2", real(2, 3, 2), ints(0, -2)),
    Case("ScatterNd", ints([2], [0], [2]), real(3, 2), ints(4, 2)),
    Case("Select", np.array([True, False]), real(2, 2), real(2, 2)),
    Case("SelectV2", _MASK, real(3), real(2, 1)),
    Case("ShapeN", real(2, 3), real(4), out_type=af.int64),
    Case("Slice", real(3, 4), ints(1, 1), ints(-1, 2)),
    Case("SoftmaxCrossEntropyWithLogits", real(2, 3), np.float32([[0, 1, 0], [0.25, 0.25, 0.5]])),
    Case("SpaceToBatchND", real(2, 3, 4, 1), ints(2, 3), ints([1, 0], [0, 2])),
    Case("SpaceToDepth", real(1, 4, 2, 2), block_size=2),
    Case("SparseSoftmaxCrossEntropyWithLogits", real(2, 3), ints(2, 0)),
    Case("Split", scalar(1), real(2, 6), num_split=3),
    Case("SplitV", real(6, 2), ints(1, -1, 2), scalar(0), num_split=3),
    Case("Squeeze", real(1, 3, 1)),
    Case("Squeeze some", real(1, 3, 1), squeeze_dims=[-1]),
    Case("StridedSlice", real(4, 5), ints(-1, 1), ints(0, 9), ints(-2, 2)),
    Case(
        "StridedSlice masks", real(2, 3, 2, 4), ints(1, 0, 0, 0), ints(2, 0, 0, 0), ints(1, 1, 1, -1),
        shrink_axis_mask=1, new_axis_mask=2, ellipsis_mask=4, begin_mask=8, end_mask=8,
    ),
    Case("Sum nothing", real(2, 3), ints()),
    Case("Tile", real(2, 1), ints(2, 3)),
    Case("TopKV2", real(2, 5), scalar(3)),
    *(Case(f"TopKV2 unsorted {k}", real(4, 19), scalar(k), sorted=False) for k in (2, 6, 11, 19)),
    Case("Transpose", real(2, 3, 4), ints(2, 0, 1)),
    Case("Unpack", real(2, 3), num=3, axis=1),
    Case("UnsortedSegmentSum", real(4, 2), ints(2, -1, 0, 2), scalar(4)),
]  # fmt: skip


def tensorflow_results():
    """By case name and position: the outputs, and then the gradients."""
    jobs = []
    for case in CASES:
        graph = af.Graph()
        outputs, loss, sources = case.build(
            graph, lambda name, x, graph=graph: graph.placeholder(name, af.tensor(x).dtype, x.shape)
        )
        gradients = (loss.name, [source.name for source in sources]) if sources else None
        jobs.append(Job(graph.to_graph_def(), [(case.feeds, [output.name for output in outputs])], gradients))
    results = {}
    for case, answer in zip(CASES, ask(jobs), strict=True):
        assert not isinstance(answer, str), f"{case.name}: {answer}"
        results |= {f"{case.name}:{position}": value for position, value in enumerate(answer[0])}
    return results


if __name__ == "__main__":
    np.savez_compressed(RESULTS, **tensorflow_results())
