//! A variational autoencoder, which the stock `fit` trains: the model adds its own KL term to the loss.

use tinsmith::prelude::*;

const PIXELS: usize = 16;
const LATENT: usize = 2;

struct Vae {
    encoder: Functional,
    decoder: Sequential,
}

impl_module!(Vae { encoder, decoder });

impl Vae {
    fn new() -> Result<Self> {
        let image = Symbol::input("image", [PIXELS]);
        let hidden = image.apply(Dense::new(16).activation(Relu));
        let encoder = Functional::new([image], [hidden.apply(Dense::new(LATENT)), hidden.apply(Dense::new(LATENT))])?;
        let decoder = Sequential::new([LATENT])
            .add(Dense::new(16).activation(Relu))
            .add(Dense::new(PIXELS).activation(Sigmoid))
            .build()?;
        Ok(Self { encoder, decoder })
    }
}

impl Layer for Vae {
    fn forward(&self, x: &Tensor, context: &mut Context) -> Result<Tensor> {
        let encoded = self.encoder.forward_all(std::slice::from_ref(x), context)?;
        let (mean, log_variance) = (&encoded[0], &encoded[1]);
        let kl = (mean.square()? + log_variance.expm1() - log_variance)?.sum(-1)?.mean(..)?;
        // The loss is a mean over the pixels, so the divergence is shared among them too.
        context.add_loss(&(kl * (0.5 / PIXELS as f32))?)?;
        let noise = context.random().normal(mean.shape(), 0.0, 1.0)?;
        self.decoder.forward(&(mean + (log_variance * 0.5)?.exp()? * noise)?, context)
    }
}

#[test]
fn it_nears_the_entropy_of_its_data_and_draws_new_samples() -> Result<()> {
    set_seed(1);
    // Four pictures, each a bar across one quarter.
    let bars = (Tensor::arange(PIXELS)?.floor_divide(4)?.one_hot(4)?).transpose()?;
    let data = Dataset::from_inputs(bars.gather(&(Tensor::arange(256)? % 4)?, 0)?)?;
    let vae = Vae::new()?;
    let mut trainer = Trainer::new(Adam::new(0.02), BinaryCrossentropy::default()).batch_size(64).verbose(false);
    trainer.fit(&vae, &data).epochs(100).run()?;

    // The bound cannot go below the data's entropy, ln 4. With no KL term it would, and with no code it would be 9.
    let bound = trainer.evaluate(&vae, &data)?.get("loss")? * PIXELS as f64;
    assert!((4f64.ln()..3.0).contains(&bound), "{bound}");

    let drawn = vae.decoder.forward(&Random::new(0).normal([200, LATENT], 0.0, 1.0)?, &mut Context::inference())?;
    let shares = (drawn.expand_dims(1) - &bars)?.abs()?.max(-1)?.less(0.5)?.mean(0)?.to_vec::<f32>()?;
    assert!(shares.iter().all(|&share| share > 0.1), "{shares:?}");
    Ok(())
}
