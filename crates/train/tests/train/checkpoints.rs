//! Runs that are broken off and resumed. The command's tests do it with SIGKILL.

use std::fs;
use std::path::Path;
use std::time::Duration;

use tinsmith_cpu::{Cpu, CpuOptions};
use tinsmith_train::autograd::value_and_grad;
use tinsmith_train::callbacks::{Callback, Run};
use tinsmith_train::data::{Array, Batch, Dataset};
use tinsmith_train::layers::*;
use tinsmith_train::optim::schedules::CosineDecay;
use tinsmith_train::optim::{Adam, Nadam, Optimizer, SGD};
use tinsmith_train::tensor::{DType, Device, Error, ErrorKind, Module, Random, Result, Tensor, impl_module};
use tinsmith_train::{Fit, History, Tally, TrainStep, Trainer, metrics};

const FILE: &str = "checkpoint.tinsmith";

/// Fails after this many steps.
struct Crash(usize);

impl Callback for Crash {
    fn on_batch_end(&mut self, _: &mut Run<'_>) -> Result<()> {
        self.0 = self.0.checked_sub(1).ok_or_else(|| Error::new(ErrorKind::Io, "crash", "as planned"))?;
        Ok(())
    }
}

fn data() -> Result<Dataset> {
    let x = Array::from_vec(Vec::from_iter((0..88).map(|at| (at * at % 17) as f32 / 8.0 - 1.0)), [22, 4])?;
    Dataset::new(x, Vec::from_iter((0..22).map(|at| at % 2)))
}

fn numbers(model: &dyn Module) -> Vec<f64> {
    model.params().iter().flat_map(|param| param.value().cast(DType::F32).unwrap().to_vec::<f64>().unwrap()).collect()
}

fn resuming<'a>(fit: Fit<'a>, folder: &Path, steps: usize) -> Fit<'a> {
    let fit = fit.epochs(3).batch_size(4).verbose(false).callback(Crash(steps));
    fit.checkpoint(folder).checkpoint_every(Duration::ZERO).resume(true)
}

type Attempt<'a> = &'a dyn Fn(&Path, usize) -> Result<(History, Vec<f64>)>;

/// Only the first attempt has the right seed, so all that follows from it must come from the checkpoint.
fn check_resumes(attempt: Attempt<'_>) -> Result<()> {
    set_seed(0);
    let unbroken = attempt(tempfile::tempdir()?.path(), usize::MAX)?;
    for steps in [1, 4] {
        let folder = tempfile::tempdir()?;
        let mut attempts = (0..20).map(|seed| {
            set_seed(seed);
            (seed, attempt(folder.path(), steps))
        });
        let (crashes, resumed) =
            attempts.find(|(_, outcome)| !outcome.as_ref().is_err_and(|e| e.kind() == ErrorKind::Io)).unwrap();
        assert_eq!((crashes as usize, resumed?), (17 / steps, unbroken.clone()));
    }
    Ok(())
}

fn classifier(width: usize) -> Result<Sequential> {
    let model = Sequential::new([4]).add(Dense::new(width)).add(BatchNormalization::new()).add(Dropout::new(0.3));
    model.add(Dense::new(1).activation(Activation::Sigmoid)).build()
}

#[test]
fn every_kind_of_state_is_resumed_bit_for_bit() -> Result<()> {
    let trainers: [fn() -> Trainer; 2] = [
        || {
            let nadam = Nadam::new(0.01).ema(0.9).gradient_accumulation_steps(4).lookahead(2, 0.5);
            Trainer::new(nadam.schedule(CosineDecay::new(20)), BinaryCrossentropy::default())
        },
        || {
            Trainer::new(Adam::new(0.01).dynamic_growth_steps(3), BinaryCrossentropy::default())
                .precision(Precision::Mixed)
        },
    ];
    for trainer in trainers {
        check_resumes(&|folder, steps| {
            let (model, data, mut trainer) = (classifier(6)?, data()?, trainer().metric(metrics::AUC::default()));
            let history = resuming(trainer.fit(&model, &data).validation_data(&data), folder, steps).run()?;
            Ok((history, [numbers(&model), numbers(&trainer.optimizer())].concat()))
        })?;
    }
    Ok(())
}

struct Gan {
    generator: Dense,
    discriminator: Sequential,
    adam: Adam,
    sgd: SGD,
}

impl_module!(Gan { generator, discriminator });

impl TrainStep for Gan {
    fn train(&mut self, batch: Batch, context: &mut Context, tally: &mut Tally) -> Result<()> {
        let noise = context.random().normal([batch.x.dim(0)?, 2], 0.0, 1.0)?;
        let belief = |x: &Tensor, context: &mut Context| self.discriminator.forward(x, context)?.mean(..);
        let fake = |context: &mut Context| belief(&self.generator.forward(&noise, context)?, context);
        let (loss, gradients) = value_and_grad(&self.discriminator, || fake(context)? - belief(&batch.x, context))?;
        tally.mean("d_loss", &loss)?;
        self.sgd.step(gradients)?;
        let (loss, gradients) = value_and_grad(&self.generator, || fake(context)? * -1.0)?;
        self.adam.step(gradients)?;
        tally.mean("g_loss", &loss)
    }

    fn optimizers(&mut self) -> Vec<&mut Optimizer> {
        vec![&mut self.adam, &mut self.sgd]
    }
}

#[test]
fn a_step_of_ones_own_is_resumed_too() -> Result<()> {
    check_resumes(&|folder, steps| {
        let (generator, discriminator) = (Dense::new(4).build_for([2])?, classifier(3)?);
        let mut gan = Gan { generator, discriminator, adam: Adam::new(0.01), sgd: SGD::new(0.1).momentum(0.9) };
        let history = resuming(Fit::new(&mut gan, &data()?), folder, steps).run()?;
        assert_eq!([history.get("d_loss")?.len(), history.get("g_loss")?.len(), gan.adam.iterations()?], [3, 3, 18]);
        Ok((history, numbers(&gan)))
    })
}

type Change = fn(Fit<'_>) -> Fit<'_>;

fn attempt(model: &Sequential, folder: &Path, change: Change) -> Result<History> {
    let mut trainer = Trainer::new(Adam::new(0.01), BinaryCrossentropy::default()).metric(metrics::Accuracy);
    change(resuming(trainer.fit(model, &data()?), folder, usize::MAX)).run()
}

/// The fixture is `attempt` on `classifier(2)` after `set_seed(0)`, broken off by `Crash(8)`.
#[test]
fn version_1_opens() -> Result<()> {
    let [old, new] = [tempfile::tempdir()?, tempfile::tempdir()?];
    fs::write(old.path().join(FILE), include_bytes!("checkpoint-1.tinsmith"))?;
    set_seed(0);
    let expected = attempt(&classifier(2)?, new.path(), |fit| fit)?.get("loss")?;
    let found = attempt(&classifier(2)?, old.path(), |fit| fit)?.get("loss")?;
    approx::assert_relative_eq!(found[..], expected[..], max_relative = 1e-4);
    Ok(())
}

#[test]
fn a_checkpoint_that_does_not_fit_is_refused_and_kept() -> Result<()> {
    let (folder, bytes) = (tempfile::tempdir()?, include_bytes!("checkpoint-1.tinsmith"));
    fs::write(folder.path().join(FILE), bytes)?;
    let cases: [(_, Change, _); 5] = [
        (2, |fit| fit.resume(false), "it holds a run that has not ended"),
        (2, |fit| fit.batch_size(5), "its batch size was 4, and is now 5"),
        (2, |fit| fit.validation_split(0.5), "its number of samples was 22, and is now 11"),
        (2, |fit| fit.class_weight([(1, 2.0)]), "its sample or class weights' checksum was"),
        (3, |fit| fit, "it has no `dense/kernel` of shape [4, 3]"),
    ];
    for (width, change, cause) in cases {
        let model = classifier(width)?;
        let (before, error) = (numbers(&model), attempt(&model, folder.path(), change).unwrap_err());
        assert!(error.message().contains(cause) && error.message().contains(FILE), "{error}");
        assert!(numbers(&model) == before && fs::read(folder.path().join(FILE))? == bytes);
    }
    Ok(())
}

#[test]
fn a_resume_takes_a_new_learning_rate_and_no_other_change() -> Result<()> {
    let (folder, model) = (tempfile::tempdir()?, classifier(2)?);
    fs::write(folder.path().join(FILE), include_bytes!("checkpoint-1.tinsmith"))?;
    let trainer = |adam: Adam| Trainer::new(adam, BinaryCrossentropy::default());
    let others = [
        (trainer(Adam::new(0.01)).metric(metrics::AUC::default()), data()?, "metrics was [accuracy], and is now [auc]"),
        (Trainer::new(Adam::new(0.01), MeanSquaredError::default()), data()?, "loss was BinaryCrossentropy"),
        (Trainer::new(SGD::new(0.01), BinaryCrossentropy::default()), data()?, "optimizer was Adam, and is now SGD"),
        (trainer(Adam::new(0.01)).metric(metrics::Accuracy), data()?.shuffled(1), "data's checksum"),
        (trainer(Adam::new(0.01).ema(0.9)).metric(metrics::Accuracy), data()?, "optimizer: it has"),
    ];
    for (mut trainer, data, cause) in others {
        trainer.fit(&model, &data).verbose(false).run()?;
        let before = numbers(&trainer.optimizer());
        let error = resuming(trainer.fit(&model, &data), folder.path(), 99).run().unwrap_err();
        assert!(error.message().contains(cause) && numbers(&trainer.optimizer()) == before, "{error}");
    }
    let mut slower = trainer(Adam::new(0.001)).metric(metrics::Accuracy);
    resuming(slower.fit(&model, &data()?), folder.path(), 99).run()?;
    assert_eq!((slower.optimizer().learning_rate(), slower.optimizer().iterations()?), (0.001, 18));
    Ok(())
}

#[test]
fn a_resume_does_not_hold_the_optimizers_state_twice() -> Result<()> {
    let (folder, device) = (tempfile::tempdir()?, Device::from_backend(Cpu::new(&CpuOptions::default())));
    device.scope(|| {
        let model = (0..8).fold(Sequential::new([4]), |model, _| model.add(Dense::new(64))).add(Dense::new(1));
        let (model, data) = (model.build()?, data()?);
        let mut trainer = Trainer::new(Adam::new(0.01), MeanSquaredError::default());
        resuming(trainer.fit(&model, &data), folder.path(), 99).run()?;
        let (state, before) = (numbers(&trainer.optimizer()), device.usage().active_bytes);
        device.reset_peak();
        resuming(trainer.fit(&model, &data), folder.path(), 99).run()?;
        assert!(device.usage().peak_bytes < before + 4 * state.len() / 2, "{before}, then {:?}", device.usage());
        assert_eq!(numbers(&trainer.optimizer()), state);
        Ok(())
    })
}

#[test]
fn a_cut_or_corrupt_checkpoint_is_always_an_error() -> Result<()> {
    let (folder, model, mut random) = (tempfile::tempdir()?, classifier(2)?, Random::new(7));
    let (whole, before) = (include_bytes!("checkpoint-1.tinsmith"), numbers(&model));
    for case in 0..600 {
        let (mut bytes, at) = (whole.to_vec(), random.next_u64() as usize % whole.len());
        match case % 3 {
            0 => bytes.truncate(at),
            1 => bytes[at] ^= 1 << (random.next_u64() % 8),
            _ => bytes.insert(at, random.next_u64() as u8),
        }
        fs::write(folder.path().join(FILE), bytes)?;
        let error = attempt(&model, folder.path(), |fit| fit).unwrap_err();
        assert!(error.kind() == ErrorKind::Data && error.message().contains(FILE), "{case}: {error}");
    }
    assert_eq!(numbers(&model), before);
    Ok(())
}
