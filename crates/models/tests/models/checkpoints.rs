//! New heads, checkpoints that are wrong, and saving.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde_json::{Value, json};
use tempfile::TempDir;
use tinsmith_models::layers::tensor::{DType, Module, Result, Tensor};
use tinsmith_models::layers::{Context, Layer, next_seed, set_seed};
use tinsmith_models::{
    Architecture, Bert, BertClassifier, LanguageModel, MaskedLanguageModel, Pretrained, ResNet, SentenceEncoder,
};

use crate::{fixture, own_device};

type Weights = BTreeMap<String, (Dtype, Vec<usize>, Vec<u8>)>;

pub fn weights_in(folder: &Path) -> Weights {
    let mut all = Weights::new();
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.extension().is_some_and(|extension| extension == "safetensors") {
            for (name, view) in SafeTensors::deserialize(&fs::read(path).unwrap()).unwrap().tensors() {
                all.insert(name, (view.dtype(), view.shape().into(), view.data().into()));
            }
        }
    }
    all
}

/// A copy of a fixture's settings and weights, changed.
pub fn changed(name: &str, options: &Value, change: impl FnOnce(&mut Weights)) -> TempDir {
    let (folder, mut weights) = (tempfile::tempdir().unwrap(), weights_in(&fixture(name)));
    let mut config: Value = serde_json::from_slice(&fs::read(fixture(name).join("config.json")).unwrap()).unwrap();
    config.as_object_mut().unwrap().extend(options.as_object().unwrap().clone());
    fs::write(folder.path().join("config.json"), config.to_string()).unwrap();
    change(&mut weights);
    let views = weights.iter().map(|(name, x)| (name, TensorView::new(x.0, x.1.clone(), &x.2).unwrap()));
    safetensors::serialize_to_file(views, None, &folder.path().join("model.safetensors")).unwrap();
    folder
}

#[track_caller]
pub fn assert_refused<M: Architecture>(folder: impl AsRef<Path>, words: &str) {
    let error = Pretrained::open(&folder).and_then(|source| source.load::<M>()).map(drop).unwrap_err();
    assert!(error.message().contains(words), "{error}");
}

#[test]
fn a_head_is_new_unless_the_checkpoint_has_one_for_the_labels() -> Result<()> {
    let load = |name, labels: &[&str]| Pretrained::open(fixture(name))?.with_labels(labels.to_vec())?.load();
    let loaded: tinsmith_models::Loaded<BertClassifier> = load("bert-base", &["no", "yes"])?;
    assert_eq!(loaded.new_weights, ["classifier.weight", "classifier.bias"]);
    assert!(loaded.unused_weights.len() > 4 && loaded.unused_weights.iter().all(|name| name.starts_with("cls.")));
    assert_eq!(loaded.notes.len(), 2);
    assert!(loaded.model.params().iter().rev().nth(1).unwrap().value().std(..)?.item::<f32>()? > 0.01);

    assert!(load("bert", &["bad", "fair", "good"])?.notes.is_empty());
    let relabelled = load("xlm-roberta", &["no", "yes"])?;
    assert_eq!(relabelled.new_weights, ["classifier.out_proj.weight", "classifier.out_proj.bias"]);
    assert_eq!(relabelled.unused_weights.len(), 2);
    assert!(load("bert", &["same", "same"]).is_err());
    assert_refused::<BertClassifier>(fixture("bert-base"), "BertForPreTraining");
    assert_refused::<MaskedLanguageModel>(fixture("bert"), "missing: cls.predictions.transform.dense.weight");

    let bare = changed("bert-base", &json!({}), |weights| weights.retain(|name, _| !name.contains("pooler")));
    let source = Pretrained::open(&bare)?.with_labels(["no", "yes"])?;
    assert_eq!(source.load::<BertClassifier>()?.new_weights.len(), 4);
    Ok(())
}

#[test]
fn wrong_weights_are_named() {
    let (same, bias) = (json!({}), "bert.encoder.layer.1.attention.self.key.bias");
    let folder = changed("bert", &same, |weights| drop(weights.remove(bias)));
    assert_refused::<BertClassifier>(&folder, &format!("missing: {bias}"));
    let folder = changed("bert", &same, |weights| drop(weights.insert("extra.bias".into(), weights[bias].clone())));
    assert_refused::<BertClassifier>(&folder, "surplus: extra.bias");
    let folder = changed("bert", &same, |weights| weights.get_mut(bias).unwrap().0 = Dtype::I32);
    assert_refused::<BertClassifier>(&folder, &format!("`{bias}`: its type, I32"));
    let folder = changed("bert", &json!({ "intermediate_size": 100_000_000 }), |_| {});
    assert_refused::<Bert>(&folder, "layer.0.intermediate.dense.weight is [12, 8], not [100000000, 8]");
    assert_refused::<LanguageModel>(changed("gpt2", &json!({ "n_layer": 1 }), |_| {}), "surplus: h.1.attn.c_attn.bias");

    let folder = changed("bert", &same, |weights| weights.get_mut(bias).unwrap().2.fill(0x70));
    let error = Pretrained::open(&folder).unwrap().with_dtype(DType::F16).unwrap().load::<Bert>().unwrap_err();
    assert!(error.message().contains("too large for f16"), "{error}");
    let path = folder.path().join("model.safetensors");
    let bytes = fs::read(&path).unwrap();
    for kept in [0, 5, 100, bytes.len() - 1] {
        fs::write(&path, &bytes[..kept]).unwrap();
        assert_refused::<Bert>(&folder, "model.safetensors: it is damaged");
    }
    fs::remove_file(&path).unwrap();
    assert_refused::<Bert>(&folder, "model.safetensors: the checkpoint has no such file");
    fs::write(path.with_extension("safetensors.index.json"), r#"{"weight_map": {"a": "../other"}}"#).unwrap();
    assert_refused::<Bert>(&folder, "not a file within the checkpoint");
}

#[test]
fn unsupported_options_are_named() {
    let cases = [
        ("bert", json!({ "model_type": "bart" }), "`bart` is not supported"),
        ("bert", json!({ "position_embedding_type": "relative_key" }), "position_embedding_type"),
        ("bert", json!({ "hidden_act": "mish" }), "`mish`"),
        ("bert", json!({ "is_decoder": true }), "is_decoder"),
        ("bert", json!({ "novelty": 1 }), "novelty"),
        ("bert", json!({ "num_attention_heads": 3 }), "3 heads"),
        ("bert", json!({ "num_hidden_layers": 1_000_000_000 }), "num_hidden_layers"),
        ("gpt2", json!({ "scale_attn_by_inverse_layer_idx": true }), "scale_attn_by_inverse_layer_idx"),
        ("llama", json!({ "rope_scaling": { "rope_type": "yarn", "factor": 4 } }), "yarn"),
        ("llama", json!({ "quantization_config": { "bits": 4 } }), "quantization_config"),
        ("tasks/mpnet-masked", json!({ "relative_attention_num_buckets": 64 }), "relative_attention_num_buckets"),
        ("tasks/mpnet-masked", json!({ "pad_token_id": 0 }), "pad_token_id"),
        ("tasks/vit", json!({ "qkv_bias": false }), "qkv_bias"),
        ("tasks/vit", json!({ "image_size": [16, 32] }), "image_size"),
        ("tasks/vit", json!({ "patch_size": 17 }), "patch_size"),
        ("t5/flan", json!({ "feed_forward_proj": "gated-mish" }), "`gated-mish`"),
        ("t5/flan", json!({ "relative_attention_max_distance": 4 }), "relative_attention_max_distance"),
        ("t5/flan", json!({}), "it is a T5"),
        ("resnet", json!({ "downsample_in_bottleneck": true }), "downsample_in_bottleneck"),
        ("gpt2", json!({}), "needs an encoder"),
        ("resnet", json!({}), "it is for images"),
    ];
    for (name, options, words) in cases {
        assert_refused::<Bert>(changed(name, &options, |_| {}), words);
    }
    let untied = changed("bert-base", &json!({ "tie_word_embeddings": false }), |_| {});
    assert_refused::<MaskedLanguageModel>(untied, "tie_word_embeddings");
    let folder = changed("bert", &json!({}), |_| {});
    let modules = json!([{ "type": "Transformer", "path": "" }, { "type": "models.Dense", "path": "2_Dense" }]);
    fs::write(folder.path().join("modules.json"), modules.to_string()).unwrap();
    assert_refused::<SentenceEncoder>(&folder, "`Dense`");
    assert_refused::<Bert>(folder.path().join("absent"), "no such folder");
}

#[test]
fn a_large_table_is_held_once() -> Result<()> {
    let rows = 1_500_000;
    let table = Vec::from_iter((0..rows * 8).map(|at| at as f32));
    let folder = changed("gpt2", &json!({ "vocab_size": rows }), |weights| {
        weights.insert("wte.weight".into(), (Dtype::F32, vec![rows, 8], bytemuck::cast_slice(&table).into()));
    });
    let device = own_device();
    let model = device.scope(|| Pretrained::open(&folder)?.load::<LanguageModel>())?.model;
    assert!(device.usage().peak_bytes < table.len() * 4 * 5 / 4, "{:?}", device.usage());
    assert!(model.params()[0].value().to_vec::<f32>()? == table);
    Ok(())
}

#[test]
fn weights_that_do_not_fit_are_the_ones_blamed() -> Result<()> {
    let folder = changed("gpt2", &json!({ "vocab_size": 1 << 17 }), |weights| {
        weights.insert("wte.weight".into(), (Dtype::F32, vec![1 << 17, 8], vec![0; 4 << 20]));
    });
    let (device, source) = (own_device(), Pretrained::open(&folder)?);
    device.set_memory_limit(Some("3MiB".parse()?));
    let error = device.scope(|| source.load::<LanguageModel>()).unwrap_err();
    let has = |words| error.message().contains(words);
    assert!(has("4.02 MiB in f32") && has("limit of 3.00 MiB") && has("--precision f16") && !has("batch"), "{error}");
    device.scope(|| source.with_dtype(DType::F16)?.load::<LanguageModel>()).map(drop)
}

#[test]
fn dropout_can_be_set_and_is_the_same_when_recomputed() -> Result<()> {
    set_seed(0);
    let (source, tokens, seed) = (Pretrained::open(fixture("bert"))?, Tensor::full([2, 6], 5)?, next_seed());
    let run = |model: &BertClassifier, mut context| model.forward(&tokens, &mut context)?.to_vec::<f32>();
    let mut model = source.load::<BertClassifier>()?.model;
    let (plain, dropped) = (run(&model, Context::inference())?, run(&model, Context::training(seed))?);
    assert_ne!(plain, dropped);
    model.set_recompute(true);
    assert_eq!(run(&model, Context::training(seed))?, dropped);
    assert_eq!(run(&source.with_dropout(0.0).load()?.model, Context::training(seed))?, plain);
    Ok(())
}

#[test]
fn saved_weights_are_those_that_transformers_wrote() -> Result<()> {
    fn check<M: Architecture>(name: &str) -> Result<()> {
        let (source, folder) = (Pretrained::open(fixture(name))?, tempfile::tempdir()?);
        source.save(&source.load::<M>()?.model, &folder)?;
        assert!(weights_in(folder.path()) == weights_in(&fixture(name)), "{name}");
        Ok(())
    }
    check::<BertClassifier>("bert")?;
    check::<BertClassifier>("xlm-roberta")?;
    check::<MaskedLanguageModel>("distilbert-base")?;
    check::<MaskedLanguageModel>("xlm-roberta-base")?;
    check::<ResNet>("resnet")
}

#[test]
fn saving_replaces_a_saved_model_and_nothing_else() -> Result<()> {
    let parent = tempfile::tempdir()?;
    let (base, folder) = (Pretrained::open(fixture("bert-base"))?, parent.path().join("model"));
    let source = base.clone().with_labels(["no", "yes", "maybe"])?.with_dtype(DType::F16)?;
    assert!(base.clone().with_dtype(DType::I32).is_err());
    let model = source.load::<BertClassifier>()?.model;
    source.check_save::<BertClassifier>(&folder)?;
    assert!(!folder.exists());
    source.save(&model, &folder)?;
    source.save(&model, &folder)?;
    let saved = Pretrained::open(&folder)?;
    assert_eq!(saved.labels(), ["no", "yes", "maybe"]);
    assert!(saved.load::<BertClassifier>()?.notes.is_empty());

    let before = weights_in(&folder);
    assert!(base.save(&model, &folder).unwrap_err().message().contains("sizes or labels"));
    // A weight that cannot be read, so that writing fails halfway.
    let bias = model.params().pop().unwrap();
    bias.replace(&bias.value().gather(&Tensor::full([3], 99)?, 0)?)?;
    assert!(source.save(&model, &folder).unwrap_err().message().contains("model.safetensors"));
    fs::write(folder.join("notes.txt"), "mine")?;
    assert!(source.check_save::<BertClassifier>(&folder).unwrap_err().message().contains("notes.txt"));
    assert!(weights_in(&folder) == before && fs::read_dir(&parent)?.count() == 1);

    for name in ["config.json", "vocab.txt", "model.safetensors"] {
        let other = tempfile::tempdir()?;
        fs::write(other.path().join(name), "mine")?;
        assert!(source.check_save::<BertClassifier>(&other).unwrap_err().message().contains(name));
    }
    Ok(())
}

#[test]
fn a_checkpoint_in_bf16_can_be_held_and_saved_bit_for_bit() -> Result<()> {
    let source = Pretrained::open(fixture("llama"))?.with_dtype(DType::BF16)?;
    let (model, parent) = (source.load::<LanguageModel>()?.model, tempfile::tempdir()?);
    assert!(model.params().iter().map(|param| param.value()).all(|x| x.dtype() == DType::BF16 || x.rank() == 1));
    source.save(&model, parent.path().join("model"))?;
    let matrices = |folder: &Path| Weights::from_iter(weights_in(folder).into_iter().filter(|(_, it)| it.1.len() > 1));
    let saved = matrices(&parent.path().join("model"));
    assert!(!saved.is_empty() && saved == matrices(fixture("llama").as_ref()));
    Ok(())
}
