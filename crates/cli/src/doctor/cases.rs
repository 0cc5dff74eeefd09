//! The self-test's cases: one for each family of kernels, at sizes that reach it.

use tinsmith::tensor::{AttentionOptions, DType, Detail, Padding, Random, Result, Sliding, Tensor};

pub struct Case {
    pub name: &'static str,
    /// The shapes of its inputs, which are normal values.
    pub shapes: &'static [&'static [usize]],
    pub function: Function,
    /// Whether the gradients of its first result are checked too.
    pub gradients: bool,
}

pub type Function = fn(&[Tensor]) -> Result<Vec<Tensor>>;

const fn values(name: &'static str, shapes: &'static [&'static [usize]], function: Function) -> Case {
    Case { name, shapes, function, gradients: false }
}

const fn gradients(name: &'static str, shapes: &'static [&'static [usize]], function: Function) -> Case {
    Case { name, shapes, function, gradients: true }
}

/// Those that take longest to compile are first.
pub const ALL: &[Case] = &[
    gradients("attention", &[&[2, 100, 2, 64], &[2, 100, 2, 64], &[2, 100, 2, 64]], |x| {
        Ok(vec![x[0].attention(&x[1], &x[2], &AttentionOptions::new().causal(true).force_tiled(true))?])
    }),
    gradients("convolution", &[&[4, 14, 14, 32], &[3, 3, 32, 64]], |x| {
        Ok(vec![x[0].conv(&x[1], &Sliding::new().padding(Padding::Same))?])
    }),
    // Large enough for matrix units to be worth it in f32.
    values("matmul, large", &[&[1024, 128], &[128, 1024]], |x| Ok(vec![x[0].matmul(&x[1])?])),
    gradients("matmul, dense layer", &[&[33, 70], &[70, 45], &[45]], |x| Ok(vec![(x[0].matmul(&x[1])? + &x[2])?])),
    values("matmul, one row", &[&[1, 768], &[768, 512]], |x| Ok(vec![x[0].matmul(&x[1])?])),
    values("matmul, long sums", &[&[20_000, 16], &[20_000, 12]], |x| Ok(vec![x[0].transpose()?.matmul(&x[1])?])),
    values("attention, one query", &[&[1, 1, 4, 64], &[1, 700, 4, 64], &[1, 700, 4, 64]], |x| {
        Ok(vec![x[0].attention(&x[1], &x[2], &AttentionOptions::new().force_tiled(true))?])
    }),
    values("special values", &[&[1]], special_values),
    gradients("elementwise", &[&[64, 128], &[128]], |x| {
        let (a, b) = (x[0].cast(DType::F32)?, x[1].cast(DType::F32)?);
        let y = ((a.gelu()? + a.sin()?)? / (b.exp()? + a.sigmoid()?)?)? + (a.tanh()? * b.softplus()?.sqrt()?)?;
        Ok(vec![y?.cast(x[0].dtype())?])
    }),
    gradients("depthwise convolution", &[&[2, 15, 15, 8], &[3, 3, 8, 1]], |x| {
        Ok(vec![x[0].depthwise_conv(&x[1], &Sliding::new().strides(2))?])
    }),
    gradients("max pooling", &[&[2, 13, 13, 8]], |x| Ok(vec![x[0].max_pool(3, 2, Padding::Same)?])),
    gradients("cross-entropy", &[&[64, 1000]], |x| Ok(vec![x[0].sparse_cross_entropy(&indices(64, 1000)?)?])),
    gradients("layer norm", &[&[70, 96], &[96], &[96]], |x| {
        Ok(x[0].normalized(-1, &x[1], &x[2], 1e-3, true)?[..1].into())
    }),
    values("reductions", &[&[3000, 40]], |x| Ok(vec![x[0].sum(0)?, x[0].max(..)?, x[0].argmin(1)?])),
    gradients("gather and scatter", &[&[50, 36]], |x| Ok(vec![x[0].gather(&indices(300, 50)?, 0)?])),
    values("cumulative sum", &[&[3, 700]], |x| Ok(vec![x[0].abs()?.cumsum(1)?])),
    values("sorting", &[&[2, 3000]], |x| Ok(vec![x[0].argsort(1)?])),
    values("views and dropout", &[&[30, 50]], |x| {
        let joined = Tensor::concat([&x[0].flip(0)?, &x[0].slice(0, 7..)?], 0)?;
        Ok(vec![joined.transpose()?.dropout(0.5, &mut Random::new(1))?])
    }),
    values("a bad index", &[&[3, 4]], |x| {
        let read = x[0].gather(&Tensor::from_vec(vec![1, 3], [2])?, 0)?.cast(DType::F32)?.to_vec::<f32>();
        let is_found = read.is_err_and(|error| matches!(error.detail(), Some(Detail::BadIndex { index: 3, limit: 3 })));
        Ok(vec![Tensor::from_vec(vec![is_found], [])?])
    }),
];

fn indices(count: usize, limit: usize) -> Result<Tensor> {
    Tensor::from_vec((0..count).map(|at| (at * at * 7 % limit) as i32).collect(), [count])
}

/// What fast math gets wrong unless it is guarded against.
fn special_values(like: &[Tensor]) -> Result<Vec<Tensor>> {
    let sizes = [0.0, 0.5, 1.0, 2.0, 3.0, 10.5, 44.0, 45.0, 100.0, 2049.0, 1e4, 65520.0, f32::INFINITY, f32::NAN];
    let numbers = [sizes, sizes.map(|size| -size)].concat();
    let x = Tensor::from_vec(numbers, [2 * sizes.len()])?.cast(like[0].dtype())?;
    let powers = Tensor::from_vec(vec![0.0, 2.0, 3.0, -1.0, 0.5], [5, 1])?.cast(x.dtype())?;
    let finite = x.is_finite()?.select(&x, 0.0)?.clip(-100.0, 100.0)?;
    let results = [
        x.tanh(),
        x.sigmoid(),
        x.exp(),
        x.log(),
        x.sqrt(),
        x.pow(&powers),
        x.relu(),
        finite.gelu_tanh(),
        x.is_nan(),
        x.less(&powers),
        x.cast(DType::F16),
        x.max(..),
    ];
    results.into_iter().collect()
}
