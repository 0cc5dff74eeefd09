//! Learning answers: which tokens count, against what `make_adapters.py` had `transformers` find, and what is kept.

use std::fs;
use std::path::Path;

use serde_json::{Value, from_value, json};
use tempfile::TempDir;
use tinsmith_finetune::models::{
    Architecture, Chat, LanguageModel, Message, Pretrained, Sampling, Stop, TransformerConfig,
};
use tinsmith_finetune::train::data::{Array, Dataset};
use tinsmith_finetune::train::layers::{Precision, set_seed};
use tinsmith_finetune::train::tensor::{DType, Module, Result};
use tinsmith_finetune::{Example, Examples, FineTuner};
use tinsmith_tests::Processor;

use crate::{checkpoint, greatest_difference, load, weights};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../models/tests/models/fixtures");

fn json_in(name: &str) -> Value {
    serde_json::from_slice(&fs::read(Path::new(FIXTURES).join(name)).unwrap()).unwrap()
}

fn gather(source: &Pretrained, max_length: usize, all: &[Example]) -> Result<Examples> {
    let tokenizer = source.tokenizer()?.with_max_length(max_length)?;
    let mut examples = Examples::new(source, &tokenizer, source.chat_template(&tokenizer)?)?;
    all.iter().try_for_each(|example| examples.add(example)).map(|()| examples)
}

fn three_conversations() -> Result<Dataset> {
    let lines = json_in("adapters/conversations.json")["lines"].take();
    let all = lines.as_array().unwrap().iter().map(|line| Example::from_json(&line.to_string()));
    let examples = gather(&checkpoint("chat/model"), 400, &all.collect::<Result<Vec<_>>>()?)?;
    assert_eq!(examples.targets(), 59);
    examples.dataset()
}

/// Each sample's inputs and labels, up to the last label that counts.
fn samples(data: &Dataset) -> Result<Vec<[Vec<i32>; 2]>> {
    let sample = |row: usize| {
        let [inputs, labels] = [data.x(), data.y()].map(|all| all.rows(row..row + 1)?.to_vec::<i32>());
        let (inputs, labels) = (inputs?, labels?);
        let length = labels.iter().rposition(|&label| label >= 0).unwrap() + 1;
        Ok([inputs[..length].into(), labels[..length].into()])
    };
    (0..data.len()).map(sample).collect()
}

/// Each sample in the tokenizer's own pieces, with brackets around what counts.
fn shown(examples: &Examples) -> Result<Vec<String>> {
    let vocabulary = json_in("chat/model/tokenizer.json")["model"]["vocab"].take();
    let piece = |token: i32| vocabulary.as_object().unwrap().iter().find(|(_, id)| **id == token).unwrap().0;
    let show = |[inputs, labels]: [Vec<i32>; 2]| {
        let counted =
            |at: usize| if labels[at] < 0 { piece(inputs[at + 1]).clone() } else { format!("[{}]", piece(labels[at])) };
        let text = piece(inputs[0]).clone() + &String::from_iter((0..labels.len()).map(counted));
        text.replace("][", "").replace('▁', " ").replace("<0x0A>", "\n")
    };
    Ok(samples(&examples.dataset()?)?.into_iter().map(show).collect())
}

/// The instruct model's settings and tokenizer, with another template or none, and these end tokens.
fn variant(template: Option<&str>, end_tokens: &[u32]) -> Result<TempDir> {
    let copy = TempDir::new()?;
    for name in ["config.json", "tokenizer.json", "tokenizer_config.json"] {
        fs::copy(Path::new(FIXTURES).join("chat/model").join(name), copy.path().join(name))?;
    }
    fs::write(copy.path().join("generation_config.json"), json!({ "eos_token_id": end_tokens }).to_string())?;
    if let Some(name) = template {
        let templates = json_in("chat/expected.json")["templates"].take();
        fs::write(copy.path().join("chat_template.jinja"), templates[name]["template"].as_str().unwrap())?;
    }
    Ok(copy)
}

fn far() -> Example {
    Example::Completion { prompt: "Is it far?".into(), completion: " No.".into() }
}

#[test]
fn the_tokens_and_the_targets_are_those_of_transformers() -> Result<()> {
    let expected = json_in("adapters/conversations.json");
    for (at, [inputs, labels]) in samples(&three_conversations()?)?.into_iter().enumerate() {
        let [tokens, targets] =
            ["tokens", "labels"].map(|key| from_value::<Vec<i32>>(expected[key][at].clone()).unwrap());
        assert!(tokens.starts_with(&inputs) && !inputs[1..].contains(&1));
        assert_eq!(labels, Vec::from_iter(targets[1..=labels.len()].iter().map(|&label| label.max(-1))));
    }
    Ok(())
}

#[test]
fn each_answer_is_learned_after_the_tokens_that_it_is_generated_after_and_has_an_end() -> Result<()> {
    let turns =
        [Message::user("a"), Message::assistant("<think>b</think>c"), Message::user("d"), Message::assistant("s")];
    let talk = Example::Messages(turns.to_vec());
    let instructed = Example::Messages([&[Message::system("x")], &turns[2..], &[Message::user("unanswered")]].concat());
    let shown = |template, end_tokens: &[u32], example: &Example| {
        let folder = variant(template, end_tokens)?;
        shown(&gather(&Pretrained::open(&folder)?, 400, std::slice::from_ref(example))?)
    };
    let [first, second] = ["a", "d"].map(|words| format!("<|turn|>user\n{words}<|end|>\n<|turn|>assistant\n"));
    assert_eq!(
        shown(Some("plain"), &[2, 4], &talk)?,
        [format!("<s>{first}[<think>b</think>c<|end|>]\n{second}[s<|end|>]")]
    );
    let apart = [format!("<s>{first}[<think>b</think>c<|end|>]"), format!("<s>{first}c<|end|>{second}[s<|end|>]")];
    assert_eq!(shown(Some("rewriting"), &[2, 4], &talk)?, apart);
    assert_eq!(shown(Some("strict"), &[2], &talk)?, ["<s><|turn|>a:[ <think>b</think>c</s>]<|turn|>d:[ s</s>]"]);
    assert_eq!(shown(Some("strict"), &[2], &instructed)?, ["<s><|turn|>x: d:[ s</s>]"]);

    let asked = "<s><|turn|>user\nIs it far?<|end|>\n<|turn|>assistant\n";
    assert_eq!(shown(Some("plain"), &[2], &far())?, [format!("{asked}[ No.<|end|></s>]")]);
    assert_eq!(shown(None, &[2], &far())?, ["<s>Is it far?[ No.</s>]"]);
    for text in ["No.", "<s>No.</s>"] {
        assert_eq!(shown(Some("plain"), &[2], &Example::Text(text.into()))?, ["<s>[No.</s>]"]);
    }
    assert!(shown(None, &[2], &talk).unwrap_err().message().contains("needs a chat template"));
    Ok(())
}

#[test]
fn a_long_sample_is_cut_with_no_false_end_or_is_left_out() -> Result<()> {
    let (folder, long) = (variant(None, &[2])?, Example::Completion { prompt: "a".repeat(20), completion: "b".into() });
    let source = Pretrained::open(&folder)?;
    let examples = gather(&source, 12, &[far(), long.clone()])?;
    assert_eq!(shown(&examples)?, ["<s>Is it far?[ N]"]);
    assert!(matches!(&examples.notes()[..], [cut, out] if cut.contains("cut to 12") && out.contains("left out")));
    assert!(gather(&source, 12, &[long])?.dataset().unwrap_err().message().contains("first 12 tokens"));
    Ok(())
}

#[test]
fn every_token_counts_equally_however_a_batch_is_split() -> Result<()> {
    let (data, expected) = (three_conversations()?, json_in("adapters/conversations.json")["loss"].as_f64().unwrap());
    let tuner = || FineTuner::new(load::<LanguageModel>(&checkpoint("chat/model")));
    for size in 1..=3 {
        let mut tuner = tuner().batch_size(size).learning_rate(0.0);
        let history = tuner.fit(&data)?.epochs(1).validation_data(&data).verbose(false).run()?;
        assert!((history.get("val_loss")?[0] - expected).abs() < 1e-4, "in batches of {size}");
    }
    let losses =
        |size| tuner().micro_batch_size(size).learning_rate(0.01).fit(&data)?.verbose(false).run()?.get("loss");
    let (whole, in_parts) = (losses(3)?, losses(1)?);
    assert!((whole[0] - expected).abs() < 1e-4 && whole[2] < 0.9 * whole[0], "{whole:?}");
    assert!(whole.iter().zip(&in_parts).all(|(a, b)| (a - b).abs() < 1e-3), "{whole:?} and {in_parts:?}");
    Ok(())
}

#[test]
fn a_model_learns_to_stop_though_its_end_token_is_the_padding() -> Result<()> {
    let source = checkpoint("chat/model");
    let mut all = vec![far(); 7];
    all.push(Example::Completion { prompt: "How far, then?".into(), completion: "Very far indeed.".into() });
    let data = gather(&source, 400, &all)?.dataset()?;
    let mut tuner = FineTuner::new(load::<LanguageModel>(&source)).learning_rate(0.03);
    tuner.fit(&data)?.epochs(40).verbose(false).run()?;
    let (model, template) = (tuner.finish()?, source.chat_template(&source.tokenizer()?)?.unwrap());
    let reply = Chat::new(&model, &template).reply("Is it far?", 20, &Sampling::greedy(), |_| Ok(()))?;
    assert_eq!((&*reply.text, reply.stop), (" No.", Stop::EndOfText));
    Ok(())
}

#[test]
fn an_adapter_on_a_base_in_bf16_survives_saving_apart_and_merged() -> Result<()> {
    let (data, source) = (three_conversations()?, checkpoint("chat/model").with_dtype(DType::BF16)?);
    let score = |model: LanguageModel| -> Result<f64> {
        let mut tuner = FineTuner::new(model).learning_rate(0.0);
        Ok(tuner.fit(&data)?.epochs(1).validation_data(&data).verbose(false).run()?.get("val_loss")?[0])
    };
    assert!(score(load(&source)).unwrap_err().message().contains("f32"));
    let mut tuner = FineTuner::new(load::<LanguageModel>(&source)).lora(8).learning_rate(2e-5);
    let last = tuner.fit(&data)?.epochs(3).validation_data(&data).verbose(false).run()?.get("val_loss")?[2];
    let gain = score(load(&checkpoint("chat/model")))? - last;
    assert!(gain > 1e-3, "{gain}");

    let (mut model, [apart, merged]) = (tuner.finish_unmerged(), [TempDir::new()?, TempDir::new()?]);
    assert_eq!(model.params()[0].value().dtype(), DType::BF16);
    source.save_adapter(&model, &apart)?;
    model.merge_lora()?;
    source.save(&model, &merged)?;
    for source in [checkpoint("chat/model").with_adapter(&apart)?, Pretrained::open(&merged)?] {
        assert!((score(load(&source))? - last).abs() < gain / 50.0);
    }
    Ok(())
}

#[test]
fn lora_on_a_base_in_bf16_learns_on_the_gpu() {
    Processor::Gpu.test(|_| {
        let (data, source) = (three_conversations()?, checkpoint("chat/model").with_dtype(DType::BF16)?);
        let mut tuner =
            FineTuner::new(load::<LanguageModel>(&source)).lora(4).learning_rate(0.02).precision(Precision::MixedBF16);
        let losses = tuner.fit(&data)?.epochs(4).shuffle(false).verbose(false).run()?.get("loss")?;
        let expected = json_in("adapters/conversations.json")["loss"].as_f64().unwrap();
        assert!((losses[0] - expected).abs() < 0.1 && losses[3] < 0.95 * losses[0], "{losses:?}");
        Ok(())
    });
}

#[test]
fn the_logits_of_a_large_vocabulary_are_never_held_whole() -> Result<()> {
    const VOCABULARY: usize = 1 << 18;
    let mut config = TransformerConfig::gpt2();
    (config.vocabulary, config.width, config.inner_width, config.heads, config.layers) = (VOCABULARY, 4, 4, 1, 1);
    (config.dropout, config.attention_dropout) = (0.0, 0.0);
    let tokens = |label: fn(i32) -> i32| Array::from_vec((0..360).map(label).collect(), [6, 60]);
    let data = Dataset::new(tokens(|at| at % 7)?, tokens(|at| if at % 5 == 0 { -1 } else { at % 7 * 1000 })?)?;
    // One sample's logits are few enough to be made at once.
    let [in_chunks, whole] = [6, 1].map(|size| {
        let device = Processor::Cpu.open()?;
        set_seed(0);
        let tuner = FineTuner::new(device.scope(|| LanguageModel::new(&config))?).micro_batch_size(size);
        let mut tuner = tuner.lora(2).learning_rate(0.01);
        let loss = tuner.fit(&data)?.epochs(1).shuffle(false).verbose(false).run()?.get("loss")?[0];
        assert_eq!(tuner.split().map(|split| split.micro_batch_size), Some(size));
        Result::<_>::Ok((loss, device.usage().peak_bytes, weights(&tuner.finish()?).concat()))
    });
    let (in_chunks, whole) = (in_chunks?, whole?);
    assert!(in_chunks.1 < 360 * VOCABULARY * 4 / 2, "{}", in_chunks.1);
    assert!((in_chunks.0 - whole.0).abs() < 1e-4 && greatest_difference(&in_chunks.2, &whole.2) < 1e-4);
    Ok(())
}
