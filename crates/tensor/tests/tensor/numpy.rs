//! Every operation against NumPy. The reference back end runs the same composites, so it cannot vouch for them.

use tinsmith_reference::Reference;
use tinsmith_tensor::{DType, Device, INFER, Keep, Result, Tensor};

use crate::fixture::arrays;

fn ours([x, w, v, n, at, labels, holes]: [&Tensor; 7]) -> Result<Vec<(&'static str, Result<Tensor>)>> {
    let empty = Tensor::zeros([0, 3])?;
    let compared = [n.equal(2)?, n.not_equal(2)?, n.less(2)?, n.less_equal(2)?, n.greater(2)?, n.greater_equal(2)?];
    Ok(vec![
        ("arithmetic", (x + v) * x - (2.0 / v)?),
        ("remainder", x % v),
        ("floor_divide", x.floor_divide(v)),
        ("integer divide", n / 2),
        ("integer floor_divide", n.floor_divide(-2)),
        ("integer remainder", n % -2),
        ("integers and floats", n * 0.5 + n.greater(0)?),
        ("pow", x.abs()?.pow(v)),
        ("round", v.round()),
        ("floor and ceil", x.floor()? * 10 + x.ceil()?),
        ("sign", n.sign()),
        ("exp and log", x.exp() + v.expm1()? + v.abs()?.log()? + x.square()?.log1p()?),
        ("roots", x.abs()?.sqrt()? + v.abs()?.rsqrt()),
        ("angles", x.sin() + (2.0 * x.cos()?)? + v.tan()?),
        ("tanh", x.tanh()),
        ("sigmoid", x.sigmoid()),
        ("erf", x.erf()),
        ("relu", x.relu()),
        ("gelu", x.gelu()),
        ("gelu_tanh", x.gelu_tanh()),
        ("silu", x.silu()),
        ("softplus", (x * 50)?.softplus()),
        ("clip", x.clip(v, 1.0)),
        ("clip of NaN", holes.clip(0, 2)),
        ("maximum of NaN", holes.maximum(2)),
        ("minimum", x.minimum(v)),
        ("comparisons", Tensor::stack(compared, 0)),
        ("logic", (n.greater(0)? & !n.greater(5)?) | n.equal(-3)?),
        ("classes", Tensor::stack([holes.is_nan()?, holes.is_finite()?], 0)),
        ("where", x.greater(0)?.select(v, -1)),
        ("cast to integers", x.cast(DType::I32)),
        ("cast to bools", n.cast(DType::Bool)),
        ("sum", x.sum(..)),
        ("sum apart", x.sum(Keep([0, 2]))),
        ("sum of no axes", v.sum([0; 0])),
        ("sum of bools", x.greater(0)?.sum(1)),
        ("prod", x.prod(-1)),
        ("max", x.max([1, 2])),
        ("min", n.min(0)),
        ("mean", x.mean(1)),
        ("mean of integers", n.mean(..)),
        ("var", x.var([2, 0])),
        ("std", x.std(Keep(-1))),
        ("norm", x.norm([0, 2])),
        ("any", x.greater(1.5)?.any(1)),
        ("all", n.all(-1)),
        ("argmax", x.argmax(1)),
        ("argmin", x.argmin(-1)),
        ("argmax of ties", n.abs()?.argmax(1)),
        ("argmax of NaN", holes.argmax(0)),
        ("argmin of NaN", holes.argmin(0)),
        ("cumsum", x.cumsum(1)),
        ("cumsum of bools", n.greater(0)?.cumsum(-1)),
        ("empty sum", empty.sum(0)),
        ("empty prod", empty.prod(0)),
        ("empty all", empty.all(0)),
        ("empty matmul", empty.transpose()?.matmul(&empty)),
        ("softmax", x.softmax(1)),
        ("log_softmax", x.log_softmax(-1)),
        ("logsumexp", x.logsumexp([0, 2])),
        ("cross-entropy", x.sparse_cross_entropy(labels)),
        ("reshape", x.transpose()?.reshape([INFER, 6])),
        ("permute", x.permute([1, 2, 0])),
        ("swap_axes", x.swap_axes(0, -2)),
        ("expand_dims", n.expand_dims(-2)),
        ("broadcast_to", n.expand_dims(1)?.broadcast_to([2, 2, 3])),
        ("slice", x.slice(1, -2..)?.slice(2, 1..=2)),
        ("slice_step", x.slice_step(-1, 1.., 2)),
        ("index", x.index(1, -1)),
        ("flip", x.flip(1)?.slice_step(1, 0.., 2)),
        ("concat", Tensor::concat([&x.index(2, 0)?, n], -1)),
        ("stack", Tensor::stack([n, &(-n)?], 1)),
        ("split", Ok(x.split(2, -1)?.remove(1))),
        ("split_sizes", Ok(x.split_sizes([1, 2], 1)?.remove(1))),
        ("unstack", Ok(x.unstack(1)?.remove(2))),
        ("pad", n.pad([(1, 0), (2, 1)], 9)),
        ("gather", x.gather(at, 1)),
        ("take_along_axis", n.take_along_axis(at, 1)),
        ("scatter_add", x.scatter_add(at, &(x.gather(at, 1)? * 2)?, 1)),
        ("one_hot", at.one_hot(4)),
        ("matmul", x.matmul(w)),
        ("matmul of batches", x.expand_dims(1)?.matmul(&x.swap_axes(1, 2)?)),
        ("matrix by vector", x.matmul(v)),
        ("vector by matrices", v.matmul(&x.swap_axes(1, 2)?)),
        ("vector by vector", v.matmul(v)),
        ("arange", Tensor::arange(5)),
        ("linspace", Tensor::linspace(-1.0, 2.0, 7)),
        ("linspace of one", Tensor::linspace(-1.0, 2.0, 1)),
        ("eye", Tensor::eye(3)),
    ])
}

fn agrees_with_numpy() -> Result<()> {
    let mut wanted = arrays(include_str!("numpy_results.txt"));
    let inputs = ["x", "w", "v", "n", "at", "labels", "holes"].map(|name| wanted.remove(name).unwrap().tensor());
    for (name, result) in ours(inputs.each_ref())? {
        let (result, want) = (result?, wanted.remove(name).expect(name));
        assert_eq!((result.dtype(), result.shape()), (want.dtype, &want.shape[..]), "{name}");
        let got = result.cast(DType::F32)?.to_vec::<f32>()?;
        let close =
            |(a, b): (&f32, &f32)| a == b || (a.is_nan() && b.is_nan()) || (a - b).abs() <= 2e-6 * (1.0 + b.abs());
        assert!(got.iter().zip(&want.elements).all(close), "{name}: {got:?} should be {:?}", want.elements);
    }
    assert!(wanted.is_empty(), "not compared: {:?}", wanted.keys());
    Ok(())
}

#[test]
fn the_cpu_agrees_with_numpy() -> Result<()> {
    agrees_with_numpy()
}

#[test]
fn the_reference_agrees_with_numpy() -> Result<()> {
    Device::from_backend(Reference::default()).scope(agrees_with_numpy)
}
