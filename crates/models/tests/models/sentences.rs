//! The layouts that `sentence-transformers` saves. The fixture has that of version 2, with all four poolings.

use std::fs;

use serde_json::{Value, json};
use tinsmith_models::layers::tensor::Result;
use tinsmith_models::{Pretrained, SentenceEncoder};

use crate::fixture;

fn embedding(source: &Pretrained) -> Result<Vec<f32>> {
    let (tokenizer, model) = (source.tokenizer()?, source.load::<SentenceEncoder>()?.model);
    tokenizer.predict(&model, [tokenizer.encode("The cat sat.")]).next().unwrap()
}

/// The fixture as version 6 saves it, with one option changed.
fn version_6(file: &str, option: &str, value: Value) -> Result<Vec<f32>> {
    let folder = tempfile::tempdir()?;
    for name in ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"] {
        fs::copy(fixture("bert-base").join(name), folder.path().join(name))?;
    }
    let module = |class: &str, path: &str| json!({"type": format!("sentence_transformers.{class}"), "path": path});
    let mut files = json!({
        "modules.json": [
            module("base.modules.transformer.Transformer", ""),
            module("sentence_transformer.modules.pooling.Pooling", "1_Pooling"),
            module("base.modules.normalize.Normalize", "2_Normalize"),
        ],
        "sentence_bert_config.json": {
            "transformer_task": "feature-extraction",
            "modality_config": {"text": {"method": "forward", "method_output_name": "last_hidden_state"}},
            "module_output_name": "token_embeddings",
        },
        "1_Pooling/config.json": {"embedding_dimension": 8, "pooling_mode": "mean", "include_prompt": true},
        "2_Normalize/config.json": {"module_input_name": "sentence_embedding", "module_output_name": "sentence_embedding"},
    });
    files[file][option] = value;
    for (name, contents) in files.as_object().unwrap() {
        fs::create_dir_all(folder.path().join(name).parent().unwrap())?;
        fs::write(folder.path().join(name), contents.to_string())?;
    }
    let (source, saved) = (Pretrained::open(&folder)?, tempfile::tempdir()?);
    source.save(&source.load::<SentenceEncoder>()?.model, &saved)?;
    assert!(saved.path().join("2_Normalize/config.json").is_file());
    embedding(&Pretrained::open(&saved)?)
}

#[test]
fn version_6_joins_its_poolings_in_the_order_of_their_list() -> Result<()> {
    let all = embedding(&Pretrained::open(fixture("bert-base"))?)?;
    let parts = Vec::from_iter(all.chunks(all.len() / 4));
    for (mode, joined) in [(json!("max"), parts[1].to_vec()), (json!(["mean", "cls"]), [parts[2], parts[0]].concat())] {
        let (got, length) = (
            version_6("1_Pooling/config.json", "pooling_mode", mode)?,
            joined.iter().map(|x| x * x).sum::<f32>().sqrt(),
        );
        assert_eq!(got.len(), joined.len());
        assert!(got.iter().zip(joined).all(|(got, want)| (got - want / length).abs() < 1e-6));
    }
    Ok(())
}

#[test]
fn an_option_that_would_change_the_embedding_is_refused() {
    let pooled = json!({"text": {"method": "forward", "method_output_name": "pooler_output"}});
    let options = [
        ("1_Pooling/config.json", "pooling_mode", json!(["cls", "lasttoken"])),
        ("1_Pooling/config.json", "pooling_mode", json!([])),
        ("2_Normalize/config.json", "module_input_name", json!("token_embeddings")),
        ("sentence_bert_config.json", "transformer_task", json!("fill-mask")),
        ("sentence_bert_config.json", "modality_config", pooled),
        ("sentence_bert_config.json", "processing_kwargs", json!({"text": {"max_length": 4}})),
    ];
    for (file, option, value) in options {
        assert!(version_6(file, option, value).unwrap_err().message().contains(option), "{option}");
    }
}
