// Tries cooperative matrices as the kernels use them: from padded workgroup memory in both orders, onto a zero value,
// and back to workgroup memory. The first two subgroups each make A·B + Aᵀ·Bᵀ from operands of their own.
{{enables}}
enable wgpu_cooperative_matrix;
diagnostic(off, derivative_uniformity);

const THREADS = {{threads}}u;
const SIZE = {{size}}u;
const PITCH = SIZE + 8u;
const AREA = SIZE * SIZE;

alias Left = coop_mat{{size}}x{{size}}<{{scalar}}, A>;
alias Right = coop_mat{{size}}x{{size}}<{{scalar}}, B>;
alias Sums = coop_mat{{size}}x{{size}}<f32, C>;

// Four matrices in. Two out, and then each thread's subgroup.
@group(0) @binding(0) var<storage, read_write> data: array<f32>;

var<workgroup> staged: array<{{scalar}}, 4u * SIZE * PITCH>;
var<workgroup> drained: array<f32, 2u * SIZE * PITCH>;

@compute @workgroup_size(THREADS)
fn main(@builtin(local_invocation_index) thread: u32, @builtin(subgroup_id) subgroup: u32) {
    for (var at = thread; at < 4u * AREA; at += THREADS) {
        staged[at / SIZE * PITCH + at % SIZE] = {{scalar}}(data[at]);
    }
    workgroupBarrier();
    let a = subgroup % 2u * 2u * SIZE * PITCH;
    let b = a + SIZE * PITCH;
    var sums = Sums();
    sums = coopMultiplyAdd(coopLoadT<Left>(&staged[a], PITCH), coopLoadT<Right>(&staged[b], PITCH), sums);
    sums = coopMultiplyAdd(coopLoad<Left>(&staged[a], PITCH), coopLoad<Right>(&staged[b], PITCH), sums);
    if (subgroup < 2u) {
        coopStoreT(sums, &drained[subgroup * SIZE * PITCH], PITCH);
    }
    workgroupBarrier();
    for (var at = thread; at < 2u * AREA; at += THREADS) {
        data[4u * AREA + at] = drained[at / SIZE * PITCH + at % SIZE];
    }
    data[6u * AREA + thread] = f32(subgroup);
}
