//! Quantized tensors, against the `gguf` package and against the same numbers as `f32`.

use tinsmith_autograd::grad;
use tinsmith_cpu::{Cpu, CpuOptions};
use tinsmith_tensor::{
    AttentionOptions, DType, Device, ErrorKind, Interpolation, Module, Padding, Param, Program, QuantileMethod, Random,
    Result, Sliding, Tensor, cond, debug_nan,
};

use crate::vector;

/// What went into the package, and what came out.
fn fixture(name: &str) -> [Vec<u8>; 2] {
    let lines = include_str!("quantized.txt").lines().map(|line| Vec::from_iter(line.split(" | ")));
    let line = { lines }.find(|line| line[0] == name).unwrap();
    let bytes =
        |hex: &str| (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect();
    [bytes(line[1]), bytes(line[2])]
}

fn floats(bytes: &[u8]) -> Vec<f32> {
    bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect()
}

/// Two rows of a type, and the numbers that they stand for.
fn rows(dtype: DType) -> Result<[Tensor; 2]> {
    let [blocks, numbers] = fixture(&dtype.to_string());
    let shape = [2, numbers.len() / 8];
    Ok([Tensor::from_bytes(&blocks, shape, dtype)?, Tensor::from_vec(floats(&numbers), shape)?])
}

#[track_caller]
fn assert_close(got: &Tensor, expected: &Tensor, tolerance: f32, what: &str) {
    assert_eq!(got.shape(), expected.shape(), "{what}");
    let [got, expected] = [got, expected].map(|x| x.cast(DType::F32).unwrap().to_vec::<f32>().unwrap());
    let most = expected.iter().filter(|x| x.is_finite()).fold(0f32, |most, x| most.max(x.abs()));
    for (got, expected) in got.into_iter().zip(expected) {
        let is_close = got == expected || (got - expected).abs() <= tolerance * most;
        assert!(is_close || (got.is_nan() && expected.is_nan()), "{what}: {got} is not {expected}");
    }
}

#[test]
fn blocks_stand_for_the_numbers_of_the_gguf_package() -> Result<()> {
    let portable = Device::from_backend(Cpu::new(&CpuOptions::default().simd(false)));
    for dtype in DType::quantized() {
        let ([quantized, plain], [blocks, _]) = (rows(dtype)?, fixture(&dtype.to_string()));
        for quantized in [quantized.to_device(&portable)?, quantized] {
            assert_eq!(quantized.to_vec::<f32>()?, plain.to_vec::<f32>()?, "{dtype}");
            assert_eq!(quantized.transpose()?.to_vec::<f32>()?, plain.transpose()?.to_vec::<f32>()?, "{dtype}");
            assert_eq!(quantized.to_bytes()?, blocks, "{dtype}");
        }
    }
    Ok(())
}

#[test]
fn floats_become_the_blocks_of_the_gguf_package() -> Result<()> {
    for dtype in [DType::Q4_0, DType::Q8_0] {
        let [numbers, blocks] = fixture(&format!("to {dtype}"));
        assert_eq!(Tensor::from_vec_as(floats(&numbers), [2, 96], dtype)?.to_bytes()?, blocks, "{dtype}");
        assert_eq!(Tensor::from_vec(floats(&numbers), [6, 32])?.cast(dtype)?.to_bytes()?, blocks, "{dtype}");
    }
    Ok(())
}

#[test]
fn what_cannot_be_blocks_is_refused() -> Result<()> {
    let kind = |result: Result<Tensor>| result.unwrap_err().kind();
    assert_eq!(kind(Tensor::ones([32, 31])?.cast(DType::Q8_0)), ErrorKind::Shape);
    assert_eq!(kind(Tensor::ones([])?.cast(DType::Q8_0)), ErrorKind::Shape);
    assert_eq!(kind(Tensor::ones([256])?.cast(DType::Q4_K)), ErrorKind::DType);
    assert_eq!(kind(Tensor::from_bytes(&[0; 35], [32], DType::Q8_0)), ErrorKind::Shape);
    assert_eq!(kind(Tensor::from_bytes(&[0; 144], [2, 128], DType::Q4_K)), ErrorKind::Shape);
    for number in [f32::NAN, f32::INFINITY, 1e8] {
        for dtype in [DType::Q4_0, DType::Q8_0] {
            assert_eq!(kind(Tensor::full([32], number)?.cast(dtype)), ErrorKind::Data, "{number} as {dtype}");
        }
    }
    let [x, _] = rows(DType::Q4_0)?;
    assert_eq!(kind(x.transpose()?.flatten()), ErrorKind::DType);
    assert_eq!(kind(grad(&x, |x| x.sum(..))), ErrorKind::Gradient);
    assert_eq!(x.index(0, 1)?.to_bytes().unwrap_err().kind(), ErrorKind::DType);
    assert_eq!(x.reshape([20, 16])?.to_bytes().unwrap_err().kind(), ErrorKind::Shape);
    for shape in [[0, 32], [3, 0]] {
        let empty = Tensor::zeros(shape)?.cast(DType::Q4_0)?;
        assert!(empty.to_bytes()?.is_empty() && empty.to_vec::<f32>()?.is_empty());
        assert_eq!(Param::new(empty.clone())?.value().dtype(), DType::Q4_0);
        assert_eq!(Tensor::ones([1, shape[0]])?.matmul(&empty)?.to_vec::<f32>()?, vec![0.0; shape[1]]);
    }
    Ok(())
}

type Operation = (&'static str, fn(&Tensor) -> Result<Tensor>);

macro_rules! operations {
    ($x:ident: $($body:expr),* $(,)?) => { &[$((stringify!($body), |$x| $body)),*] };
}

const VIEWS: &[Operation] = operations![x:
    x.transpose(), x.reshape([4, 8, x.size() / 32]), x.slice(1, 3..77), x.slice_step(1, 1.., 3), x.flip(1),
    x.index(0, 1), x.broadcast_to([3, 2, x.dim(1)?]), Ok(x.stop_gradient()), Ok(x.split(2, 1)?.remove(1)),
];

const OTHERS: &[Operation] = operations![x:
    Ok(x.zeros_like()), Ok(x.ones_like()), x + 1, 2.0 * x, x / x.flip(0), x - x.flip(0), -x, x % 0.3, x.abs(), x.exp(),
    x.log2(), x.pow(2), x.square(), x.less(0.1), x.equal(x), x.is_inf(), x.signbit(), x.round_to(1), x.round_to(-1),
    x.clip(-0.1, 0.1), x.floor_divide(0.3), x.divide_no_nan(x), x.logaddexp(x), x.atan2(x), x.asinh(), x.erfc(),
    x.greater(0)?.select(x, x), x.cast(DType::I32), x.cast(DType::Bool), x.cast(DType::F16), x + x.cast(DType::I32),
    x.relu(), x.gelu(), x.silu(), x.relu6(), x.elu(1.0), x.softplus(), x.squareplus(4.0), x.hard_sigmoid(),
    x.softmax(1), x.log_softmax(1), x.logsumexp(0), x.sparsemax(1), x.sparse_cross_entropy(&vector(&[3, 7])?),
    x.sum(..), x.prod(0), x.max(0), x.min(0), x.mean(0), x.var(0), x.norm(1), x.any(0), x.argmax(1), x.cumsum(1),
    x.cumprod(0), x.cummax(1), x.cummin(1), x.sort(1), x.argsort(1), Ok(x.top_k(32)?.0),
    x.quantile(0.3, 0, QuantileMethod::Linear), x.gather(&vector(&[1, 1, 0])?, 0), x.gather(&vector(&[99, 5])?, 1),
    x.transpose()?.gather(&vector(&[1, 0])?, 1), x.take_along_axis(&x.argsort(0)?, 0),
    x.slice_at(1, &vector(&[5])?, 32), x.scatter_add(&vector(&[1, 1])?, x, 0), x.scatter_set(&vector(&[1, 1])?, x, 0),
    x.scatter_max(&vector(&[1, 0])?, x, 0), x.slice_update(0, 1, &x.slice(0, ..1)?),
    x.slice_update_at(0, &vector(&[1])?, &x.slice(0, ..1)?), Tensor::concat([x, x], 0), Tensor::concat([x], 0),
    Tensor::stack([x, x], 0), x.pad([(1, 0), (0, 32)], 1.0), x.roll(3, 1), x.tril(1), x.matmul(&x.transpose()?),
    x.transpose()?.matmul(x), x.matmul(&x.index(0, 0)?), x.expand_dims(1)?.matmul(&x.expand_dims(2)?),
    Tensor::einsum("ik,jk->ij", [x, x]),
    Tensor::einsum("ik,jk->ij", [&Tensor::arange(x.size())?.reshape(x.shape())?, x]), Ok(x.rfft(None)?.0),
    Ok(x.slice(1, ..2)?.slogdet()?.1), x.dropout(0.5, &mut Random::new(1)),
    image(x)?.attention(&image(x)?, &image(x)?, &AttentionOptions::new()),
    image(x)?.conv(&x.reshape([1, 1, 32, x.size() / 32])?, &Sliding::new()),
    image(x)?.resize([3, 3], Interpolation::Bilinear),
];

/// These would have to copy blocks.
const REFUSED: &[Operation] = operations![x:
    x.repeat(2, 0), x.tile([2, 1]), image(x)?.max_pool(2, 2, Padding::Valid),
    image(x)?.average_pool(2, 2, Padding::Same),
];

fn image(x: &Tensor) -> Result<Tensor> {
    x.reshape([1, 2, x.size() / 64, 32])
}

#[test]
fn views_keep_the_type_and_other_operations_read_it_as_f32() -> Result<()> {
    for dtype in [DType::Q4_0, DType::Q6_K] {
        let [quantized, plain] = rows(dtype)?;
        for (at, (name, operation)) in VIEWS.iter().chain(OTHERS).enumerate() {
            let (got, expected) = (operation(&quantized).expect(name), operation(&plain)?);
            assert_eq!(got.dtype(), if at < VIEWS.len() { dtype } else { expected.dtype() }, "{name}");
            assert_close(&got, &expected, 1e-5, name);
        }
        for (name, operation) in REFUSED {
            assert_eq!(operation(&quantized).expect_err(name).kind(), ErrorKind::DType, "{name}");
        }
        let large = |x: &Tensor| x.broadcast_to([9, 2, x.dim(1)?]).map(|x| x.to_string());
        assert_eq!([quantized.to_string(), large(&quantized)?], [plain.to_string(), large(&plain)?]);
    }
    Ok(())
}

/// Matrices as a model holds them, each with the same numbers as `f32`.
fn kernels() -> Result<Vec<[Tensor; 2]>> {
    let mut pairs = DType::quantized().map(rows).collect::<Result<Vec<_>>>()?;
    for dtype in [DType::F16, DType::BF16] {
        let narrow = Tensor::from_vec_as(pairs[0][1].to_vec::<f32>()?, pairs[0][1].shape(), dtype)?;
        pairs.push([narrow.clone(), narrow.cast(DType::F32)?]);
    }
    pairs.iter().map(|[narrow, plain]| Ok([narrow.transpose()?, plain.transpose()?])).collect()
}

#[test]
fn a_product_and_its_gradients_are_those_of_the_widened_matrix() -> Result<()> {
    for [narrow, plain] in kernels()? {
        let (depth, name) = (plain.dim(0)?, narrow.dtype().to_string());
        for shape in [&[depth][..], &[5, depth], &[2, 3, depth]] {
            let x = Random::new(0).normal(shape, 0.0, 1.0)?;
            let slope = |kernel: &Tensor| grad(&x, |x| x.matmul(kernel)?.square()?.sum(..));
            assert_eq!(x.matmul(&narrow)?.dtype(), DType::F32);
            assert_close(&x.matmul(&narrow)?, &x.matmul(&plain)?, 1e-5, &name);
            assert_close(&slope(&narrow)?, &slope(&plain)?, 1e-5, &name);
            if narrow.dtype().is_quantized() {
                let half = x.cast(DType::BF16)?;
                assert_eq!(half.matmul(&narrow)?.dtype(), DType::BF16);
                assert_close(&half.matmul(&narrow)?, &half.matmul(&plain)?, 4e-3, &name);
            } else {
                let slope = |kernel: &Tensor| grad(kernel, |kernel| x.matmul(kernel)?.square()?.sum(..));
                assert_eq!(slope(&narrow)?.dtype(), narrow.dtype());
                assert_close(&slope(&narrow)?, &slope(&plain)?, 4e-3, &name);
            }
        }
    }
    Ok(())
}

#[test]
fn a_transposed_weight_is_moved_captured_and_checked_as_it_lies() -> Result<()> {
    let other = Device::from_backend(Cpu::new(&CpuOptions::default()));
    for [narrow, plain] in kernels()? {
        let (weight, name) = (Param::new(plain.clone())?, narrow.dtype().to_string());
        weight.replace(&narrow)?;
        weight.set_trainable(true);
        assert_eq!(weight.is_trainable(), !narrow.dtype().is_quantized());
        let x = Random::new(0).normal([3, plain.dim(0)?], 0.0, 1.0)?;
        let (expected, inputs) = (x.matmul(&plain)?, [x.to_device(&other)?]);
        weight.move_to(&other)?;
        assert_eq!(weight.value().transpose()?.to_bytes()?, narrow.transpose()?.to_bytes()?);

        let product = |x: &Tensor| Ok(vec![x.matmul(&weight.value())?]);
        let program = Program::capture(&inputs, |x| product(&x[0]))?;
        assert_close(&program.run(&inputs)?[0], &expected, 1e-5, &name);
        assert_close(&debug_nan(|| product(&inputs[0]))?[0], &expected, 1e-5, &name);
        let yes = Tensor::scalar(true)?.to_device(&other)?;
        assert_close(&cond(&yes, || product(&inputs[0]), || product(&inputs[0]))?[0], &expected, 1e-5, &name);
        let error = debug_nan(|| (weight.value().cast(DType::F32)? - 1e3)?.sqrt()).unwrap_err();
        assert!(error.message().starts_with("`sqrt` made a NaN"), "{error}");

        // While an index is unchecked, an assignment takes another way.
        let _taken = inputs[0].gather(&vector(&[1])?.to_device(&other)?, 0)?;
        weight.assign(&Param::new(weight.value())?.value())?;
        assert_close(&weight.value(), &plain, 0.0, &name);
        match program.run(&inputs) {
            Ok(outputs) => assert_close(&outputs[0], &expected, 1e-5, &name),
            Err(error) => {
                assert!(!narrow.dtype().is_quantized() && error.message().contains("another order"), "{error}")
            }
        }
    }
    Ok(())
}
