//! A Wasserstein GAN with a gradient penalty (Gulrajani and others, 2017): a gradient inside a loss, in a step of its own.

use tinsmith::prelude::*;

const NOISE: usize = 4;

struct Wgan {
    generator: Sequential,
    critic: Sequential,
    generator_adam: Adam,
    critic_adam: Adam,
}

impl_module!(Wgan { generator, critic });

impl Wgan {
    fn new() -> Result<Self> {
        let critic = Sequential::new([2]).add(Dense::new(32).activation(Tanh)).add(Dense::new(1).use_bias(false));
        Ok(Self {
            generator: Sequential::new([NOISE]).add(Dense::new(2)).build()?,
            critic: critic.build()?,
            generator_adam: Adam::new(0.03).beta_1(0.5).schedule(schedules::CosineDecay::new(320)),
            critic_adam: Adam::new(0.03).beta_1(0.5),
        })
    }

    /// The length of the critic's gradient at a random point between each real sample and a fake one.
    fn slopes(&self, real: &Tensor, fake: &Tensor, context: &mut Context) -> Result<Tensor> {
        let share = context.random().uniform([real.dim(0)?, 1], 0.0, 1.0)?;
        let between = (fake + share * (real - fake))?;
        grad(&between, |x| self.critic.forward(x, context)?.sum(..))?.norm(-1)
    }
}

/// As a layer it is its generator, so `predict` and `load_weights` take it.
impl Layer for Wgan {
    fn forward(&self, noise: &Tensor, context: &mut Context) -> Result<Tensor> {
        self.generator.forward(noise, context)
    }
}

impl TrainStep for Wgan {
    fn train(&mut self, Batch { x: real, .. }: Batch, context: &mut Context, tally: &mut Tally) -> Result<()> {
        let noise = |context: &mut Context| context.random().normal([real.dim(0)?, NOISE], 0.0, 1.0);
        for _ in 0..3 {
            let fake = self.forward(&noise(context)?, context)?;
            let (_, slopes, gradients) = value_and_grad_with(&self.critic, || {
                let gap = (self.critic.forward(&real, context)? - self.critic.forward(&fake, context))?;
                let slopes = self.slopes(&real, &fake, context)?;
                Ok((((&slopes - 1.0)?.square()?.mean(..)? - gap.mean(..))?, slopes))
            })?;
            self.critic_adam.step(gradients)?;
            tally.metric(metrics::MeanAbsoluteError.named("slope_error"), &slopes, &slopes.ones_like(), None)?;
        }
        let (loss, gradients) = value_and_grad(&self.generator, || {
            self.critic.forward(&self.forward(&noise(context)?, context)?, context)?.mean(..)? * -1.0
        })?;
        tally.mean("generator_loss", &loss)?;
        self.generator_adam.step(gradients)
    }

    fn optimizers(&mut self) -> Vec<&mut Optimizer> {
        vec![&mut self.generator_adam, &mut self.critic_adam]
    }
}

#[test]
fn it_learns_a_cloud_while_the_penalty_holds_the_critics_slope() -> Result<()> {
    set_seed(1);
    let (centre, spread) = (Tensor::from_vec(vec![2.0, -1.0], [2])?, Tensor::from_vec(vec![0.3, 1.0], [2])?);
    let data = Dataset::from_inputs((Random::new(1).normal([1024, 2], 0.0, 1.0)? * &spread + &centre)?)?;
    let path = format!("{}/wgan-{}.safetensors", env!("CARGO_TARGET_TMPDIR"), std::process::id());
    let mut gan = Wgan::new()?;
    let fit = Fit::new(&mut gan, &data).batch_size(64).epochs(20).verbose(false);
    let history = fit.callback(callbacks::ModelCheckpoint::new(&path)).run()?;
    let slope_errors = history.get("slope_error")?;
    assert!(slope_errors[10..].iter().all(|&error| error < 0.25), "{slope_errors:?}");

    let loaded = Wgan::new()?;
    load_weights(&loaded, &path)?;
    std::fs::remove_file(path)?;
    let drawn = loaded.forward(&Random::new(2).normal([2000, NOISE], 0.0, 1.0)?, &mut Context::inference())?;
    let misses = Tensor::stack([(drawn.mean(0) - centre)?, (drawn.std(0) - spread)?], 0)?;
    assert!(misses.abs()?.max(..)?.item::<f32>()? < 0.2, "{misses}");
    Ok(())
}
