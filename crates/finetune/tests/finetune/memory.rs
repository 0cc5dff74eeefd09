//! What a memory limit changes, and what it must not.

use tinsmith_cpu::{Cpu, CpuOptions};
use tinsmith_finetune::models::{BertClassifier, ResNet, TransformerConfig};
use tinsmith_finetune::train::layers::set_seed;
use tinsmith_finetune::train::tensor::{Bytes, Device, ErrorKind, Module, Result};
use tinsmith_finetune::{FineTuner, Split};

use crate::{checkpoint, greatest_difference, images, load, tokens, weights};

struct Outcome {
    split: Split,
    losses: Vec<f32>,
    weights: Vec<Vec<f32>>,
    peak: usize,
    in_use: usize,
}

fn model(dropout: f32) -> BertClassifier {
    let mut config = TransformerConfig::bert_base();
    (config.vocabulary, config.max_length, config.width, config.inner_width) = (16, 128, 32, 128);
    (config.heads, config.layers, config.dropout, config.attention_dropout) = (2, 10, dropout, dropout);
    set_seed(0);
    BertClassifier::new(&config, 3).unwrap()
}

/// On a device whose limit and counters no other test shares.
fn train(limit: Option<usize>, dropout: f32, forced: Option<Split>) -> Result<Outcome> {
    let device = Device::from_backend(Cpu::new(&CpuOptions::default()));
    device.set_memory_limit(limit.map(Bytes));
    device.scope(|| {
        let (data, mut tuner) = (tokens(7, 128), FineTuner::new(model(dropout)).batch_size(7).learning_rate(1e-3));
        if let Some(split) = forced {
            tuner = tuner.micro_batch_size(split.micro_batch_size).recompute(split.recompute);
        }
        let history = tuner.fit(&data)?.epochs(2).validation_data(&data).verbose(false).run()?;
        let losses = [history.get("loss")?, history.get("val_loss")?].concat().iter().map(|&x| x as f32).collect();
        let (split, weights) = (tuner.split().unwrap(), weights(&tuner.finish()?));
        Ok(Outcome { split, losses, weights, peak: device.usage().peak_held_bytes, in_use: device.usage().peak_bytes })
    })
}

#[test]
fn a_tenth_of_the_limit_stays_free_if_that_costs_little() {
    let mut way = train(None, 0.0, None).unwrap().split;
    // Seven parts of 1 are little slower than two of 4. The way that takes the least memory may take it all.
    for (size, recompute, chosen) in [(4, false, 1), (7, true, 7)] {
        (way.micro_batch_size, way.recompute) = (size, recompute);
        let needed = train(None, 0.0, Some(way)).unwrap().in_use;
        let limited = train(Some(needed + needed / 50), 0.0, None).unwrap();
        assert_eq!((limited.split.micro_batch_size, limited.split.recompute), (chosen, recompute));
    }
}

#[test]
fn a_tighter_limit_brings_micro_batches_and_then_recomputation_with_the_same_losses() {
    let free = train(None, 0.0, None).unwrap();
    assert_eq!((free.split.micro_batch_size, free.split.recompute), (7, false));
    let (mut limit, mut splits) = (free.peak / 3, Vec::new());
    let error = loop {
        match train(Some(limit), 0.0, None) {
            Ok(limited) => {
                assert!(limited.peak <= limit && greatest_difference(&limited.losses, &free.losses) < 1e-5);
                splits.push(limited.split);
            }
            Err(error) => break error,
        }
        limit = limit / 4 * 3;
    };
    assert!(splits[0].micro_batch_size < 7 && !splits[0].recompute && splits.last().unwrap().recompute, "{splits:?}");
    assert!(error.kind() == ErrorKind::Memory && error.message().contains("does not fit"), "{error}");
}

#[test]
fn the_ways_that_were_tried_leave_no_trace() {
    let searched = train(Some(12 << 20), 0.1, None).unwrap();
    assert!(searched.split.micro_batch_size < 4);
    assert_eq!(searched.weights, train(None, 0.1, Some(searched.split)).unwrap().weights);

    let model = model(0.1);
    let (before, mut tuner) = (weights(&model), FineTuner::new(model).micro_batch_size(2));
    let error = tuner.fit(&tokens(4, 8)).unwrap().batch_size(3).verbose(false).run().unwrap_err();
    assert!(error.message().contains("give it to the `FineTuner`"), "{error}");
    assert_eq!(weights(&tuner.finish().unwrap()), before);
}

#[test]
fn a_run_with_lora_resumes_under_a_limit_that_holds_the_frozen_table_once() -> Result<()> {
    let (device, folder) = (Device::from_backend(Cpu::new(&CpuOptions::default())), tempfile::tempdir()?);
    device.set_memory_limit(Some(Bytes(1536 << 10)));
    let mut config = TransformerConfig::bert_base();
    (config.vocabulary, config.max_length, config.width, config.inner_width) = (1 << 15, 8, 8, 8);
    (config.heads, config.layers) = (2, 1);
    device.scope(|| {
        let (data, mut tuner) = (tokens(4, 8), FineTuner::new(BertClassifier::new(&config, 3)?).lora(2));
        for epochs in [1, 2] {
            let history =
                tuner.fit(&data)?.epochs(epochs).verbose(false).checkpoint(folder.path()).resume(true).run()?;
            assert_eq!(history.get("loss")?.len(), epochs);
        }
        Ok(())
    })
}

#[test]
fn batch_norms_keep_their_statistics_so_that_micro_batches_change_nothing() {
    let [whole, split] = [7, 4].map(|size| {
        let model: ResNet = load(&checkpoint("resnet-basic"));
        let statistics = Vec::from_iter(model.params().into_iter().filter(|param| !param.is_trainable()));
        let (before, mut tuner) =
            (weights(&statistics), FineTuner::new(model).learning_rate(0.01).micro_batch_size(size));
        let losses = tuner.fit(&images(7)).unwrap().verbose(false).run().unwrap().get("loss").unwrap();
        tuner.finish().unwrap();
        assert!(weights(&statistics) == before && !statistics[0].is_frozen() && losses[2] < losses[0]);
        Vec::from_iter(losses.iter().map(|&loss| loss as f32))
    });
    assert!(greatest_difference(&whole, &split) < 1e-5);
}
