//! Two hundred steps of real models.

use tinsmith_autograd::value_and_grad;
use tinsmith_layers::*;
use tinsmith_models::{LanguageModel, TransformerConfig};
use tinsmith_optim::schedules::CosineDecay;
use tinsmith_optim::{Adam, Optimizer, SGD};
use tinsmith_tensor::{DType, Program, Random, Result, Tensor};

use crate::{bits, bits_of, normal, on_every_device};

const STEPS: usize = 200;
const BATCH: usize = 3;

struct Job {
    model: Box<dyn Layer>,
    optimizer: Box<Optimizer>,
    precision: Precision,
    /// Each batch is a slice of these, at an offset of every alignment.
    data: [Tensor; 2],
}

fn integers(shape: &[usize], limit: f32, seed: u64) -> Result<Tensor> {
    Tensor::from_vec(Random::new(seed).uniform(shape, 0.0, limit)?.cast(DType::I32)?.to_vec::<i32>()?, shape)
}

fn classifier(model: Sequential, optimizer: Box<Optimizer>, sample: &[usize]) -> Result<Job> {
    let data = [normal([&[60], sample].concat(), 1)?, integers(&[60], 3.0, 2)?];
    Ok(Job { model: Box::new(model), optimizer, precision: Precision::F32, data })
}

/// Gives the steps that the optimizer counted.
fn replays_as_it_runs(job: impl Fn() -> Result<Job>) -> Result<usize> {
    let train = |replays: bool| {
        set_seed(1);
        let Job { model, mut optimizer, precision, data } = job()?;
        let mut context = Context::training(2).precision(precision);
        let mut step = |inputs: &[Tensor]| {
            let loss = || optimizer.scale_loss(&cross_entropy(&model.forward(&inputs[0], &mut context)?, &inputs[1])?);
            let (loss, gradients) = value_and_grad(&*model, loss)?;
            optimizer.step(gradients)?;
            Ok(vec![loss])
        };
        let batch = |at: usize| data.iter().map(|all| all.slice(0, at % 20 * BATCH..(at % 20 + 1) * BATCH)).collect();
        let batches = (0..STEPS).map(batch).collect::<Result<Vec<Vec<_>>>>()?;
        let outputs = match replays {
            true => Program::capture(&batches[0], &mut step)?.run_each(&batches)?,
            false => batches.iter().map(|batch| step(batch)).collect::<Result<_>>()?,
        };
        let losses = outputs.iter().map(|outputs| bits(&outputs[0])).collect::<Result<Vec<_>>>()?;
        Result::<_>::Ok((
            losses,
            bits_of(&*model)?,
            bits_of(&*optimizer)?,
            context.random().clone(),
            optimizer.iterations()?,
        ))
    };
    let (eager, replayed) = (train(false)?, train(true)?);
    assert_eq!(eager.0.iter().zip(&replayed.0).position(|(eager, replayed)| eager != replayed), None, "a step's loss");
    assert!(eager == replayed, "the weights, the optimizer or the random stream differ");
    assert!(eager.0[STEPS - 20] != eager.0[0] && f32::from_bits(eager.0[STEPS - 1][0]).is_finite());
    Ok(eager.4)
}

#[test]
fn an_mlp_with_a_schedule() {
    let job = || {
        let model = Sequential::new([7]).add(Dense::new(16).activation(Activation::Relu)).add(Dropout::new(0.2));
        let adam = Adam::new(0.0).schedule(CosineDecay::new(150).warmup(20, 0.01)).weight_decay(0.01);
        classifier(model.add(Dense::new(3)).build()?, Box::new(adam), &[7])
    };
    on_every_device(|| replays_as_it_runs(job).map(|steps| assert_eq!(steps, STEPS)));
}

#[test]
fn a_cnn_with_batch_norm_and_dropout() {
    let job = || {
        let model = Sequential::new([6, 6, 2]).add(Conv2D::new(4, 3)).add(BatchNormalization::new());
        let model = model.add(MaxPooling2D::new(2)).add(Dropout::new(0.3)).add(Flatten::new()).add(Dense::new(3));
        classifier(model.build()?, Box::new(SGD::new(0.02).momentum(0.9)), &[6, 6, 2])
    };
    on_every_device(|| replays_as_it_runs(job).map(|steps| assert_eq!(steps, STEPS)));
}

#[test]
fn an_lstm() {
    let job = || {
        let model = Sequential::new([5, 3]).add(LSTM::new(4).dropout(0.2)).add(Dense::new(3));
        classifier(model.build()?, Box::new(Adam::new(0.01)), &[5, 3])
    };
    on_every_device(|| replays_as_it_runs(job).map(|steps| assert_eq!(steps, STEPS)));
}

#[test]
fn a_transformer_in_mixed_precision_that_overflows() {
    let job = || {
        let mut config = TransformerConfig::gpt2();
        (config.vocabulary, config.max_length, config.width, config.inner_width) = (11, 6, 8, 16);
        (config.layers, config.heads, config.end_tokens) = (1, 2, vec![0]);
        // The scale keeps doubling, and so keeps passing what halves can hold.
        let adam = Adam::new(0.003).loss_scaling(true).dynamic_growth_steps(5);
        let data = [integers(&[60, 6], 11.0, 1)?, integers(&[60, 6], 11.0, 2)?];
        Ok(Job {
            model: Box::new(LanguageModel::new(&config)?),
            optimizer: Box::new(adam),
            precision: Precision::Mixed,
            data,
        })
    };
    on_every_device(|| {
        replays_as_it_runs(job).map(|steps| assert!((STEPS / 2..STEPS - 10).contains(&steps), "{steps}"))
    });
}
