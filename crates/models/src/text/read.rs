//! A checkpoint's tokenizer files.

use std::panic::resume_unwind;
use std::path::Path;
use std::{fs, thread};

use tinsmith_formats::{Map, Value, json};
use tinsmith_layers::tensor::{Error, ErrorKind, Result};
use tokenizers::pre_tokenizers::metaspace::{Metaspace, PrependScheme};
use tokenizers::pre_tokenizers::sequence::Sequence;
use tokenizers::pre_tokenizers::whitespace::WhitespaceSplit;
use tokenizers::{NormalizerWrapper, PreTokenizerWrapper, TruncationDirection};

use super::{Tokenizer, failure};
use crate::pretrained::files::unreadable;
use crate::transformer::{Family, Naming};
use crate::{Pretrained, TransformerConfig};

const TOKENIZER: &str = "tokenizer.json";
const VOCABULARY: &str = "vocab.txt";
const SETTINGS: &str = "tokenizer_config.json";
/// The classes of tokenizer that split words as BERT does. Others have a `vocab.txt` too, and their own rules.
const LIKE_BERT: [&str; 4] = ["Bert", "DistilBert", "Electra", "MobileBert"];

impl Pretrained {
    /// The tokenizer, from `tokenizer.json`, or else from BERT's older `vocab.txt`. A GGUF file holds its own.
    #[track_caller]
    pub fn tokenizer(&self) -> Result<Tokenizer> {
        self.blame(read(self).and_then(|parse| parse()))
    }

    /// Internal: the tokenizer, which another thread parses while this one does other work, such as loading the model.
    #[doc(hidden)]
    #[track_caller]
    pub fn tokenizer_beside<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<(Tokenizer, T)> {
        let parse = self.blame(read(self))?;
        let (tokenizer, result) = thread::scope(|scope| {
            let parsing = thread::Builder::new().spawn_scoped(scope, parse)?;
            let result = work();
            Result::<_>::Ok((parsing.join().unwrap_or_else(|panic| resume_unwind(panic)), result))
        })?;
        Ok((self.blame(tokenizer)?, result?))
    }
}

/// The slow part of making a tokenizer, which needs no file.
type Parse<'a> = Box<dyn FnOnce() -> Result<Tokenizer> + Send + 'a>;

fn read(source: &Pretrained) -> Result<Parse<'_>> {
    let (config, files) = (source.text_config()?, &source.files);
    if let Some(file) = source.gguf() {
        return Ok(Box::new(move || with_settings(super::gguf::read(file.metadata())?, &config, &Map::new(), None)));
    }
    let settings = files.json(SETTINGS)?.unwrap_or_default();
    let class = settings.get("tokenizer_class").and_then(Value::as_str).or(source.tokenizer_class());
    let other_class = class.filter(|class| !LIKE_BERT.contains(&class.split("Tokenizer").next().unwrap_or(class)));
    let (name, json) = match files.find(TOKENIZER)? {
        Some(path) => (TOKENIZER, fs::read(path).map_err(unreadable)),
        None => {
            let path = files.find(VOCABULARY)?.ok_or_else(|| files.missing(TOKENIZER, ""))?;
            if let Some(class) = other_class {
                return Err(files.missing(TOKENIZER, &format!(", and the {VOCABULARY} of a {class} is not supported")));
            }
            let added = files.json("added_tokens.json")?.unwrap_or_default();
            (VOCABULARY, word_pieces(&path, &settings, &added).map(|json| json.to_string().into_bytes()))
        }
    };
    let (json, sentences) = (json.map_err(|error| error.within(name))?, source.sentence_text_settings()?);
    let (class, is_like_bert) = (class.unwrap_or_default().to_owned(), other_class.is_none());
    let is_llama = config.family == Family::Llama && config.decoder.naming == Naming::Llama;
    Ok(Box::new(move || {
        let mut inner = tokenizers::Tokenizer::from_bytes(json).map_err(|error| failure(error).within(name))?;
        follow_transformers(&mut inner, &settings, &class, is_like_bert)?;
        if is_llama && class.starts_with("LlamaTokenizer") {
            mark_spaces_as_llama(&mut inner, &settings)?;
        }
        with_settings(inner, &config, &settings, sentences)
    }))
}

/// Makes the changes that `transformers` does to what the file says.
fn follow_transformers(
    inner: &mut tokenizers::Tokenizer,
    settings: &Map<String, Value>,
    class: &str,
    is_like_bert: bool,
) -> Result<()> {
    inner.with_padding(None).with_truncation(None).map_err(failure)?;

    let setting = |name: &str| settings.get(name).unwrap_or(&Value::Null);
    // Where the two files differ, `transformers` follows the settings.
    let follows_settings = is_like_bert || class.starts_with("MPNet");
    if let (Some(&NormalizerWrapper::BertNormalizer(mut bert)), true) = (inner.get_normalizer(), follows_settings) {
        bert.lowercase = setting("do_lower_case").as_bool().unwrap_or(bert.lowercase);
        bert.handle_chinese_chars = setting("tokenize_chinese_chars").as_bool().unwrap_or(bert.handle_chinese_chars);
        bert.strip_accents = settings.get("strip_accents").map_or(bert.strip_accents, Value::as_bool);
        inner.with_normalizer(Some(bert)).map_err(failure)?;
    }
    // Flan-T5's file would make a token of a space at the end, which neither SentencePiece nor `transformers` does.
    if let (Some(PreTokenizerWrapper::Metaspace(metaspace)), true) =
        (inner.get_pre_tokenizer().cloned(), class.starts_with("T5Tokenizer"))
    {
        inner.with_pre_tokenizer(Some(Sequence::new(vec![WhitespaceSplit.into(), metaspace.into()])));
    }
    Ok(())
}

/// Llama 2's file puts a space after every special token. `transformers` does only if the settings say `legacy`.
fn mark_spaces_as_llama(inner: &mut tokenizers::Tokenizer, settings: &Map<String, Value>) -> Result<()> {
    if inner.get_pre_tokenizer().is_none() && inner.get_normalizer().is_some() {
        let scheme = match ["add_prefix_space", "legacy"].map(|name| settings.get(name).and_then(Value::as_bool)) {
            [Some(false), _] => PrependScheme::Never,
            [_, Some(true)] => PrependScheme::Always,
            _ => PrependScheme::First,
        };
        inner.with_normalizer(None::<NormalizerWrapper>).map_err(failure)?;
        inner.with_pre_tokenizer(Some(Metaspace::new('▁', scheme, false)));
    }
    Ok(())
}

/// `sentences` is the maximum length that `sentence-transformers` sets, and whether it lowercases.
fn with_settings(
    inner: tokenizers::Tokenizer,
    config: &TransformerConfig,
    settings: &Map<String, Value>,
    sentences: Option<(Option<usize>, bool)>,
) -> Result<Tokenizer> {
    let setting = |name: &str| settings.get(name).unwrap_or(&Value::Null);
    let is_left = setting("truncation_side") == "left";
    let mut tokenizer = Tokenizer {
        inner: inner.into(),
        // One that has no maximum says 1e30.
        max_length: setting("model_max_length").as_u64().map_or(usize::MAX, |most| most as usize),
        limit: config.max_length,
        cut: if is_left { TruncationDirection::Left } else { TruncationDirection::Right },
        pad_token: if (config.pad_token as usize) < config.vocabulary { config.pad_token } else { 0 },
        trims: false,
        lowercases: false,
    };
    if let Some((max_length, lowercases)) = sentences {
        (tokenizer.trims, tokenizer.lowercases) = (true, lowercases);
        tokenizer.max_length = max_length.unwrap_or(tokenizer.max_length);
    }
    let max_length = tokenizer.max_length.min(tokenizer.limit);
    tokenizer.with_max_length(max_length)
}

/// The `tokenizer.json` that BERT's list of word pieces stands for.
fn word_pieces(path: &Path, settings: &Map<String, Value>, added: &Map<String, Value>) -> Result<Value> {
    let text = fs::read_to_string(path).map_err(unreadable)?;
    let vocabulary = Map::from_iter(text.lines().zip(0u32..).map(|(piece, id)| (piece.to_owned(), json!(id))));
    let listed = settings.get("added_tokens_decoder").and_then(Value::as_object).into_iter().flat_map(Map::values);
    let mut added = added.keys().map(String::as_str).chain(listed.filter_map(|token| token["content"].as_str()));
    if let Some(token) = added.find(|&token| !vocabulary.contains_key(token)) {
        let reason = format!("it is supported only in a {TOKENIZER}, which `transformers` writes when it saves");
        return Err(Error::new(ErrorKind::Data, format!("the added token {token}"), reason));
    }
    let special = |kind: &str| {
        let named = settings.get(&format!("{kind}_token")).map(|token| token.get("content").unwrap_or(token));
        let token = named.and_then(Value::as_str).map_or_else(|| format!("[{}]", kind.to_uppercase()), str::to_owned);
        match vocabulary.get(&token) {
            Some(id) => Ok((token, id)),
            None => Err(Error::new(ErrorKind::Data, format!("the token {token}"), "it is missing")),
        }
    };
    let added = ["pad", "unk", "cls", "sep", "mask"].map(special).into_iter().flatten().map(|(token, id)| {
        json!({
            "id": id, "content": token, "special": true,
            "single_word": false, "lstrip": false, "rstrip": false, "normalized": false,
        })
    });
    Ok(json!({
        "added_tokens": Vec::from_iter(added),
        "normalizer": {
            "type": "BertNormalizer",
            "clean_text": true, "handle_chinese_chars": true, "strip_accents": null, "lowercase": true,
        },
        "pre_tokenizer": { "type": "BertPreTokenizer" },
        "post_processor": { "type": "BertProcessing", "sep": special("sep")?, "cls": special("cls")? },
        "decoder": { "type": "WordPiece", "prefix": "##", "cleanup": true },
        "model": {
            "type": "WordPiece",
            "unk_token": special("unk")?.0,
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": vocabulary,
        },
    }))
}
