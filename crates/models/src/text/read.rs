//! A checkpoint's tokenizer files.

use std::fs;
use std::path::Path;

use tinsmith_formats::{Config, Map, Value, json};
use tinsmith_layers::tensor::{Error, ErrorKind, Result};
use tokenizers::TruncationDirection;

use super::{Tokenizer, failure};
use crate::Pretrained;
use crate::pretrained::architectures::SENTENCE_TEXT_SETTINGS;
use crate::pretrained::files::unreadable;

const TOKENIZER: &str = "tokenizer.json";
const VOCABULARY: &str = "vocab.txt";

impl Pretrained {
    /// The tokenizer, from `tokenizer.json`, or else from BERT's older `vocab.txt`.
    #[track_caller]
    pub fn tokenizer(&self) -> Result<Tokenizer> {
        self.blame(read(self))
    }
}

fn read(source: &Pretrained) -> Result<Tokenizer> {
    let (config, files) = (source.transformer()?, &source.files);
    let settings = files.json("tokenizer_config.json")?.unwrap_or_default();
    let (name, json) = match files.find(TOKENIZER)? {
        Some(path) => (TOKENIZER, fs::read(path).map_err(unreadable)),
        None => {
            let path = files.find(VOCABULARY)?.ok_or_else(|| files.missing(TOKENIZER, ""))?;
            (VOCABULARY, word_pieces(&path, &settings).map(|json| json.to_string().into_bytes()))
        }
    };
    let parse = |json| tokenizers::Tokenizer::from_bytes(json).map_err(failure);
    let mut inner = json.and_then(parse).map_err(|error| error.within(name))?;
    inner.with_padding(None).with_truncation(None).map_err(failure)?;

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
    if let Some(json) = files.json(SENTENCE_TEXT_SETTINGS)? {
        tokenizer.trims = true;
        Config::read(SENTENCE_TEXT_SETTINGS, &json, |config| {
            tokenizer.max_length = config.optional("max_seq_length")?.unwrap_or(tokenizer.max_length);
            config.update("do_lower_case", &mut tokenizer.lowercases)
        })?;
    }
    let max_length = tokenizer.max_length.min(tokenizer.limit);
    tokenizer.with_max_length(max_length)
}

/// The `tokenizer.json` that BERT's list of word pieces stands for.
fn word_pieces(path: &Path, settings: &Map<String, Value>) -> Result<Value> {
    let text = fs::read_to_string(path).map_err(unreadable)?;
    let vocabulary = Map::from_iter(text.lines().zip(0u32..).map(|(piece, id)| (piece.to_owned(), json!(id))));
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
    let switch = |name: &str| settings.get(name).and_then(Value::as_bool);
    Ok(json!({
        "added_tokens": Vec::from_iter(added),
        "normalizer": {
            "type": "BertNormalizer",
            "clean_text": true,
            "handle_chinese_chars": switch("tokenize_chinese_chars").unwrap_or(true),
            "strip_accents": switch("strip_accents"),
            "lowercase": switch("do_lower_case").unwrap_or(true),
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
