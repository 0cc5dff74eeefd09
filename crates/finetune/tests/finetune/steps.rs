//! The losses of ten steps, against those that `steps.py` found with `transformers`.

use serde_json::{Map, Value, json};
use tinsmith_finetune::models::{Architecture, BertClassifier, LanguageModel};
use tinsmith_finetune::train::callbacks::{Callback, Run};
use tinsmith_finetune::train::data::Dataset;
use tinsmith_finetune::train::tensor::Result;
use tinsmith_finetune::{FineTuner, labelled_texts, running_text};
use tinsmith_tests::Processor;

use crate::{checkpoint, greatest_difference, load};

/// The micro-batches' size, and whether to recompute.
type Way = (usize, bool);

/// Each batch's loss, from the running mean.
#[derive(Default)]
struct Losses {
    /// How many labels each batch has.
    counts: Vec<f64>,
    each: Vec<f32>,
    sum: f64,
}

impl Callback for Losses {
    fn on_batch_end(&mut self, run: &mut Run<'_>) -> Result<()> {
        let counts = &self.counts[..run.batch()];
        let sum = run.scores()?.get("loss")? * counts.iter().sum::<f64>();
        self.each.push(((sum - std::mem::replace(&mut self.sum, sum)) / counts[run.batch() - 1]) as f32);
        Ok(())
    }
}

fn train(model: impl Architecture, data: &Dataset, case: &Value, (size, recompute): Way) -> Vec<f32> {
    let number = |name: &str| case[name].as_f64().unwrap();
    let tuner = FineTuner::new(model).batch_size(number("batch_size") as usize);
    let tuner = tuner.learning_rate(number("learning_rate")).weight_decay(number("weight_decay"));
    let mut tuner = tuner.micro_batch_size(size).recompute(recompute);
    let labels = data.batches(number("batch_size") as usize).map(|batch| batch.unwrap().y.to_vec::<i32>().unwrap());
    let counts = labels.map(|labels| labels.iter().filter(|&&label| label >= 0).count() as f64).collect();
    let mut losses = Losses { counts, ..Losses::default() };
    tuner.fit(data).unwrap().epochs(1).shuffle(false).verbose(false).callback(&mut losses).run().unwrap();
    assert_eq!(tuner.split().map(|split| (split.micro_batch_size, split.recompute)), Some((size, recompute)));
    losses.each
}

fn compare(cases: &str, way: Way, tolerance: f32) {
    for (name, case) in serde_json::from_str::<Map<_, _>>(cases).unwrap() {
        let (source, list) = (checkpoint(&name), |name: &str| case[name].as_array().unwrap().iter());
        let tokenizer = source.tokenizer().unwrap();
        let ours = if let Some(text) = case["text"].as_str() {
            let tokenizer = tokenizer.with_max_length(case["max_length"].as_u64().unwrap() as usize).unwrap();
            train(load::<LanguageModel>(&source), &running_text(&tokenizer, text).unwrap(), &case, way)
        } else {
            let texts = Vec::from_iter(list("texts").map(|text| tokenizer.encode(text.as_str().unwrap()).unwrap()));
            let classes = Vec::from_iter(list("labels").map(|label| label.as_u64().unwrap() as usize));
            train(load::<BertClassifier>(&source), &labelled_texts(&tokenizer, &texts, &classes).unwrap(), &case, way)
        };
        let theirs = Vec::from_iter(list("losses").map(|loss| loss.as_f64().unwrap() as f32));
        let difference = greatest_difference(&ours, &theirs);
        println!("{name}, {way:?}: the losses differ by at most {difference:e}\n  {ours:?}\n  {theirs:?}");
        assert!(difference < tolerance);
    }
}

const CASES: &str = include_str!("steps.json");

#[test]
fn ten_steps_follow_transformers_however_a_batch_is_split() {
    for (size, recompute) in [(5, false), (1, false), (3, true)] {
        compare(CASES, (size, recompute), 1e-4);
    }
}

#[test]
fn ten_steps_follow_transformers_on_the_gpu() {
    Processor::Gpu.test(|_| {
        let gpt2 = &serde_json::from_str::<Value>(CASES).unwrap()["gpt2"];
        compare(&json!({ "gpt2": gpt2 }).to_string(), (5, false), 1e-4);
        Ok(())
    });
}

#[test]
#[ignore = "`steps.py` runs it with a real checkpoint"]
fn ten_steps_of_a_real_checkpoint_follow_transformers() {
    let cases = std::fs::read_to_string(std::env::var("TINSMITH_CASES").unwrap()).unwrap();
    compare(&cases, (8, false), 1e-3);
}
