//! What `transformers` calls each weight, and how it lays it out. Loading and saving both go by these tables.

use tinsmith_layers::tensor::{Error, ErrorKind, Module, Param, Result};

use crate::TransformerConfig;
use crate::transformer::{Family, Naming};

/// Our path to a layer, and theirs, with `#` for each number. Several of theirs are joined along their outputs.
pub(super) type Table = &'static [(&'static str, &'static [&'static str])];

const BERT: Table = &[
    ("tokens", &["embeddings.word_embeddings"]),
    ("positions", &["embeddings.position_embeddings"]),
    ("segments", &["embeddings.token_type_embeddings"]),
    ("norm", &["embeddings.LayerNorm"]),
    (
        "blocks/#/projection",
        &[
            "encoder.layer.#.attention.self.query",
            "encoder.layer.#.attention.self.key",
            "encoder.layer.#.attention.self.value",
        ],
    ),
    ("blocks/#/mix", &["encoder.layer.#.attention.output.dense"]),
    ("blocks/#/attention_norm", &["encoder.layer.#.attention.output.LayerNorm"]),
    ("blocks/#/up", &["encoder.layer.#.intermediate.dense"]),
    ("blocks/#/down", &["encoder.layer.#.output.dense"]),
    ("blocks/#/feed_forward_norm", &["encoder.layer.#.output.LayerNorm"]),
    ("pooler", &["pooler.dense"]),
];
const BERT_HEAD: Table = &[("head", &["classifier"])];
const ROBERTA_HEAD: Table = &[("pooler", &["classifier.dense"]), ("head", &["classifier.out_proj"])];
const BERT_WORDS: Table = &[
    ("words/dense", &["cls.predictions.transform.dense"]),
    ("words/norm", &["cls.predictions.transform.LayerNorm"]),
    ("words", &["cls.predictions"]),
];
const ROBERTA_WORDS: Table =
    &[("words/dense", &["lm_head.dense"]), ("words/norm", &["lm_head.layer_norm"]), ("words", &["lm_head"])];

const MPNET: Table = &[
    ("tokens", &["embeddings.word_embeddings"]),
    ("positions", &["embeddings.position_embeddings"]),
    ("norm", &["embeddings.LayerNorm"]),
    (
        "blocks/#/projection",
        &["encoder.layer.#.attention.attn.q", "encoder.layer.#.attention.attn.k", "encoder.layer.#.attention.attn.v"],
    ),
    ("blocks/#/mix", &["encoder.layer.#.attention.attn.o"]),
    ("blocks/#/attention_norm", &["encoder.layer.#.attention.LayerNorm"]),
    ("blocks/#/up", &["encoder.layer.#.intermediate.dense"]),
    ("blocks/#/down", &["encoder.layer.#.output.dense"]),
    ("blocks/#/feed_forward_norm", &["encoder.layer.#.output.LayerNorm"]),
    ("relative/table", &["encoder.relative_attention_bias"]),
];

const DISTILBERT: Table = &[
    ("tokens", &["embeddings.word_embeddings"]),
    ("positions", &["embeddings.position_embeddings"]),
    ("norm", &["embeddings.LayerNorm"]),
    (
        "blocks/#/projection",
        &[
            "transformer.layer.#.attention.q_lin",
            "transformer.layer.#.attention.k_lin",
            "transformer.layer.#.attention.v_lin",
        ],
    ),
    ("blocks/#/mix", &["transformer.layer.#.attention.out_lin"]),
    ("blocks/#/attention_norm", &["transformer.layer.#.sa_layer_norm"]),
    ("blocks/#/up", &["transformer.layer.#.ffn.lin1"]),
    ("blocks/#/down", &["transformer.layer.#.ffn.lin2"]),
    ("blocks/#/feed_forward_norm", &["transformer.layer.#.output_layer_norm"]),
];
const DISTILBERT_HEAD: Table = &[("pooler", &["pre_classifier"]), ("head", &["classifier"])];
const DISTILBERT_WORDS: Table =
    &[("words/dense", &["vocab_transform"]), ("words/norm", &["vocab_layer_norm"]), ("words", &["vocab_projector"])];

const GPT2: Table = &[
    ("tokens", &["wte"]),
    ("positions", &["wpe"]),
    ("blocks/#/projection", &["h.#.attn.c_attn"]),
    ("blocks/#/mix", &["h.#.attn.c_proj"]),
    ("blocks/#/attention_norm", &["h.#.ln_1"]),
    ("blocks/#/up", &["h.#.mlp.c_fc"]),
    ("blocks/#/down", &["h.#.mlp.c_proj"]),
    ("blocks/#/feed_forward_norm", &["h.#.ln_2"]),
    ("norm", &["ln_f"]),
];

const LLAMA: Table = &[
    ("tokens", &["embed_tokens"]),
    ("blocks/#/projection", &["layers.#.self_attn.q_proj", "layers.#.self_attn.k_proj", "layers.#.self_attn.v_proj"]),
    ("blocks/#/mix", &["layers.#.self_attn.o_proj"]),
    ("blocks/#/attention_norm", &["layers.#.input_layernorm"]),
    ("blocks/#/gate", &["layers.#.mlp.gate_proj"]),
    ("blocks/#/up", &["layers.#.mlp.up_proj"]),
    ("blocks/#/down", &["layers.#.mlp.down_proj"]),
    ("blocks/#/feed_forward_norm", &["layers.#.post_attention_layernorm"]),
    ("blocks/#/query_norm", &["layers.#.self_attn.q_norm"]),
    ("blocks/#/key_norm", &["layers.#.self_attn.k_norm"]),
    ("norm", &["norm"]),
];
const GEMMA3: Table = &[
    ("blocks/#/mix_norm", &["layers.#.post_attention_layernorm"]),
    ("blocks/#/feed_forward_norm", &["layers.#.pre_feedforward_layernorm"]),
    ("blocks/#/down_norm", &["layers.#.post_feedforward_layernorm"]),
];
const PHI3: Table =
    &[("blocks/#/projection", &["layers.#.self_attn.qkv_proj"]), ("blocks/#/up", &["layers.#.mlp.gate_up_proj"])];
const LANGUAGE_HEAD: Table = &[("head", &["lm_head"])];

const GGUF: Table = &[
    ("tokens", &["token_embd"]),
    ("blocks/#/projection", &["blk.#.attn_q", "blk.#.attn_k", "blk.#.attn_v"]),
    ("blocks/#/mix", &["blk.#.attn_output"]),
    ("blocks/#/attention_norm", &["blk.#.attn_norm"]),
    ("blocks/#/gate", &["blk.#.ffn_gate"]),
    ("blocks/#/up", &["blk.#.ffn_up"]),
    ("blocks/#/down", &["blk.#.ffn_down"]),
    ("blocks/#/feed_forward_norm", &["blk.#.ffn_norm"]),
    ("blocks/#/query_norm", &["blk.#.attn_q_norm"]),
    ("blocks/#/key_norm", &["blk.#.attn_k_norm"]),
    ("blocks/#/mix_norm", &["blk.#.post_attention_norm"]),
    ("blocks/#/down_norm", &["blk.#.post_ffw_norm"]),
    ("norm", &["output_norm"]),
    ("head", &["output"]),
];
const GGUF_PHI3: Table = &[("blocks/#/projection", &["blk.#.attn_qkv"])];

const RESNET: Table = &[
    ("stem/conv", &["embedder.embedder.convolution"]),
    ("stem/norm", &["embedder.embedder.normalization"]),
    ("stages/#/#/branch/#/conv", &["encoder.stages.#.layers.#.layer.#.convolution"]),
    ("stages/#/#/branch/#/norm", &["encoder.stages.#.layers.#.layer.#.normalization"]),
    ("stages/#/#/shortcut/conv", &["encoder.stages.#.layers.#.shortcut.convolution"]),
    ("stages/#/#/shortcut/norm", &["encoder.stages.#.layers.#.shortcut.normalization"]),
];
const RESNET_HEAD: Table = &[("head", &["classifier.1"])];

/// Within a layer: our name for a weight, theirs, and whether it belongs to a norm.
const WEIGHTS: [(&str, &str, bool); 10] = [
    ("kernel", "weight", false),
    ("bias", "bias", false),
    ("embeddings", "weight", false),
    ("class_token", "cls_token", false),
    ("positions", "position_embeddings", false),
    ("gamma", "weight", true),
    ("beta", "bias", true),
    ("scale", "weight", true),
    ("moving_mean", "running_mean", true),
    ("moving_variance", "running_var", true),
];

/// How the names of stored tensors end that are not weights. The last three are T5's: two copies, and one that it never used.
const BUFFERS: [&str; 9] = [
    ".position_ids",
    ".token_type_ids",
    ".attn.bias",
    ".attn.masked_bias",
    ".inv_freq",
    ".num_batches_tracked",
    "encoder.embed_tokens.weight",
    "decoder.embed_tokens.weight",
    ".EncDecAttention.relative_attention_bias.weight",
];

/// How the names of heads begin. A checkpoint may have one that the model being loaded does not use.
const HEADS: &str = "cls pooler lm_head vocab_transform vocab_layer_norm vocab_projector classifier pre_classifier \
    qa_outputs score multiple_choice_head";

/// A decoder's class, the rows in which it differs from Llama, and what is added to the scales of its stored norms.
fn decoder(naming: Naming) -> (&'static str, Table, f32) {
    match naming {
        Naming::Llama => ("Llama", &[], 0.0),
        Naming::Mistral => ("Mistral", &[], 0.0),
        Naming::Qwen2 => ("Qwen2", &[], 0.0),
        Naming::Qwen3 => ("Qwen3", &[], 0.0),
        Naming::Gemma3 => ("Gemma3", GEMMA3, 1.0),
        Naming::Phi3 => ("Phi3", PHI3, 0.0),
        Naming::SmolLm3 => ("SmolLM3", &[], 0.0),
    }
}

/// The names of one of `transformers`' classes.
pub struct Names {
    /// Such as `BertForSequenceClassification`.
    pub(super) class: String,
    /// What a class with a head puts before the names in `base`. A file may have it or not.
    prefix: &'static str,
    base: Table,
    head: Table,
    /// The outputs of the queries, the keys and the values.
    joined: Vec<usize>,
    /// GPT-2 keeps its blocks' kernels as we do.
    outputs_last: bool,
    /// It matters only where `base` is Llama's.
    naming: Naming,
}

/// One of our weights, and the stored tensors that make it up.
#[derive(Clone)]
pub(super) struct WeightMapping {
    pub param: Param,
    pub shape: Vec<usize>,
    /// Each one's name, and how much of our last axis it takes.
    pub parts: Vec<(String, usize)>,
    /// Whether they have our last axis first, and then a convolution's inputs before its window.
    pub outputs_first: bool,
    /// Our path to its layer.
    pub layer: String,
    pub is_norm: bool,
    pub is_kernel: bool,
    /// How much greater our numbers are than the stored ones.
    pub offset: f32,
}

impl WeightMapping {
    /// For a matrix, the length of the axis that a product sums over. A table may be a head too.
    pub fn inputs(&self) -> Option<usize> {
        let [first, last] = self.shape[..] else { return None };
        Some(if self.is_kernel { first } else { last })
    }

    /// Which of our axes each of theirs is.
    pub fn axes(&self) -> Vec<usize> {
        let mut axes = Vec::from_iter(0..self.shape.len());
        if self.outputs_first {
            axes.rotate_right(2);
            axes.swap(0, 1);
        }
        axes
    }

    /// The stored shape of a part with so many outputs.
    pub fn stored_shape(&self, outputs: usize) -> Vec<usize> {
        self.axes().iter().map(|&axis| if axis + 1 == self.shape.len() { outputs } else { self.shape[axis] }).collect()
    }
}

impl Names {
    pub(super) fn of_transformer(config: &TransformerConfig, with_head: bool) -> Self {
        let classifier = "ForSequenceClassification";
        let (name, task, prefix, base, head) = match config.family {
            Family::Bert => ("Bert", classifier, "bert.", BERT, BERT_HEAD),
            Family::MpNet => ("MPNet", classifier, "mpnet.", MPNET, ROBERTA_HEAD),
            Family::DistilBert => ("DistilBert", classifier, "distilbert.", DISTILBERT, DISTILBERT_HEAD),
            Family::Roberta => ("Roberta", classifier, "roberta.", BERT, ROBERTA_HEAD),
            Family::XlmRoberta => ("XLMRoberta", classifier, "roberta.", BERT, ROBERTA_HEAD),
            Family::Gpt2 => ("GPT2", "LMHeadModel", "transformer.", GPT2, LANGUAGE_HEAD),
            Family::Llama => (decoder(config.decoder.naming).0, "ForCausalLM", "model.", LLAMA, LANGUAGE_HEAD),
        };
        let (task, head) = if with_head { (task, head) } else { ("Model", &[][..]) };
        let joined = config.head_counts().map(|heads| heads * config.head_size()).into();
        Self {
            class: format!("{name}{task}"),
            prefix,
            base,
            head,
            joined,
            outputs_last: config.family == Family::Gpt2,
            naming: config.decoder.naming,
        }
    }

    pub(super) fn of_masked_words(config: &TransformerConfig) -> Self {
        let head = match config.family {
            Family::DistilBert => DISTILBERT_WORDS,
            family if family.is_roberta() => ROBERTA_WORDS,
            _ => BERT_WORDS,
        };
        Self::of_transformer(config, false).with_head("ForMaskedLM", head)
    }

    /// From a plain encoder's names to those of its class for a task.
    pub(super) fn with_head(self, task: &str, head: Table) -> Self {
        Self { class: self.class.replace("Model", task), head, ..self }
    }

    /// A decoder's names in a GGUF file, whose norms are stored as they are used.
    pub(super) fn in_gguf(self) -> Self {
        let own_rows = if self.naming == Naming::Phi3 { GGUF_PHI3 } else { &[] };
        Self::new(&self.class, "", GGUF, own_rows, self.joined)
    }

    pub(super) fn of_resnet() -> Self {
        Self::new("ResNetForImageClassification", "resnet.", RESNET, RESNET_HEAD, Vec::new())
    }

    pub(super) fn new(class: &str, prefix: &'static str, base: Table, head: Table, joined: Vec<usize>) -> Self {
        Self { class: class.into(), prefix, base, head, joined, outputs_last: false, naming: Naming::default() }
    }

    /// A name as any version of `transformers` wrote it, with or without a head, in the one form that we compare.
    pub(super) fn plain(&self, name: &str) -> String {
        let name = name.strip_prefix(self.prefix).unwrap_or(name);
        match name.rsplit_once('.') {
            Some((layer, "gamma")) => format!("{layer}.weight"),
            Some((layer, "beta")) => format!("{layer}.bias"),
            _ => name.into(),
        }
    }

    /// For each of a model's weights but its adapters.
    pub(super) fn mappings(&self, model: &dyn Module) -> Result<Vec<WeightMapping>> {
        let mapping = |(path, param): (String, Param)| {
            let unknown = || Error::new(ErrorKind::Argument, &path, format!("{} has no such weight", self.class));
            self.mapping(path.strip_prefix("encoder/").unwrap_or(&path), param).ok_or_else(unknown)
        };
        model.named_params().into_iter().filter(|(path, _)| !path.contains("/lora/")).map(mapping).collect()
    }

    fn mapping(&self, path: &str, param: Param) -> Option<WeightMapping> {
        let (layer, weight) = path.rsplit_once('/')?;
        let &(_, their_weight, is_norm) = WEIGHTS.iter().find(|known| known.0 == weight)?;
        let is_number = |step: &&str| step.parse::<usize>().is_ok();
        let pattern = Vec::from_iter(layer.split('/').map(|step| if is_number(&step) { "#" } else { step })).join("/");
        let find = |table: Table| table.iter().find(|row| row.0 == pattern).map(|row| row.1);
        let (_, own_rows, norm_offset) = decoder(self.naming);
        let in_base = || Some((find(own_rows).or(find(self.base))?, false));
        let (theirs, in_head) = find(self.head).map(|row| (row, true)).or_else(in_base)?;
        let prefix = if in_head || self.head.is_empty() { "" } else { self.prefix };
        let name = |theirs: &&str| {
            let numbers = layer.split('/').filter(is_number);
            numbers.fold(format!("{prefix}{theirs}.{their_weight}"), |name, number| name.replacen('#', number, 1))
        };
        let shape = param.value().shape().to_vec();
        let sizes = if theirs.len() > 1 { self.joined.clone() } else { vec![*shape.last()?] };
        let is_kernel = weight == "kernel";
        let outputs_first = is_kernel && (in_head || !self.outputs_last);
        let parts = theirs.iter().map(name).zip(sizes).collect();
        let offset = if is_norm { norm_offset } else { 0.0 };
        Some(WeightMapping { param, shape, parts, outputs_first, layer: layer.into(), is_norm, is_kernel, offset })
    }
}

pub(super) fn is_buffer(plain_name: &str) -> bool {
    BUFFERS.iter().any(|end| plain_name.ends_with(end))
}

pub(super) fn is_of_a_head(plain_name: &str) -> bool {
    HEADS.split_whitespace().any(|head| plain_name.split('.').next() == Some(head))
}
