//! Draws against SciPy's distribution functions: see `make_mathematics.py`.

use tinsmith_tensor::{DType, Program, Random, Result, Tensor};

use crate::fixture::arrays;
use crate::vector;

const DRAWS: usize = 40_000;

/// Each share of the draws must be within 4.5 standard deviations of its probability.
#[track_caller]
fn assert_likely(name: &str, shares: &Tensor, probabilities: &[f32]) -> Result<()> {
    assert_eq!(shares.size(), probabilities.len());
    for (at, (share, p)) in shares.to_vec::<f32>()?.into_iter().zip(probabilities).enumerate() {
        assert!((share - p).abs() <= 4.5 * (p * (1.0 - p) / DRAWS as f32).sqrt(), "{name} [{at}]: {share} for {p}");
    }
    Ok(())
}

#[test]
fn draws_follow_their_distributions() -> Result<()> {
    let (fixture, mut random) = (arrays(include_str!("mathematics.txt")), Random::new(1));
    for name in ["gamma", "beta", "binomial"] {
        let [parameters, points, levels] =
            ["parameters", "points", "levels"].map(|part| &fixture[&*format!("draws: {name} {part}")]);
        let (given, shape) = (parameters.tensor().unstack(0)?, [points.shape[0], DRAWS]);
        let draws = match name {
            "gamma" => random.gamma(shape, &given[0])?,
            "beta" => random.beta(shape, &given[0], &given[1])?,
            _ => random.binomial(shape, &given[0], &given[1])?,
        };
        assert!((draws.is_finite()? & draws.greater_equal(0))?.all(..)?.item::<bool>()?);
        let shares = draws.expand_dims(1)?.less_equal(points.tensor().expand_dims(2))?.mean(2)?;
        assert_likely(name, &shares, &levels.elements)?;
    }
    Ok(())
}

#[test]
fn classes_are_drawn_by_their_softmax() -> Result<()> {
    // One group, two levels of groups and three, with classes that can never be drawn in between.
    for classes in [5, 70, 1100] {
        let mut probabilities = vec![0.0; 2 * classes];
        for (at, p) in [(0, 0.1), (2, 0.6), (classes - 1, 0.3), (classes + 1, 0.99), (2 * classes - 2, 0.01)] {
            probabilities[at] = p;
        }
        let logits = (vector(&probabilities)?.reshape([2, classes])?.log()? + 50.0)?;
        let drawn = Random::new(2).categorical(&logits, DRAWS)?;
        assert_eq!((drawn.dtype(), drawn.shape()), (DType::I32, &[2, DRAWS][..]));
        let at = (drawn + vector(&[0, classes])?.expand_dims(1))?;
        let counts = Tensor::zeros([2 * classes])?.scatter_add(&at, &at.ones_like(), 0)?;
        assert_likely("categorical", &(counts / DRAWS as f32)?, &probabilities)?;
    }
    Ok(())
}

#[test]
fn extreme_parameters() -> Result<()> {
    let mut random = Random::new(3);
    let certain = random.binomial([4], vector(&[7, 7, 0, 500])?, vector(&[0f32, 1.0, 0.5, 1.0])?)?;
    assert_eq!(certain.to_vec::<f32>()?, [0.0, 7.0, 0.0, 500.0]);
    // Both gamma draws underflow, and the result is as good as a coin.
    let coins = random.beta([DRAWS], 1e-6, 3e-6)?;
    assert_likely("beta", &coins.mean(..)?, &[0.25])?;
    let bad = vector(&[-1.0, f32::NAN, f32::INFINITY])?;
    for draws in [random.gamma([3], &bad)?, random.beta([3], 1, &bad)?, random.binomial([3], &bad, 0.5)?] {
        assert_eq!(draws.is_nan()?.to_vec::<bool>()?, [true; 3]);
    }
    assert_eq!(random.gamma([0, 2], 1)?.shape(), [0, 2]);
    assert_eq!(random.categorical(&Tensor::zeros([0, 40])?, 3)?.shape(), [0, 3]);
    Ok(())
}

#[test]
fn a_program_replays_the_draws_and_the_slices_that_eager_code_gives() -> Result<()> {
    let step = |random: &mut Random, inputs: &[Tensor]| {
        let alpha = vector(&[0.5f32, 1.0, 2.0, 30.0, 4.0])?.slice_at(0, &inputs[0], 3)?;
        let classes = random.categorical(&alpha.log()?, 3)?;
        let (gamma, beta) = (random.gamma([3], &alpha)?, random.beta([3], &alpha, 2)?);
        let scattered = gamma.scatter_max(&classes, &beta, 0)?;
        Ok(vec![random.binomial([3], 100, &beta)?, scattered.rfft(None)?.0])
    };
    let (mut eager, mut captured) = (Random::new(4), Random::new(4));
    let program = Program::capture(&[vector(&[0])?], |inputs| step(&mut captured, inputs))?;
    for start in [2, 0, 1, 1] {
        let inputs = [vector(&[start])?];
        for (got, want) in program.run(&inputs)?.iter().zip(step(&mut eager, &inputs)?) {
            assert_eq!(got.to_vec::<f32>()?, want.to_vec::<f32>()?);
        }
    }
    Ok(())
}
