//! Layers of the user's own, over an open batch and an open length.

use tinsmith_layers::tensor::{AttentionOptions, DType, INFER, Keep, Module, Result, Tensor};
use tinsmith_layers::{ANY, Conv1D, Dense, LSTM, Layer, Sequential, recompute};
use tinsmith_onnx::Export;
use tinsmith_ranks::{self as ranks, Group, Member};
use tinsmith_train::autograd::custom_gradient;

use crate::{hand_over, noise, own};

fn check(name: &str, model: &dyn Layer) -> Result<()> {
    let export = Export::new(model).input("x", [ANY, 4], DType::F32);
    hand_over(name, export, model, |batch, length| Ok(vec![noise(&[batch, length, 4])?]))
}

#[test]
fn constants_follow_the_sizes() -> Result<()> {
    let model = own(|x, _| {
        let (batch, length) = (x.dim(0)?, x.dim(1)?);
        Ok(vec![
            (x.sum(0)? / batch as f32)?,
            (x * (2 * batch * length + 1) as f32)?,
            (x + Tensor::arange(batch)?.reshape([batch, 1, 1]))?,
            Tensor::concat([x, &Tensor::ones([batch, length - 1, 4])?], 1)?,
            Tensor::eye(length)?.matmul(&x.flip(1)?)?,
            Tensor::linspace(0.0, 1.0, length)?,
            x.reshape([batch * length, 2, INFER])?.reshape([length, 2 * batch, 2])?,
            x.slice(1, 2..length - 3)?,
            x.slice_step(1, 1..length - 2, 2)?,
            x.slice_step(1, 1.., 3)?,
            x.slice_step(1, 3..length - 1, 8)?,
            x.slice_step(1, ..length - 2, 10)?,
            x.index(1, -1)?,
            x.slice_update(1, length - 2, &x.slice(1, ..2)?)?,
            x.pad([(0, 0), (0, 2), (1, 0)], 0.5)?,
            x.split_sizes([1, length - 1], 1)?.swap_remove(1),
            x.var([0, 1])?,
            x.clone(),
        ])
    });
    check("own_sizes", &model)
}

#[test]
fn operations_that_recorders_see_in_parts_or_not_at_all() -> Result<()> {
    let dense = Dense::new(4).build_for([4])?;
    let model = own(move |x, context| {
        let (dense, input, whole) = (dense.clone(), x.clone(), (x * 5.0)?.cast(DType::I32)?);
        let (heads, positive) = (x.reshape([x.dim(0)?, x.dim(1)?, 2, 2])?, x.greater(0.0)?);
        let mask = positive.index(2, 0)?.expand_dims(1)?.expand_dims(1)?;
        let (shared, classes) = (heads.slice(2, ..1)?, x.argmax(-1)?);
        Ok(vec![
            recompute(context, move |context| dense.forward(&input, context)?.gelu_tanh()? + &input)?,
            custom_gradient([x], |[x]| x.exp()?.round(), |gradient, _, _| Ok([gradient.clone()]))?,
            heads.attention(&shared, &shared, &AttentionOptions::new().causal(true).mask(&mask))?,
            x.sort(1)?,
            whole.top_k(2)?.1,
            classes.one_hot(4)?,
            x.sparse_cross_entropy(&classes)?,
            x.logsumexp([1, 2])?,
            x.cumsum(1)?.log_softmax(1)?,
            whole.floor_divide(whole.flip(2)?)?,
            (&whole % whole.flip(2))?,
            (x % -0.3)?,
            positive.select(x.less(0.5)?, x.log()?.is_finite()?)?,
            positive.all(Keep(2))?,
            x.scatter_add(&Tensor::from_vec(vec![1, 1, 0, 3], [4])?, x, 2)?,
            (whole.relu()? + whole.mean(Keep(1))? + x.softplus()? + x.expm1()?)?,
        ])
    });
    check("own_operations", &model)
}

/// Halves that hold small whole numbers, so that no rounding parts the file from the model.
#[test]
fn weights_and_arithmetic_in_f16() -> Result<()> {
    let dense = Dense::new(4).build_for([4])?;
    dense
        .params()
        .iter()
        .try_for_each(|param| param.replace(&(noise(param.value().shape())? * 3.0)?.round()?.cast(DType::F16)?))?;
    let model = own(move |x, context| {
        let (x, kernel) = ((x * 4.0)?.round()?, dense.params()[0].value());
        let halves = ((x.cast(DType::F16)?.matmul(&kernel)? * 1.5)? + x.dim(1)? as f32)?;
        Ok(vec![dense.forward(&x, context)?, halves, kernel])
    });
    check("own_halves", &model)
}

#[test]
fn log1p_and_expm1_keep_their_digits_near_zero() -> Result<()> {
    let model = own(|x, _| {
        let tiny = (x * 1e-9)?;
        Ok(vec![
            (tiny.log1p()? * 1e9)?,
            (tiny.expm1()? * 1e9)?,
            ((x * 0.04)?.log1p()? * 25.0)?,
            ((x * 0.04)?.expm1()? * 25.0)?,
        ])
    });
    check("own_near_zero", &model)
}

#[test]
fn a_model_on_the_gpu_gives_the_same_file() -> Result<()> {
    let model = Sequential::new([ANY, 2]).add(Conv1D::new(2, 2)).add(LSTM::new(2)).build()?;
    let folder = tempfile::tempdir()?;
    let file = || {
        Export::new(&model).write(folder.path().join("model.onnx"))?;
        Result::<_>::Ok(std::fs::read(folder.path().join("model.onnx"))?)
    };
    let on_cpu = file()?;
    tinsmith_tests::Processor::Gpu.test(|gpu| {
        model.move_to(gpu)?;
        assert!(file()? == on_cpu);
        Ok(())
    });
    Ok(())
}

#[derive(Debug)]
struct Silent;

impl Group for Silent {
    fn sum(&self, _: &mut [f32]) -> Result<()> {
        unreachable!()
    }

    fn sum_wide(&self, _: &mut [f64]) -> Result<()> {
        unreachable!()
    }

    fn broadcast(&self, _: &mut Vec<u8>) -> Result<()> {
        unreachable!()
    }
}

/// In a process of its own, since one joins a job for good.
#[test]
fn only_rank_0_writes() -> Result<()> {
    if std::env::var_os("AS_RANK_1").is_none() {
        let mut command = std::process::Command::new(std::env::current_exe()?);
        let output = command.args(["--exact", "own::only_rank_0_writes"]).env("AS_RANK_1", "1").output()?;
        assert!(String::from_utf8_lossy(&output.stdout).contains("1 passed"), "{output:?}");
        return Ok(());
    }
    ranks::join(Member { group: Box::new(Silent), rank: 1, ranks: 2 })?;
    let folder = tempfile::tempdir()?;
    Export::new(&Sequential::new([2]).add(Dense::new(1)).build()?).write(folder.path().join("model.onnx"))?;
    assert_eq!(std::fs::read_dir(folder.path())?.count(), 0);
    Ok(())
}
