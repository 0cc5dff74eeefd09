//! Making the tokenizer that a file describes: byte-level BPE, or SentencePiece's BPE.

use std::cmp::Reverse;

use tinsmith_formats::gguf::{Metadata, Value as Entry};
use tinsmith_formats::{Value, json};
use tinsmith_layers::tensor::Result;
use tokenizers::models::bpe::{BPE, Merges, Vocab};
use tokenizers::{AddedToken, Tokenizer};

use super::{
    ADDS_END, ADDS_SPACE, ADDS_START, CONTROL, MERGES, MODEL, NORMAL, PRE_TOKENIZER, PRE_TOKENIZERS, SCORES, SPACE,
    SPECIAL_TOKENS, TYPES, UNKNOWN, UNUSED, USER_DEFINED,
};
use crate::pretrained::gguf::{TOKENS, USUAL_ENDS, bad_key, optional, required, token};
use crate::text::failure;

/// Finding a piece's merges takes the square of its length. Real ones are far shorter.
const MOST_PIECE_BYTES: usize = 1024;
/// Phi-3's other special tokens swallow the white space after them, which no key says.
const PHI3_KEEPS_SPACE: [&str; 3] = ["<unk>", "<s>", "<|endoftext|>"];

struct Vocabulary<'a> {
    metadata: &'a Metadata,
    tokens: &'a [String],
    types: Vec<i32>,
    /// Without those that only fill the model's table.
    ids: Vocab,
}

/// The parts of a `tokenizer.json` other than its model and its added tokens, with the model.
type Parts = (Value, BPE);

pub(in crate::text) fn read(metadata: &Metadata) -> Result<Tokenizer> {
    let model = required(metadata, MODEL, "a string", Entry::as_text)?;
    if !["gpt2", "llama"].contains(&model) {
        let reason = format!("{model:.40?} is not supported, only gpt2 (byte-level BPE) and llama (SentencePiece)");
        return Err(bad_key(MODEL, reason));
    }
    let vocabulary = Vocabulary::new(metadata)?;
    let added = vocabulary.added(is_phi3_tokenizer(metadata));
    let (mut json, bpe) = if model == "gpt2" { vocabulary.byte_level() } else { vocabulary.sentence_piece() }?;
    // The large parts do not pass through JSON, which would take several times as long.
    json["model"] = json!({ "type": "BPE", "vocab": {}, "merges": [] });
    let mut tokenizer = Tokenizer::from_bytes(json.to_string()).map_err(failure)?;
    tokenizer.with_model(bpe).add_tokens(added).map_err(failure)?;
    Ok(tokenizer)
}

pub(crate) fn is_phi3_tokenizer(metadata: &Metadata) -> bool {
    let text = |key| metadata.get(key).and_then(Entry::as_text);
    [text("general.architecture"), text(MODEL)] == [Some("phi3"), Some("llama")]
}

impl<'a> Vocabulary<'a> {
    fn new(metadata: &'a Metadata) -> Result<Self> {
        let tokens = required(metadata, TOKENS, "an array of strings", Entry::as_texts)?;
        let types = for_each_token(metadata, TYPES, tokens.len())?;
        let types = Vec::from_iter(tokens.iter().enumerate().map(|(id, text)| match &types {
            _ if text.is_empty() => UNUSED,
            _ if text.starts_with('<') && USUAL_ENDS.contains(&text.as_str()) => CONTROL,
            Some(types) => types[id] as i32,
            None => NORMAL,
        }));
        let mut ids = Vocab::with_capacity(tokens.len());
        for ((text, _), id) in tokens.iter().zip(&types).zip(0..).filter(|((_, kind), _)| **kind != UNUSED) {
            if ids.insert(text.clone(), id).is_some() {
                return Err(bad_key(TOKENS, format!("it has {text:.40?} twice")));
            }
        }
        Ok(Self { metadata, tokens, types, ids })
    }

    /// Those that are found in a text before it is cut into words.
    fn added(&self, strips: bool) -> Vec<AddedToken> {
        let added = self.tokens.iter().zip(&self.types).filter(|it| [UNKNOWN, CONTROL, USER_DEFINED].contains(it.1));
        let token = |(text, &kind): (&String, _)| {
            let strips = strips && !PHI3_KEEPS_SPACE.contains(&text.as_str());
            AddedToken::from(text, kind != USER_DEFINED).normalized(false).rstrip(strips)
        };
        added.map(token).collect()
    }

    fn flag(&self, key: &str, default: bool) -> Result<bool> {
        Ok(optional(self.metadata, key, "true or false", Entry::as_bool)?.unwrap_or(default))
    }

    fn byte_level(self) -> Result<Parts> {
        let name = required(self.metadata, PRE_TOKENIZER, "a string", Entry::as_text)?;
        let Some(pre) = PRE_TOKENIZERS.iter().find(|known| known.names.contains(&name)) else {
            let names = PRE_TOKENIZERS.map(|known| known.names).concat().join(", ");
            return Err(bad_key(PRE_TOKENIZER, format!("{name:.40?} is not supported, only {names}")));
        };
        let bytes = json!({
            "type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": pre.pattern.is_none(),
        });
        let digits = pre.splits_digits.then(|| json!({ "type": "Digits", "individual_digits": true }));
        let words = pre.pattern.map(|pattern| {
            json!({ "type": "Split", "pattern": { "Regex": pattern }, "behavior": "Isolated", "invert": false })
        });
        let steps = Vec::from_iter([digits, words, Some(bytes.clone())].into_iter().flatten());
        let json = json!({
            "normalizer": pre.composes.then(|| json!({ "type": "NFC" })),
            "pre_tokenizer": { "type": "Sequence", "pretokenizers": steps },
            "post_processor": self.post_processor(pre.adds_start)?,
            "decoder": bytes,
        });
        let mut merges = Merges::new();
        for merge in required(self.metadata, MERGES, "an array of strings", Entry::as_texts)? {
            let (left, right) =
                merge.split_once(' ').ok_or_else(|| bad_key(MERGES, format!("{merge:.40?} is not two tokens")))?;
            // The library may panic on one whose result is no token.
            if !self.ids.contains_key(&[left, right].concat()) {
                return Err(bad_key(MERGES, format!("{merge:.40?} does not make one of the file's tokens")));
            }
            merges.push((left.into(), right.into()));
        }
        let bpe = BPE::builder().vocab_and_merges(self.ids, merges).ignore_merges(pre.ignores_merges);
        Ok((json, bpe.build().map_err(failure)?))
    }

    fn sentence_piece(self) -> Result<Parts> {
        let adds_space = self.flag(ADDS_SPACE, true)?;
        let replace = |from, to| Some(json!({ "type": "Replace", "pattern": { "String": from }, "content": to }));
        let normalizers = [adds_space.then(|| json!({ "type": "Prepend", "prepend": SPACE })), replace(" ", SPACE)];
        let decoders = [
            replace(SPACE, " "),
            Some(json!({ "type": "ByteFallback" })),
            Some(json!({ "type": "Fuse" })),
            adds_space.then(|| json!({ "type": "Strip", "content": " ", "start": 1, "stop": 0 })),
        ];
        let json = json!({
            "normalizer": { "type": "Sequence", "normalizers": Vec::from_iter(normalizers.into_iter().flatten()) },
            "post_processor": self.post_processor(true)?,
            "decoder": { "type": "Sequence", "decoders": Vec::from_iter(decoders.into_iter().flatten()) },
        });
        let (merges, unknown) = (self.merges_by_score()?, self.types.iter().position(|&kind| kind == UNKNOWN));
        let bpe = BPE::builder().vocab_and_merges(self.ids, merges).byte_fallback(true);
        let bpe = unknown.into_iter().fold(bpe, |bpe, id| bpe.unk_token(self.tokens[id].clone()));
        Ok((json, bpe.build().map_err(failure)?))
    }

    /// SentencePiece joins the two neighbours that make the piece of the best score, and of equals the leftmost. So a piece
    /// that has begun to grow, as a run of spaces does, goes on before another starts.
    fn merges_by_score(&self) -> Result<Merges> {
        let scores = for_each_token(self.metadata, SCORES, self.tokens.len())?;
        let (scores, mut found) = (scores.ok_or_else(|| bad_key(SCORES, "it is missing"))?, Vec::new());
        for ((piece, kind), score) in self.tokens.iter().zip(&self.types).zip(scores) {
            if [NORMAL, USER_DEFINED].contains(kind) && piece.len() <= MOST_PIECE_BYTES {
                let halves = piece.char_indices().skip(1).map(|(at, _)| piece.split_at(at));
                let merges =
                    halves.filter(|(left, right)| self.ids.contains_key(*left) && self.ids.contains_key(*right));
                found.extend(merges.map(|merge| (score, merge)));
            }
        }
        found.sort_by(|a, b| b.0.total_cmp(&a.0).then(Reverse(a.1.0.len()).cmp(&Reverse(b.1.0.len()))));
        Ok(found.into_iter().map(|(_, (left, right))| (left.into(), right.into())).collect())
    }

    fn post_processor(&self, usually_adds_start: bool) -> Result<Value> {
        let (mut pieces, mut special) = (vec![json!({ "Sequence": { "id": "A", "type_id": 0 } })], json!({}));
        let ends = [(self.flag(ADDS_START, usually_adds_start)?, 0), (self.flag(ADDS_END, false)?, 1)];
        for (_, end) in ends.into_iter().filter(|(is_added, _)| *is_added) {
            let (name, key) = SPECIAL_TOKENS[end];
            let id = token(self.metadata, key)?.ok_or_else(|| bad_key(key, "it is missing"))?;
            pieces.insert(end * pieces.len(), json!({ "SpecialToken": { "id": name, "type_id": 0 } }));
            special[name] = json!({ "id": name, "ids": [id], "tokens": [self.tokens[id as usize]] });
        }
        let pair = [pieces.clone(), vec![json!({ "Sequence": { "id": "B", "type_id": 1 } })]].concat();
        Ok(json!({ "type": "TemplateProcessing", "single": pieces, "pair": pair, "special_tokens": special }))
    }
}

fn for_each_token(metadata: &Metadata, key: &str, count: usize) -> Result<Option<Vec<f64>>> {
    let numbers = |value: &Entry| value.as_numbers().filter(|numbers| numbers.len() == count).map(Vec::from_iter);
    optional(metadata, key, "an array with a number for each token", numbers)
}
