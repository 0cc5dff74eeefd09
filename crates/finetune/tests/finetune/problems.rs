//! Regression and several labels, against the losses that `problems.py` found with `transformers`.

use serde_json::{Map, Value, from_value};
use tinsmith_finetune::models::{BertClassifier, ProblemType};
use tinsmith_finetune::train::callbacks::{Callback, Run};
use tinsmith_finetune::train::data::Dataset;
use tinsmith_finetune::train::tensor::Result;
use tinsmith_finetune::{FineTuner, scored_texts};
use tinsmith_tests::Processor;

use crate::{checkpoint, greatest_difference, load};

/// The mean loss so far, after each batch.
struct Means(Vec<f32>);

impl Callback for Means {
    fn on_batch_end(&mut self, run: &mut Run<'_>) -> Result<()> {
        self.0.push(run.scores()?.get("loss")? as f32);
        Ok(())
    }
}

fn cases() -> Map<String, Value> {
    serde_json::from_str(include_str!("problems.json")).unwrap()
}

fn start(name: &str, case: &Value) -> Result<(FineTuner<BertClassifier>, Dataset)> {
    let (source, number) = (checkpoint(name), |name: &str| case[name].as_f64().unwrap());
    let (tokenizer, texts) = (source.tokenizer()?, from_value::<Vec<String>>(case["texts"].clone()).unwrap());
    let texts = texts.iter().map(|text| tokenizer.encode(text)).collect::<Result<Vec<_>>>()?;
    let data = scored_texts(&tokenizer, &texts, &from_value::<Vec<Vec<f32>>>(case["targets"].clone()).unwrap())?;
    let problem_type =
        if case["problem_type"] == "regression" { ProblemType::Regression } else { ProblemType::MultiLabel };
    let tuner = FineTuner::new(load(&source)).problem_type(problem_type).batch_size(number("batch_size") as usize);
    Ok((tuner.learning_rate(number("learning_rate")).weight_decay(number("weight_decay")), data))
}

fn compare(name: &str, case: &Value, size: usize, recompute: bool) -> Result<()> {
    let ((tuner, data), mut ours) = (start(name, case)?, Means(Vec::new()));
    let mut tuner = tuner.micro_batch_size(size).recompute(recompute);
    tuner.fit(&data)?.epochs(1).shuffle(false).verbose(false).callback(&mut ours).run()?;
    let losses: Vec<f32> = from_value(case["losses"].clone()).unwrap();
    let theirs = Vec::from_iter((1..=losses.len()).map(|steps| losses[..steps].iter().sum::<f32>() / steps as f32));
    assert!(greatest_difference(&ours.0, &theirs) < 2e-5, "{name}, {size}: {:?} and {theirs:?}", ours.0);
    Ok(())
}

#[test]
fn ten_steps_follow_transformers_however_a_batch_is_split() -> Result<()> {
    cases().iter().try_for_each(|(name, case)| compare(name, case, 5, false).and(compare(name, case, 3, true)))
}

#[test]
fn a_regression_follows_transformers_on_the_gpu() {
    let name = "tasks/mpnet-classifier";
    Processor::Gpu.test(|_| compare(name, &cases()[name], 5, false));
}

#[test]
fn validation_scores_do_not_depend_on_the_batches() -> Result<()> {
    for ((name, case), metric) in cases().iter().zip(["val_binary_accuracy", "val_mean_absolute_error"]) {
        let scores = |size: usize| -> Result<Vec<f32>> {
            let (tuner, data) = start(name, case)?;
            let mut tuner = tuner.learning_rate(0.0).batch_size(size).micro_batch_size(4);
            let history = tuner.fit(&data)?.epochs(1).validation_data(&data).verbose(false).run()?;
            ["val_loss", metric].iter().map(|score| Ok(history.get(score)?[0] as f32)).collect()
        };
        assert!(greatest_difference(&scores(7)?, &scores(50)?) < 1e-5, "{name}");
    }
    Ok(())
}

#[test]
fn targets_that_do_not_fit_the_loss_or_the_head_are_refused() -> Result<()> {
    let source = checkpoint("bert");
    let tokenizer = source.tokenizer()?;
    let cases: [(_, &[f32], _); 3] = [
        (ProblemType::MultiLabel, &[0.0, 2.0, 1.0], "2 is not from 0 to 1"),
        (ProblemType::Regression, &[0.0, f32::NAN, 1.0], "NaN"),
        (ProblemType::Regression, &[1.0], "a sample has [1], and the model gives [3]"),
    ];
    for (problem_type, targets, words) in cases {
        let mut tuner = FineTuner::new(load::<BertClassifier>(&source)).problem_type(problem_type);
        let data = scored_texts(&tokenizer, &[tokenizer.encode("cat")?], &[targets]);
        let error = data.and_then(|data| tuner.fit(&data).map(drop)).unwrap_err();
        assert!(error.message().contains(words), "{error}");
    }
    Ok(())
}
