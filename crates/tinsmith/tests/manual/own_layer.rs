//! A layer that makes its own weight, trained by an optimizer that keeps its own state.

use tinsmith::ndarray;
use tinsmith::prelude::*;

/// `x + sin²(αx) / α`, with a frequency α for each feature (Ziyin and others, 2020).
#[derive(Default)]
struct Snake {
    alpha: Option<Param>,
}

impl_module!(Snake { alpha });

impl Layer for Snake {
    fn set_up(&mut self, setup: &mut Setup) -> Result<()> {
        if self.alpha.is_none() {
            self.alpha = Some(setup.weight([setup.features()?], Initializer::Ones)?);
        }
        Ok(())
    }

    fn forward(&self, x: &Tensor, context: &mut Context) -> Result<Tensor> {
        let (x, alpha) = (context.cast(x)?, context.weight(&self.alpha)?);
        &x + (&x * &alpha)?.sin()?.square()? / alpha
    }
}

/// Steps by the sign of the gradient's running mean (Bernstein and others, 2018).
struct Signum {
    beta: f32,
}

impl Rule for Signum {
    fn slots(&self, weight: &Tensor) -> Result<Vec<(&'static str, Tensor)>> {
        Ok(vec![("momentum", Tensor::zeros(weight.shape())?)])
    }

    fn update(&self, step: &Step, weight: &Tensor, gradient: &Tensor, slots: &mut [Tensor]) -> Result<Tensor> {
        slots[0] = ((&slots[0] * self.beta)? + gradient * (1.0 - self.beta))?;
        weight - slots[0].sign()? * &step.learning_rate
    }
}

fn model_and_trainer() -> Result<(Sequential, Trainer)> {
    let model = Sequential::new([2]).add(Snake::default()).build()?;
    let signum = Optimizer::with_rule(Signum { beta: 0.9 }, 0.02).schedule(schedules::CosineDecay::new(160));
    Ok((model, Trainer::new(signum, MeanSquaredError::default()).verbose(false)))
}

#[test]
fn it_finds_the_frequencies_and_resumes_to_the_same_bits() -> Result<()> {
    let x = ndarray::Array2::from_shape_fn([128, 2], |(row, _)| row as f32 / 64.0 - 1.0);
    let alphas = ndarray::array![1.5f32, 0.6];
    let data = Dataset::new(&x, &x + (&x * &alphas).sin().pow2() / &alphas)?;
    let folder = format!("{}/snake-{}", env!("CARGO_TARGET_TMPDIR"), std::process::id());
    let train = |epochs, resume| {
        set_seed(1);
        let (model, mut trainer) = model_and_trainer()?;
        trainer.fit(&model, &data).epochs(epochs).checkpoint(&folder).resume(resume).run()?;
        assert_eq!(model.named_params()[0].0, "snake/alpha");
        model.params()[0].value().to_vec::<f32>()
    };
    let found = train(40, false)?;
    assert!(found.iter().zip(&alphas).all(|(found, alpha)| (found - alpha).abs() < 0.01), "{found:?}");
    assert_ne!(train(5, false)?, found);
    assert_eq!(train(40, true)?, found);
    Ok(std::fs::remove_dir_all(folder)?)
}

#[test]
fn it_says_when_it_is_not_built_and_that_keras_lacks_it() -> Result<()> {
    let error = Snake::default().forward(&Tensor::ones([1, 2])?, &mut Context::inference()).unwrap_err();
    assert!(error.message().contains("not created yet") && error.to_string().contains(file!()), "{error}");
    let error = save_model(&model_and_trainer()?.0, "snake.keras").unwrap_err();
    assert!(error.message().contains("Snake") && error.message().contains("save_weights"), "{error}");
    Ok(())
}
