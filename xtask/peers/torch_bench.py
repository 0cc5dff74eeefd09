"""Times the benchmark workloads in PyTorch, and prints one JSON object for each."""

import gc
import time
from collections.abc import Callable

import torch
from timing import arguments, milliseconds_a_step, report, require_progress
from torch import Tensor
from torch_models import WORKLOADS

MODES = {
    "eager": "one operation after another",
    "graph": "replaying a CUDA graph of the whole step",
    "compiled": "torch.compile, and then a CUDA graph",
}
MATMUL_SIZE = 4096


def wait(device: str) -> None:
    if device == "cuda":
        torch.cuda.synchronize()


def captured(step: Callable[[], None]) -> Callable[[], None]:
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            step()
    torch.cuda.current_stream().wait_stream(stream)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    return graph.replay


def train(name: str, device: str, mixed: bool, mode: str) -> dict[str, float]:
    with torch.device(device):
        workload = WORKLOADS[name]()
    model, x = workload.model.train(), workload.x
    if x.ndim == 4:
        torch.nn.Module.to(model, memory_format=torch.channels_last)  # type: ignore[call-overload]
        x = x.to(memory_format=torch.channels_last)
    kind = torch.optim.AdamW if workload.decays else torch.optim.Adam
    rate = 1e-4 if workload.decays else 1e-3
    optimizer = kind(model.parameters(), rate, fused=True, capturable=mode != "eager")
    scaler = torch.amp.GradScaler(device, enabled=mixed)
    last_weight = list(model.parameters())[-1]
    before = last_weight.detach().clone()
    losses = [torch.zeros(())]

    def compute_loss() -> Tensor:
        with torch.autocast(device, torch.float16, enabled=mixed):
            return workload.loss(model(x), workload.y)

    forward = torch.compile(compute_loss) if mode == "compiled" else compute_loss

    def step() -> None:
        optimizer.zero_grad()
        loss = forward()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        losses[0] = loss.detach()

    start = time.perf_counter()
    step()
    wait(device)
    figures = {"first_step_s": time.perf_counter() - start}
    if device == "cuda":
        # After the first step, whose search for the fastest convolutions takes memory that later ones do not.
        torch.cuda.reset_peak_memory_stats()
        step()
        figures["peak_bytes"] = torch.cuda.max_memory_allocated()
    figures["ms_per_step"] = milliseconds_a_step(step if mode == "eager" else captured(step), lambda: wait(device))
    require_progress(losses[0].item(), not torch.equal(before, last_weight))
    return figures


def matmul(device: str, mixed: bool) -> dict[str, float]:
    a, b = torch.randn(2, MATMUL_SIZE, MATMUL_SIZE, device=device, dtype=torch.float16 if mixed else torch.float32)
    milliseconds = milliseconds_a_step(lambda: a @ b, lambda: wait(device))
    return {"ms_per_step": milliseconds, "tflops": 2 * MATMUL_SIZE**3 / milliseconds / 1e9}


def main() -> None:
    parser = arguments(__doc__, [*WORKLOADS, "matmul"])
    parser.add_argument("--precision", choices=["f32", "mixed"], nargs="+", default=["f32"])
    modes = "; ".join(f"{mode}: {meaning}" for mode, meaning in MODES.items())
    parser.add_argument("--mode", choices=list(MODES), nargs="+", default=["eager"], help=modes)
    parser.add_argument("--tf32", action="store_true", help="keep PyTorch's defaults: TF32 in convolutions and RNNs")
    args = parser.parse_args()
    if args.device == "cpu" and args.mode != ["eager"]:
        parser.error("only --mode eager runs on the CPU")
    device = "cuda" if args.device == "gpu" else "cpu"
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = args.tf32
    # Adam's moments decay into denormals, which are slow on a CPU.
    torch.set_flush_denormal(True)
    for name in args.workloads:
        for precision in args.precision:
            for mode in ["eager"] if name == "matmul" else args.mode:
                torch.manual_seed(0)
                mixed = precision == "mixed"
                figures = matmul(device, mixed) if name == "matmul" else train(name, device, mixed, mode)
                peer = f"PyTorch {torch.__version__} {mode}" + ", TF32" * args.tf32
                report(peer=peer, workload=name, device=args.device, precision=precision, **figures)
                gc.collect()
                torch.cuda.empty_cache()


if __name__ == "__main__":
    main()
