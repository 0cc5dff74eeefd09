"""Runs what the Rust tests exported in ONNX Runtime. Needs `pip install onnx onnxruntime safetensors`.

    python check.py FOLDER [NAME ...]

Beside each NAME.onnx, NAME.safetensors holds the inputs (`0/x/0`) and Tinsmith's outputs (`0/y/0`) of two runs.
"""

import sys
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from safetensors.numpy import load_file

TOLERANCE = 1e-4

# These must be there, with so many of each of these nodes.
NODES = {
    "mlp": {"Gemm": 2, "Softmax": 1, "Add": 0},
    "cnn": {"Conv": 2, "MaxPool": 1, "AveragePool": 1, "BatchNormalization": 1, "Transpose": 2},
    "any_image": {"ConvTranspose": 2, "Resize": 1},
    "lstm": {"LSTM": 1, "GRU": 1},
    "gaps": {"LSTM": 10, "GRU": 8, "RNN": 8},
    "unrolled": {"LSTM": 0},
    "resnet": {"Transpose": 1, "GlobalAveragePool": 1, "MatMul": 0},
    "bert": {"LayerNormalization": 5, "Gelu": 2, "Softmax": 2},
    "own_sizes": {},
    "own_operations": {},
    "keras_core": {},
}


def check(path: Path) -> float:
    """The largest difference."""
    onnx.checker.check_model(path, full_check=True)
    graph = onnx.load(path).graph
    counts, wanted = Counter(node.op_type for node in graph.node), NODES.get(path.stem, {})
    np.testing.assert_equal({operator: counts[operator] for operator in wanted}, wanted)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    ours, worst = load_file(path.with_suffix(".safetensors")), 0.0
    for run in range(2):
        inputs = {
            port.name: ours.pop(f"{run}/x/{at}").astype(
                onnx.helper.tensor_dtype_to_np_dtype(port.type.tensor_type.elem_type)
            )
            for at, port in enumerate(graph.input)
        }
        for at, output in enumerate(session.run(None, inputs)):
            got, want, place = output.astype("float32"), ours.pop(f"{run}/y/{at}"), f"run {run}, output {at}"
            np.testing.assert_equal(got.shape, want.shape, err_msg=place)
            np.testing.assert_allclose(got, want, rtol=0, atol=TOLERANCE, equal_nan=False, err_msg=place)
            worst = max(worst, np.abs(got - want).max())
    np.testing.assert_equal(list(ours), [], err_msg="the file lacks these")
    return worst


def main() -> None:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    folder, failed = Path(sys.argv[1]), []
    for name in sys.argv[2:] or sorted({path.stem for path in folder.glob("*.onnx")} | NODES.keys()):
        try:
            print(f"ok {name}: within {check(folder / f'{name}.onnx'):.1e}", flush=True)
        except Exception as error:
            print(f"FAILED {name}: {error}", flush=True)
            failed.append(name)
    if failed:
        sys.exit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
