//! Programs made at random from seeds: of several stages, with state, draws, slices and branches.

use tinsmith_tensor::{AttentionOptions, Device, Param, Program, Random, Result, Tensor, cond};

use crate::{bits, bits_of, normal, on_every_device};

const SHAPE: [usize; 2] = [3, 3];

/// The same seed does the same operations at every call.
fn step(seed: u64, inputs: &[Tensor], params: &[Param], draws: &mut Random) -> Result<Vec<Tensor>> {
    let mut choices = Random::new(seed);
    let mut below = |limit: usize| (choices.next_u64() % limit as u64) as usize;
    let mut values = inputs.to_vec();
    for _ in 0..4 + below(12) {
        let [a, b] = [(); 2].map(|()| values[below(values.len())].clone());
        let param = &params[below(params.len())];
        let value = match below(13) {
            0 => (a + param.value())?,
            1 => (a * b)?.tanh()?,
            2 => (a.matmul(&b.transpose()?)? * 0.3)?.sin()?,
            3 => a.softmax(below(2))?,
            4 => a.dropout(0.4, draws)?,
            5 => (a + draws.normal(SHAPE, 0.0, 0.1)?)?,
            6 => Tensor::concat([&a.slice(0, 1..)?, &b.flip(1)?.slice(0, ..1)?], 0)?,
            7 => param.assign(&a).map(|()| param.value())?,
            8 => Device::current().flush().map(|()| a)?,
            9 => (a - Tensor::from_vec(vec![0.5, -1.0, 2.0], [3])?)?,
            10 => a.gather(&b.argmax(1)?, 0)?,
            11 => {
                let (heads, options) = (a.reshape([1, 3, 1, 3])?, AttentionOptions::new().dropout(0.3, draws));
                heads.attention(&heads, &heads, &options.force_tiled(below(2) == 0))?.reshape(SHAPE)?
            }
            _ => {
                let halve = || param.assign(&(param.value() * 0.5)?).map(|()| vec![a.clone()]);
                cond(&a.sum(..)?.greater(0.0)?, halve, || Ok(vec![(&b + 1.0)?]))?.remove(0)
            }
        };
        values.push(value);
    }
    params[0].assign(&(&values[values.len() - 1] + params[0].value())?.tanh()?)?;
    let outputs = (0..below(4)).map(|_| values[below(values.len())].clone()).collect();
    drop(values);
    Device::current().flush().map(|()| outputs)
}

#[test]
fn a_replay_gives_the_bits_of_the_eager_loop() {
    on_every_device(|| {
        // A GPU has a new shader to compile for nearly every stage.
        for seed in 0..if Device::current().is_gpu() { 12 } else { 400 } {
            let all = normal([20, 3], seed)?;
            let batch = |at: usize| Ok(vec![all.slice(0, at..at + 3)?, normal(SHAPE, at as u64)?]);
            let batches = (0..6).map(batch).collect::<Result<Vec<_>>>()?;
            let run = |replays: bool| {
                let params = (0..3).map(|at| Param::new(normal(SHAPE, 100 + at)?)).collect::<Result<Vec<_>>>()?;
                let mut draws = Random::new(seed);
                let mut step = |inputs: &[Tensor]| step(seed, inputs, &params, &mut draws);
                let outputs = match replays {
                    true => Program::capture(&batches[1], step)?.run_each(&batches)?,
                    false => batches.iter().map(|batch| step(batch)).collect::<Result<_>>()?,
                };
                Result::<_>::Ok((
                    outputs.concat().iter().map(bits).collect::<Result<Vec<_>>>()?,
                    bits_of(&params)?,
                    draws,
                ))
            };
            assert_eq!(run(false)?, run(true)?, "seed {seed}");
        }
        Ok(())
    });
}
