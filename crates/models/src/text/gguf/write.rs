//! A checkpoint's tokenizer and chat template as GGUF's metadata.

use tinsmith_formats::Value;
use tinsmith_formats::gguf::{Metadata, Value as Entry};
use tinsmith_layers::tensor::{Error, ErrorKind, Result};

use super::{
    ADDS_END, ADDS_SPACE, ADDS_START, BYTE, CONTROL, MERGES, MODEL, NORMAL, PRE_TOKENIZER, PRE_TOKENIZERS, SCORES,
    SPACE, SPECIAL_TOKENS, TEMPLATE, TYPES, UNKNOWN, UNUSED, USER_DEFINED,
};
use crate::Pretrained;
use crate::pretrained::gguf::{END_KEYS, TOKENS, end_tokens, token};
use crate::text::{Tokenizer, failure, template};

/// The file's tokenizer must give this the tokens that the checkpoint's does.
const PROBE: &str = "It's 12345 km to  the sea,\n\n\tor   so (I'VE heard). Café: 3.5€ ⛵ 海\n";
/// For a piece that no merge makes.
const LOWEST_SCORE: f32 = -1e9;

pub(crate) fn describe_tokenizer(source: &Pretrained, notes: &mut Vec<String>) -> Result<Metadata> {
    let (tokenizer, config) = (source.tokenizer()?, source.language()?);
    let json: Value = serde_json::from_str(&tokenizer.inner.to_string(false).map_err(failure)?).map_err(failure)?;
    if json["model"]["type"] != "BPE" {
        return Err(refusal(format!("it is {}, and only BPE can be written", json["model"]["type"])));
    }
    let is_sentence_piece = json["model"]["byte_fallback"] == true;
    let (tokens, types) = vocabulary(&tokenizer, config.vocabulary, &json["model"], is_sentence_piece);
    let pairs = json["model"]["merges"].as_array().into_iter().flatten();
    let merges = Vec::from_iter(pairs.filter_map(|pair| Some([pair[0].as_str()?, pair[1].as_str()?])));
    let mut entries = match is_sentence_piece {
        true => sentence_piece(&tokenizer, &json, &merges, tokens.len()),
        false => byte_level(&json, &merges)?,
    };
    entries.extend([(TOKENS, Entry::Texts(tokens)), (TYPES, types.into())]);
    entries.extend(template::text(source)?.map(|(_, text)| (TEMPLATE, Entry::Text(text))));
    let mut metadata = Metadata::from_iter(entries.into_iter().map(|(key, value)| (key.into(), value)));
    name_tokens(&mut metadata, source, &tokenizer)?;
    let ends = Vec::from_iter(config.end_tokens.iter().copied().filter(|&id| (id as usize) < config.vocabulary));
    name_further_ends(&mut metadata, &ends, notes)?;
    if super::read(&metadata)?.encode_fast(PROBE, true).map_err(failure)?.get_ids() != tokenizer.encode_whole(PROBE)? {
        return Err(refusal("llama.cpp would give a text other tokens than this one does".into()));
    }
    Ok(metadata)
}

/// Puts an adapter's own template, with the tokens that it names, in the place of a GGUF file's.
pub(crate) fn describe_adapters_template(
    source: &Pretrained,
    metadata: &mut Metadata,
    notes: &mut Vec<String>,
) -> Result<()> {
    let Some(files) = source.adapter_with_template() else { return Ok(()) };
    let ends = end_tokens(metadata)?;
    metadata.extend(template::text(source)?.map(|(_, text)| (TEMPLATE.into(), Entry::Text(text))));
    for (name, text) in template::named_in(files)? {
        let id = metadata.get(TOKENS).and_then(|all| all.as_texts()?.iter().position(|token| *token == text));
        let key = SPECIAL_TOKENS.into_iter().find(|known| known.0 == name);
        metadata.extend(key.zip(id).map(|((_, key), id)| (key.into(), (id as u32).into())));
    }
    match token(metadata, END_KEYS[0])? == ends.first().copied() {
        true => Ok(()),
        false => name_further_ends(metadata, &ends, notes),
    }
}

fn refusal(reason: String) -> Error {
    Error::new(ErrorKind::Argument, "cannot export its tokenizer", reason)
}

/// A text and a type for each row of the model's table.
fn vocabulary(tokenizer: &Tokenizer, rows: usize, model: &Value, is_sentence_piece: bool) -> (Vec<String>, Vec<i32>) {
    let added = tokenizer.inner.get_added_tokens_decoder();
    let describe = |id: u32| {
        let Some(text) = tokenizer.inner.id_to_token(id) else { return (format!("[PAD{id}]"), UNUSED) };
        let kind = match added.get(&id) {
            _ if is_sentence_piece && model["unk_token"] == *text => UNKNOWN,
            _ if is_sentence_piece && text.len() == 6 && text.starts_with("<0x") && text.ends_with('>') => BYTE,
            Some(token) if token.special => CONTROL,
            // llama.cpp prints one of the user's as it is spelled, so a space in it would show as its sign.
            Some(_) if !(is_sentence_piece && text.contains(SPACE)) => USER_DEFINED,
            _ => NORMAL,
        };
        (text, kind)
    };
    (0..rows as u32).map(describe).unzip()
}

/// The steps of a normalizer or a pre-tokenizer.
fn steps(part: &Value) -> Vec<&Value> {
    match part["normalizers"].as_array().or(part["pretokenizers"].as_array()) {
        Some(sequence) => sequence.iter().flat_map(steps).collect(),
        None => vec![part],
    }
}

fn sentence_piece(
    tokenizer: &Tokenizer,
    json: &Value,
    merges: &[[&str; 2]],
    rows: usize,
) -> Vec<(&'static str, Entry)> {
    let mut scores = vec![LOWEST_SCORE; rows];
    for (rank, merge) in merges.iter().enumerate().rev() {
        let score = tokenizer.inner.token_to_id(&merge.concat()).and_then(|id| scores.get_mut(id as usize));
        score.into_iter().for_each(|score| *score = -(rank as f32));
    }
    let prepends =
        |step: &&Value| step["type"] == "Prepend" || step["type"] == "Metaspace" && step["prepend_scheme"] != "never";
    let adds_space = [steps(&json["normalizer"]), steps(&json["pre_tokenizer"])].concat().iter().any(prepends);
    vec![
        (MODEL, "llama".into()),
        (PRE_TOKENIZER, "default".into()),
        (SCORES, scores.into()),
        (ADDS_SPACE, adds_space.into()),
    ]
}

fn byte_level(json: &Value, merges: &[[&str; 2]]) -> Result<Vec<(&'static str, Entry)>> {
    let steps = steps(&json["pre_tokenizer"]);
    let pattern = steps.iter().find_map(|step| step["pattern"]["Regex"].as_str());
    let splits_digits = steps.iter().any(|step| step["type"] == "Digits");
    let alike = PRE_TOKENIZERS.iter().filter(|known| known.pattern == pattern && known.splits_digits == splits_digits);
    let Some(pre) = alike.max_by_key(|known| json["model"]["ignore_merges"] == known.ignores_merges) else {
        return Err(refusal("it cuts a text into words in a way that has no name in GGUF".into()));
    };
    let merges = Entry::Texts(merges.iter().map(|merge| merge.join(" ")).collect());
    Ok(vec![(MODEL, "gpt2".into()), (PRE_TOKENIZER, pre.names[0].into()), (MERGES, merges)])
}

/// The special tokens, and which of them are added to a text.
fn name_tokens(metadata: &mut Metadata, source: &Pretrained, tokenizer: &Tokenizer) -> Result<()> {
    let (config, named) = (source.language()?, template::special_tokens(source)?);
    let sample = tokenizer.inner.encode_fast("a", true).map_err(failure)?;
    let added = Vec::from_iter(sample.get_ids().iter().zip(sample.get_special_tokens_mask()));
    let [start, end] = [added.first(), added.last()].map(|token| token.filter(|it| *it.1 == 1).map(|it| *it.0));
    metadata.extend([(ADDS_START.into(), start.is_some().into()), (ADDS_END.into(), end.is_some().into())]);
    let is_row = |id: &u32| (*id as usize) < config.vocabulary;
    let others = [(start, config.start_token), (end, config.end_tokens.first().copied()), (None, None), (None, None)];
    for ((name, key), (added, in_config)) in SPECIAL_TOKENS.into_iter().zip(others) {
        let in_settings = named.iter().find(|it| it.0 == name).and_then(|it| tokenizer.inner.token_to_id(&it.1));
        metadata.extend(added.or(in_settings).or(in_config).filter(is_row).map(|id| (key.into(), id.into())));
    }
    Ok(())
}

/// Gives the keys after the end-of-text token's to the other `ends`.
fn name_further_ends(metadata: &mut Metadata, ends: &[u32], notes: &mut Vec<String>) -> Result<()> {
    let first = token(metadata, END_KEYS[0])?;
    let further = ends.iter().copied().filter(|&id| Some(id) != first);
    metadata.extend(END_KEYS[1..].iter().zip(further).map(|(key, id)| ((*key).into(), id.into())));
    let known = end_tokens(metadata)?;
    for lost in ends.iter().filter(|token| !known.contains(token)) {
        notes.push(format!("a GGUF file names at most three end tokens, so llama.cpp will not stop at token {lost}"));
    }
    Ok(())
}
