//! A language model's weights, which are read as they are stored: quantized, or narrower than what they multiply.

use rand::{RngExt, SeedableRng};
use tinsmith_graph::backend::HostData;
use tinsmith_tensor::DType::{self, BF16, Q4_0, Q4_K, Q5_0, Q6_K, Q8_0};

use super::prelude::*;

/// `[outputs, inputs]`, as files hold a matrix. It is the same on every device.
fn weight(dtype: DType, shape @ [outputs, inputs]: [usize; 2], seed: u64) -> Result<Tensor> {
    let Some(blocks) = dtype.blocks() else { return normal(shape).of(dtype).sample(seed).upload() };
    let mut generator = Generator::seed_from_u64(seed);
    let data = HostData::scrambled(dtype, outputs * inputs, || generator.random());
    Tensor::from_bytes(&blocks.to_file(data.bytes(), outputs * inputs), shape, dtype)
}

/// A norm, a gated feed-forward layer and a residual sum, which take two dispatches for one token.
fn feed_forward(x: &Tensor, [first, second]: [DType; 2], inner: usize) -> Result<Tensor> {
    let (width, wide) = (x.dim(1)?, x.cast(F32)?);
    let row = (&wide * (wide.square()?.sum(Keep(1))? + 1e-3)?.rsqrt()?)?.cast(x.dtype())?;
    let gate = row.matmul(&weight(first, [inner, width], 1)?.transpose()?)?.silu()?;
    let hidden = (gate * row.matmul(&weight(second, [inner, width], 2)?.transpose()?))?;
    x + hidden.matmul(&weight(second, [width, inner], 3)?.transpose()?)
}

pub fn cases(cases: &mut Cases) {
    for dtype in DType::quantized() {
        let loads = move |[rows]: [&Tensor; 1]| {
            let table = weight(dtype, [9, 512], 0)?;
            let odd = table.slice(1, 3..200)?.transpose()?;
            Ok([table.cast(F32)?, odd.cast(F32)?, table.gather(rows, 0)?])
        };
        cases.add(format!("quantized loads: {dtype}"), [indices([5], 9)], loads).values_only().native_only();
    }
    for matrix in DType::quantized().chain([F32, F16, BF16]) {
        // The last workgroup is not full, and the last piece of a column falls to only some of its threads.
        let depth = if matrix.blocks().is_some_and(|blocks| blocks.file_length() > 32) { 768 } else { 1184 };
        let product = move |[x]: [&Tensor; 1]| x.matmul(&weight(matrix, [75, depth], 0)?.transpose()?);
        let name = format!("matvec: {matrix}");
        cases.add(&name, [normal([1, depth])], product).values_only();
        if [F16, Q4_0, Q6_K].contains(&matrix) {
            cases.add(&name, [normal([1, depth]).of(F16)], product).values_only().native_only();
            cases.add(&name, [normal([1, depth]).seen(View::Shifted)], product).values_only().in_windows();
        }
        if matrix != F32 {
            let case = cases.add(format!("mixed product: {matrix}"), [normal([19, depth])], product).native_only();
            if ![BF16, Q4_0, Q6_K].contains(&matrix) {
                case.for_the_planner();
            }
        }
    }
    for (matrix, dtype) in [(Q4_K, F32), (Q8_0, F16), (Q5_0, BF16)] {
        let product = move |[x]: [&Tensor; 1]| x.matmul(&weight(matrix, [72, 256], 0)?.transpose()?);
        cases.add(format!("mixed product: a copy of {matrix}"), [normal([200, 256]).of(dtype)], product).native_only();
    }
    let part = |[x]: [&Tensor; 1]| x.matmul(&weight(Q4_0, [90, 96], 0)?.slice(0, 3..)?.slice(1, 5..70)?.transpose()?);
    for rows in [1, 7] {
        cases.add("mixed product: a part of q4_0", [normal([rows, 65])], part).native_only();
    }
    for (matrices, dtype) in
        [([Q4_0; 2], F32), ([Q4_K, Q6_K], F16), ([F16; 2], F16), ([BF16; 2], F32), ([Q8_0, F16], F32)]
    {
        let name = format!("matvec: a feed-forward layer of {} and {}", matrices[0], matrices[1]);
        cases
            .add(&name, [normal([1, 256]).of(dtype)], move |[x]| feed_forward(x, matrices, 512))
            .values_only()
            .also_unfused();
        cases
            .add(&name, [normal([1, 4096]).of(dtype)], move |[x]| feed_forward(x, matrices, 2816))
            .values_only()
            .long();
    }
}
