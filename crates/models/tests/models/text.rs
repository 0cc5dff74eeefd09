//! Truncation, batches and streamed text.

use std::collections::BTreeSet;
use std::fs;

use tinsmith_models::layers::tensor::{Error, ErrorKind, Result};
use tinsmith_models::layers::{Context, Layer};
use tinsmith_models::{BertClassifier, Pretrained, Tokenizer};

use crate::{fixture, own_device};

fn tokenizer(name: &str) -> Result<Tokenizer> {
    Pretrained::open(fixture(name))?.tokenizer()
}

fn text(number: usize) -> String {
    let words = ["the ", "cat ", "dog ", "sat ", "ran "];
    (0..number * 7 % 45).map(|at| words[(number / (at + 1) + at) % 5]).collect()
}

#[test]
fn truncation_keeps_the_special_tokens_and_cuts_the_longer_text_first() -> Result<()> {
    let tokenizer = tokenizer("bert")?.with_max_length(7)?;
    let pair = tokenizer.encode_pair("cat", "the dog sat on the mat")?;
    assert_eq!((pair.ids, pair.segments, pair.truncated), (vec![2, 6, 3, 5, 7, 8, 3], vec![0, 0, 0, 1, 1, 1, 1], true));
    assert!(!tokenizer.encode("the dog sat on cat")?.truncated);
    assert_eq!(tokenizer.encode_whole(&"cat ".repeat(99))?.len(), 101);
    let long = format!("{}the dog{}", " ".repeat(3000), " cats".repeat(9000));
    assert_eq!(tokenizer.encode(&long)?.ids, [2, 5, 7, 6, 15, 6, 3]);
    for too in [2, 41] {
        assert!(tokenizer.clone().with_max_length(too).unwrap_err().message().contains("from 3 to 40"));
    }
    Ok(())
}

#[test]
fn the_tokenizers_settings_are_followed_or_refused() -> Result<()> {
    let with = |name: &str, file: &str, settings: &str| {
        let folder = tempfile::tempdir()?;
        for entry in fs::read_dir(fixture(name))?.flatten() {
            fs::copy(entry.path(), folder.path().join(entry.file_name()))?;
        }
        fs::write(folder.path().join(file), settings)?;
        Pretrained::open(&folder)?.tokenizer()?.encode_whole("The é")
    };
    // As `transformers` gives them, from a tokenizer.json that lowers the case and from a vocab.txt.
    for name in ["bert", "distilbert"] {
        assert_eq!(with(name, "tokenizer_config.json", "{}")?, [2, 5, 14, 3]);
        assert_eq!(with(name, "tokenizer_config.json", r#"{"do_lower_case": false}"#)?, [2, 1, 1, 3]);
        assert_eq!(with(name, "tokenizer_config.json", r#"{"strip_accents": false}"#)?, [2, 5, 1, 3]);
    }
    let refused = [
        ("tokenizer_config.json", r#"{"tokenizer_class": "BertJapaneseTokenizer"}"#, "BertJapaneseTokenizer"),
        ("tokenizer_config.json", r#"{"added_tokens_decoder": {"19": {"content": "[URL]"}}}"#, "[URL]"),
        ("added_tokens.json", r#"{"[URL]": 19}"#, "[URL]"),
    ];
    for (file, settings, words) in refused {
        assert!(with("distilbert", file, settings).unwrap_err().message().contains(words));
    }
    Ok(())
}

#[test]
fn batches_hold_each_text_once_and_waste_little() -> Result<()> {
    let tokenizer = tokenizer("gpt2")?;
    let texts = (0..500).map(|number| tokenizer.encode(&text(number))).collect::<Result<Vec<_>>>()?;
    let batches = tokenizer.batches(&texts, 16, Some(1));
    let mut places = batches.concat();
    places.sort_unstable();
    assert_eq!(places, Vec::from_iter(0..500));
    assert_ne!(batches, tokenizer.batches(&texts, 16, Some(2)));
    let (mut shapes, mut padded) = (BTreeSet::new(), 0);
    for batch in batches {
        let [ids, ..] = tokenizer.pad(batch.iter().map(|&place| &texts[place]))?;
        shapes.insert(ids.shape().to_vec());
        padded += ids.size();
    }
    assert!(shapes.len() <= 19, "{shapes:?}");
    assert!(padded < texts.iter().map(|text| text.ids.len()).sum::<usize>() * 5 / 4);
    Ok(())
}

#[test]
fn predictions_come_in_order_in_flat_memory_and_end_at_an_error() -> Result<()> {
    let (device, source) = (own_device(), Pretrained::open(fixture("bert"))?);
    let (tokenizer, model) = (source.tokenizer()?, device.scope(|| source.load::<BertClassifier>())?.model);
    let texts = |count| (0..count).map(|number| tokenizer.encode(&text(number)));
    tokenizer.predict(&model, texts(4096)).try_for_each(|row| row.map(drop))?;
    let before = device.usage();
    let rows = tokenizer.predict(&model, texts(9000)).collect::<Result<Vec<_>>>()?;
    assert_eq!(rows.len(), 9000);
    assert!(device.usage().peak_bytes <= before.peak_bytes * 11 / 10 && device.usage().plans < 30);
    for number in (0..9000).step_by(391) {
        let alone = device.scope(|| tokenizer.pad([&tokenizer.encode(&text(number))?]))?;
        let alone = model.forward_all(&alone, &mut Context::inference())?[0].to_vec::<f32>()?;
        assert!(alone.iter().zip(&rows[number]).all(|(a, b)| (a - b).abs() < 1e-5), "{number}");
    }
    let broken = texts(2).chain([Err(Error::new(ErrorKind::Io, "test", "broken"))]).chain(texts(2));
    assert!(matches!(Vec::from_iter(tokenizer.predict(&model, broken))[..], [Err(_)]));
    Ok(())
}

#[test]
fn short_texts_are_not_padded_to_the_length_of_a_long_one() -> Result<()> {
    let source = Pretrained::open(fixture("bert"))?;
    let peak = |shorts: usize| -> Result<usize> {
        let (device, tokenizer) = (own_device(), source.tokenizer()?);
        let model = device.scope(|| source.load::<BertClassifier>())?.model;
        let texts = (0..=shorts).map(|at| tokenizer.encode(&"cat ".repeat(if at == 0 { 38 } else { 1 })));
        tokenizer.predict(&model, texts).try_for_each(|row| row.map(drop))?;
        Ok(device.usage().peak_bytes)
    };
    assert!(peak(8)? < peak(0)? * 3 / 2);
    Ok(())
}

#[test]
fn streamed_text_keeps_its_characters_whole_and_its_spaces() -> Result<()> {
    for (name, prompt, rest) in [("gpt2", "é", " 日本é🦀"), ("llama", "a café", " é a")] {
        let tokenizer = tokenizer(name)?;
        let (start, whole) = (tokenizer.encode_whole(prompt)?, tokenizer.encode_whole(&format!("{prompt}{rest}"))?);
        let pieces = tokenizer.stream(&start, whole[start.len()..].iter().copied().map(Ok));
        assert_eq!(pieces.collect::<Result<Vec<_>>>()?, Vec::from_iter(rest.chars().map(String::from)));
    }
    let tokenizer = tokenizer("gpt2")?;
    let cut = tokenizer.encode_whole("a日")?.into_iter().take(3).map(Ok);
    assert_eq!(tokenizer.stream(&[], cut).collect::<Result<Vec<_>>>()?, ["a", "\u{fffd}"]);
    Ok(())
}

#[test]
fn llamas_older_tokenizer_marks_spaces_as_in_transformers() -> Result<()> {
    let expected: serde_json::Value = serde_json::from_slice(&fs::read(fixture("llama_tokens.json"))?).unwrap();
    for case in expected["cases"].as_array().unwrap() {
        let folder = tempfile::tempdir()?;
        fs::copy(fixture("llama/config.json"), folder.path().join("config.json"))?;
        fs::write(folder.path().join("tokenizer.json"), expected["tokenizer"].to_string())?;
        fs::write(folder.path().join("tokenizer_config.json"), case[0].to_string())?;
        let tokens = Pretrained::open(&folder)?.tokenizer()?.encode_whole(expected["text"].as_str().unwrap())?;
        assert_eq!(serde_json::json!(tokens), case[1], "{}", case[0]);
    }
    Ok(())
}
