//! The tokenizer in a GGUF file's metadata.

mod read;
mod write;

pub(crate) use read::is_phi3_tokenizer;
pub(super) use read::read;
pub(crate) use write::{describe_adapters_template, describe_tokenizer};

const MODEL: &str = "tokenizer.ggml.model";
const PRE_TOKENIZER: &str = "tokenizer.ggml.pre";
const TYPES: &str = "tokenizer.ggml.token_type";
const SCORES: &str = "tokenizer.ggml.scores";
const MERGES: &str = "tokenizer.ggml.merges";
const ADDS_START: &str = "tokenizer.ggml.add_bos_token";
const ADDS_END: &str = "tokenizer.ggml.add_eos_token";
const ADDS_SPACE: &str = "tokenizer.ggml.add_space_prefix";
pub(super) const TEMPLATE: &str = "tokenizer.chat_template";

/// What a template calls a special token, and the key of its number.
pub(super) const SPECIAL_TOKENS: [(&str, &str); 4] = [
    ("bos_token", "tokenizer.ggml.bos_token_id"),
    ("eos_token", "tokenizer.ggml.eos_token_id"),
    ("unk_token", "tokenizer.ggml.unknown_token_id"),
    ("pad_token", "tokenizer.ggml.padding_token_id"),
];

/// The types of tokens.
const NORMAL: i32 = 1;
const UNKNOWN: i32 = 2;
const CONTROL: i32 = 3;
const USER_DEFINED: i32 = 4;
const UNUSED: i32 = 5;
const BYTE: i32 = 6;

/// How SentencePiece spells a space.
const SPACE: &str = "▁";

/// How a text is cut into words before byte-level BPE. A file gives only a name for it.
struct PreTokenizer {
    names: &'static [&'static str],
    /// Without one it is GPT-2's.
    pattern: Option<&'static str>,
    splits_digits: bool,
    /// Whether a word that is a token is taken whole, whatever the merges would make of it.
    ignores_merges: bool,
    /// Whether the text is first brought to Unicode's composed form.
    composes: bool,
    /// Unless the file says.
    adds_start: bool,
}

const GPT2: PreTokenizer = PreTokenizer {
    names: &["gpt-2"],
    pattern: None,
    splits_digits: false,
    ignores_merges: false,
    composes: false,
    adds_start: false,
};

const LLAMA3: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
const QWEN2: &str =
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
const TEKKEN: &str = concat!(
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|",
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|",
    r"\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);
const GPT4O: &str = concat!(
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?|",
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?|",
    r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);

const PRE_TOKENIZERS: [PreTokenizer; 7] = [
    GPT2,
    PreTokenizer { names: &["smollm"], splits_digits: true, ..GPT2 },
    PreTokenizer {
        names: &["llama-bpe", "llama3", "llama-v3"],
        pattern: Some(LLAMA3),
        ignores_merges: true,
        adds_start: true,
        ..GPT2
    },
    PreTokenizer { names: &["smaug-bpe", "dbrx"], pattern: Some(LLAMA3), ..GPT2 },
    PreTokenizer { names: &["qwen2", "deepseek-r1-qwen"], pattern: Some(QWEN2), composes: true, ..GPT2 },
    PreTokenizer { names: &["tekken"], pattern: Some(TEKKEN), ignores_merges: true, adds_start: true, ..GPT2 },
    PreTokenizer { names: &["gpt-4o"], pattern: Some(GPT4O), ..GPT2 },
];
