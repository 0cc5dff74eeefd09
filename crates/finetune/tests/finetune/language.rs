//! What a language model is shown, and how its tokens count.

use tinsmith_finetune::models::{LanguageModel, Sampling, Stop};
use tinsmith_finetune::train::data::{Array, Dataset};
use tinsmith_finetune::train::layers::{Context, Layer};
use tinsmith_finetune::train::tensor::Result;
use tinsmith_finetune::{FineTuner, running_text, separate_texts};

use crate::{checkpoint, load, tokens};

#[test]
fn the_loss_is_the_mean_over_the_tokens_whatever_the_batch_size() -> Result<()> {
    let (source, x, lengths) = (checkpoint("gpt2"), tokens(4, 12), [12, 12, 3, 0]);
    let labels = (0..48).map(|at| if at % 12 < lengths[at / 12] { at as i32 * 5 } else { -1 });
    let labels = Vec::from_iter(labels);
    let data = Dataset::new(x.x(), Array::from_vec(labels.clone(), [4, 12])?)?;
    let logits = load::<LanguageModel>(&source).forward(&x.x().rows(0..4)?, &mut Context::inference())?;
    let (width, logits) = (logits.dim(-1)?, logits.to_vec::<f64>()?);
    let each = logits.chunks(width).zip(labels).filter(|&(_, label)| label >= 0);
    let total: f64 = each.map(|(row, label)| row.iter().map(|x| x.exp()).sum::<f64>().ln() - row[label as usize]).sum();
    for size in 1..=4 {
        let mut tuner = FineTuner::new(load::<LanguageModel>(&source)).batch_size(size).learning_rate(0.0);
        let history = tuner.fit(&data)?.epochs(1).validation_data(&data).verbose(false).run()?;
        for name in ["loss", "val_loss"] {
            assert!((history.get(name)?[0] - total / 27.0).abs() < 1e-4, "{name} in batches of {size}");
        }
    }
    Ok(())
}

#[test]
fn a_model_that_is_tuned_on_separate_texts_stops_where_they_do() -> Result<()> {
    let source = checkpoint("gpt2");
    let tokenizer = source.tokenizer()?;
    let tokenizer = tokenizer.clone().with_max_length(tokenizer.encode_whole("Far? No.")?.len() + 1)?;
    let data = separate_texts(&tokenizer, &["Far? No."; 8], source.end_token()?)?;
    let mut tuner = FineTuner::new(load::<LanguageModel>(&source)).learning_rate(0.03);
    tuner.fit(&data)?.epochs(100).verbose(false).run()?;
    let model = tuner.finish()?;
    let mut generation = model.generate(&tokenizer.encode_whole("Far?")?, 10, &Sampling::greedy())?;
    assert_eq!(tokenizer.decode(&generation.by_ref().collect::<Result<Vec<_>>>()?)?, " No.");
    assert_eq!(generation.stop(), Some(Stop::EndOfText));
    Ok(())
}

#[test]
fn a_start_token_stands_once_however_long_the_text() -> Result<()> {
    let tokenizer = checkpoint("llama").tokenizer()?;
    let [start] = tokenizer.encode_whole("")?[..] else { panic!("it adds no start token") };
    let data = running_text(&tokenizer, &"the cat sat\n".repeat(23_000))?;
    let tokens = data.x().rows(0..data.len())?.to_vec::<u32>()?;
    assert_eq!(Vec::from_iter((0..tokens.len() - tokenizer.max_length()).filter(|&at| tokens[at] == start)), [0]);
    Ok(())
}
