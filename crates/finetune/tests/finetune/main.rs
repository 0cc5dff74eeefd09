//! Fine-tuning of the tiny checkpoints in `tinsmith-models`.

mod conversations;
mod language;
mod lora;
mod memory;
mod problems;
mod quantized;
mod resuming;
mod steps;

use std::path::Path;

use tinsmith_finetune::models::{Architecture, Pretrained};
use tinsmith_finetune::train::data::{Array, Dataset};
use tinsmith_finetune::train::layers::set_seed;
use tinsmith_finetune::train::tensor::{Module, Random};

/// With dropout off. A whole path names any other folder.
fn checkpoint(name: &str) -> Pretrained {
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("../models/tests/models/fixtures");
    Pretrained::open(fixtures.join(name)).unwrap().with_dropout(0.0)
}

fn load<M: Architecture>(source: &Pretrained) -> M {
    set_seed(0);
    source.load().unwrap().model
}

/// Random tokens, which are of the class 0, 1 or 2 by their first.
fn tokens(samples: usize, length: usize) -> Dataset {
    let mut random = Random::new(1);
    let tokens = Vec::from_iter((0..samples * length).map(|_| 5 + (random.next_u64() % 6) as i32));
    let classes = Vec::from_iter(tokens.chunks(length).map(|sample| sample[0] % 3));
    Dataset::new(Array::from_vec(tokens, [samples, length]).unwrap(), classes).unwrap()
}

/// Noise, in which the colour of the class is the brightest.
fn images(samples: usize) -> Dataset {
    let pixel = |at: usize| (at * 7919 % 101) as f32 / 101.0 + f32::from(at % 3 == at / 768 % 3);
    let images = Array::from_vec((0..samples * 768).map(pixel).collect(), [samples, 16, 16, 3]).unwrap();
    Dataset::new(images, Vec::from_iter((0..samples).map(|sample| sample % 3))).unwrap()
}

fn weights(model: &impl Module) -> Vec<Vec<f32>> {
    model.params().iter().map(|weight| weight.value().to_vec().unwrap()).collect()
}

fn greatest_difference(a: &[f32], b: &[f32]) -> f32 {
    assert_eq!(a.len(), b.len());
    a.iter().zip(b).map(|(a, b)| (a - b).abs()).max_by(f32::total_cmp).unwrap()
}
