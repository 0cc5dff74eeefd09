use approx::assert_relative_eq;
use tinsmith_train::data::Dataset;
use tinsmith_train::layers::*;
use tinsmith_train::optim::{Adam, SGD};
use tinsmith_train::tensor::{ErrorKind, Keep, Module, Random, Result, Tensor, impl_module};
use tinsmith_train::{Accuracy, Metric, Trainer, predict};

fn weights(model: &impl Module) -> Vec<Vec<f32>> {
    model.params().iter().map(|param| param.value().to_vec().unwrap()).collect()
}

fn classifier() -> Trainer {
    Trainer::new(Adam::new(0.05), SparseCategoricalCrossentropy::from_logits()).metric(Accuracy).verbose(false)
}

fn noise(samples: usize) -> Result<Dataset> {
    Dataset::new(Random::new(1).normal([samples, 4], 0.0, 1.0)?, Vec::from_iter((0..samples).map(|at| at % 3)))
}

struct Normed {
    first: Dense,
    second: Dense,
}

impl_module!(Normed { first, second });

impl Layer for Normed {
    fn forward(&self, x: &Tensor, context: &mut Context) -> Result<Tensor> {
        let x = self.first.forward(x, context)?;
        self.second.forward(&((&x - x.mean(Keep(-1)))? / (x.var(Keep(-1))? + 1e-3)?.sqrt())?, context)
    }
}

#[test]
fn one_step_moves_every_parameter_that_is_not_frozen() -> Result<()> {
    let model = Normed { first: Dense::new(5).build_for([4])?, second: Dense::new(3).build_for([5])? };
    let (data, mut trainer) = (noise(8)?, classifier());
    let mut moved = || -> Result<Vec<bool>> {
        let before = weights(&model);
        trainer.fit(&model, &data).run()?;
        Ok(weights(&model).iter().zip(before).map(|(new, old)| new.iter().zip(old).all(|(&a, b)| a != b)).collect())
    };
    assert_eq!(moved()?, [true; 4]);
    let frozen = weights(&model.first);
    model.first.set_trainable(false);
    assert_eq!(moved()?, [false, false, true, true]);
    assert_eq!(weights(&model.first), frozen);
    Ok(())
}

#[test]
fn class_weights_are_divided_by_the_batch_size() -> Result<()> {
    let model = Sequential::new([2]).add(Dense::new(2)).build()?;
    let data = Dataset::new(Tensor::zeros([4, 2])?, vec![0, 0, 0, 1])?;
    let history = classifier().fit(&model, &data).class_weight([(0, 1.0), (1, 3.0)]).run()?;
    assert_eq!(history.epochs()[0].to_string(), "loss: 1.0397 - accuracy: 0.7500");
    Ok(())
}

#[test]
fn a_rare_class_is_learned_through_batches_without_it() -> Result<()> {
    set_seed(1);
    let rare = Tensor::arange(1001)?.greater(993)?;
    let x = (Random::new(1).normal([1001, 2], 0.0, 1.0)? + rare.expand_dims(1)? * 6.0)?;
    let model = Sequential::new([2]).add(Dense::new(1).activation(Activation::Sigmoid)).build()?;
    let mut trainer = Trainer::new(Adam::new(0.05), BinaryCrossentropy::default()).metric(Accuracy).verbose(false);
    let history = trainer.fit(&model, &Dataset::new(&x, &rare)?).class_weight([(1, 140.0)]).epochs(8).run()?;
    assert!(history.epochs().iter().flat_map(|scores| scores.iter()).all(|(_, score)| score.is_finite()));
    let found = predict(&model, &x).verbose(false).run()?.mapv(|p| p > 0.5);
    assert!(found.iter().skip(994).all(|&found| found) && found.iter().filter(|&&found| found).count() < 20);
    Ok(())
}

#[test]
fn a_bad_label_anywhere_stops_fit_before_any_step() -> Result<()> {
    let (model, mut trainer) = (Sequential::new([4]).add(Dense::new(3)).build()?, classifier());
    let before = weights(&model);
    let causes = [
        (5.0, "5 is outside the range 0..3"),
        (-1.0, "-1 is outside the range 0..3"),
        (0.5, "0.5 is not a whole number"),
    ];
    for (label, cause) in causes {
        let data = Dataset::new(noise(100)?.x(), [vec![1.0; 99], vec![label]].concat())?;
        let (error, line) = (trainer.fit(&model, &data).shuffle(false).run().unwrap_err(), line!());
        assert_eq!(error.to_string(), format!("sample 99: label {cause} ({}:{line})", file!()));
    }
    assert_eq!((weights(&model), trainer.optimizer().iterations()?), (before, 0));
    trainer.fit(&model, &noise(100)?).run()?;
    assert_eq!(trainer.optimizer().iterations()?, 4);
    Ok(())
}

#[test]
fn misuse_is_an_error_at_the_users_line() -> Result<()> {
    let (model, data) = (Sequential::new([5]).add(Dense::new(3)).build()?, noise(8)?);
    let (error, line) = (classifier().fit(&model, &data).run().unwrap_err(), line!());
    assert_eq!(error.to_string(), format!("input: [8, 4] is not a batch of samples of shape [5] ({}:{line})", file!()));

    let model = Sequential::new([4]).add(Dense::new(3)).build()?;
    let mut errors = vec![
        (classifier().fit(&model, &data).batch_size(0).run().unwrap_err(), ErrorKind::Argument),
        (classifier().evaluate(&model, &noise(0)?).unwrap_err(), ErrorKind::Data),
        (classifier().evaluate(&model, &data)?.get("auc").unwrap_err(), ErrorKind::Argument),
        (predict(&model, data.x()).batch_size(0).run().unwrap_err(), ErrorKind::Argument),
        (predict(&model, data.y()).run().unwrap_err(), ErrorKind::Shape),
    ];
    model.set_trainable(false);
    errors.push((classifier().fit(&model, &data).run().unwrap_err(), ErrorKind::Gradient));
    for (error, kind) in errors {
        assert!(error.kind() == kind && error.to_string().contains(file!()), "{error}");
    }
    Ok(())
}

#[test]
fn two_fits_are_one_fit_of_two_epochs() -> Result<()> {
    let data = noise(50)?;
    let train = |fits: &[usize]| {
        set_seed(4);
        let model = Sequential::new([4]).add(Dropout::new(0.3)).add(Dense::new(3)).build().unwrap();
        let mut trainer = classifier();
        fits.iter().for_each(|&epochs| drop(trainer.fit(&model, &data).epochs(epochs).run().unwrap()));
        weights(&model)
    };
    assert_eq!(train(&[1, 1]), train(&[2]));
    Ok(())
}

#[test]
fn long_passes_lose_no_sample() -> Result<()> {
    struct Spread;
    impl Metric for Spread {
        fn name(&self) -> &str {
            "variance"
        }
        fn sums(&self, predictions: &Tensor, _: &Tensor, _: Option<&Tensor>) -> Result<Tensor> {
            Tensor::stack([predictions.sum(..)?, predictions.square()?.sum(..)?], 0)
        }
        fn score(&self, sums: &[f64], samples: usize) -> f64 {
            sums[1] / samples as f64 - (sums[0] / samples as f64).powi(2)
        }
    }
    let model = Sequential::new([]).add(Flatten::new());
    for count in [2048, 2052] {
        let x = Vec::from_iter((0..count).map(|at| (at % 4) as f32));
        let trainer = Trainer::new(SGD::default(), MeanSquaredError::default());
        let data = Dataset::new(x.clone(), vec![0.0; count])?;
        let scores = trainer.metric(Spread).batch_size(1).verbose(false).evaluate(&model, &data)?;
        assert_relative_eq!([scores.get("loss")?, scores.get("variance")?][..], [3.5, 1.25][..]);
        assert_eq!(Vec::from_iter(predict(&model, data.x()).verbose(false).run()?), x);
    }
    assert_eq!(predict(&model, Vec::<f32>::new()).verbose(false).run()?.shape(), [0, 1]);
    Ok(())
}

#[test]
fn fit_ends_with_the_moving_averages_in_the_weights() -> Result<()> {
    // With a momentum of 1, the averages stay at the weights after the first step.
    let run = |optimizer: SGD, epochs| -> Result<_> {
        let model = Sequential::new([4]).add(Dense::new(3).kernel_initializer(Initializer::Zeros)).build()?;
        let mut trainer = Trainer::new(optimizer, SparseCategoricalCrossentropy::from_logits()).verbose(false);
        trainer.fit(&model, &noise(8)?).epochs(epochs).shuffle(false).run()?;
        Ok(weights(&model).concat())
    };
    assert_relative_eq!(run(SGD::new(0.5).ema(1.0), 4)?[..], run(SGD::new(0.5), 1)?[..], epsilon = 1e-6);
    Ok(())
}

#[test]
fn class_weights_are_refused_for_a_label_at_each_position() -> Result<()> {
    let model = Sequential::new([3, 2]).add(Dense::new(2)).build()?;
    let data = Dataset::new(Tensor::zeros([4, 3, 2])?, Tensor::full([4, 3], 1)?)?;
    let error = classifier().fit(&model, &data).class_weight([(1, 5.0)]).run().unwrap_err();
    assert!(error.message().contains("a label at each position"), "{error}");
    Ok(())
}
