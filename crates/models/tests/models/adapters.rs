//! LoRA adapters in `peft`'s folders, against what `make_adapters.py` had it compute.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, from_value, json};
use tempfile::TempDir;
use tinsmith_models::layers::tensor::{Module, Random, Result, Tensor};
use tinsmith_models::layers::{Context, Layer};
use tinsmith_models::{Architecture, LanguageModel, Pretrained};
use tinsmith_tests::assert_close;

use crate::checkpoints::weights_in;
use crate::fixture;

fn json_in(path: PathBuf) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

fn adapter_for(base: &str) -> PathBuf {
    fixture("adapters").join(base.trim_start_matches("decoders/"))
}

fn load(base: &str, adapter: impl AsRef<Path>) -> Result<LanguageModel> {
    Ok(Pretrained::open(fixture(base))?.with_adapter(adapter)?.load()?.model)
}

fn logits(model: &LanguageModel) -> Result<Tensor> {
    let tokens: Vec<i32> = from_value(json_in(fixture("adapters/expected.json"))["tokens"].take()).unwrap();
    model.forward(&Tensor::from_vec(tokens, [1, 16])?, &mut Context::inference())?.slice(2, ..4)
}

#[test]
fn an_adapter_of_peft_gives_its_logits_apart_and_merged() -> Result<()> {
    for (base, expected) in json_in(fixture("adapters/expected.json"))["logits"].as_object().unwrap() {
        let (mut model, expected): (_, Vec<f32>) =
            (load(base, adapter_for(base))?, from_value(expected.clone()).unwrap());
        assert_close(&logits(&model)?, &expected, 3e-4)?;
        model.merge_lora()?;
        assert_close(&logits(&model)?, &expected, 3e-4)?;
    }
    Ok(())
}

#[test]
fn a_saved_adapter_is_laid_out_as_that_of_peft_and_loads_again() -> Result<()> {
    for base in ["decoders/qwen3", "decoders/phi3", "gpt2"] {
        let (source, folder) = (Pretrained::open(fixture(base))?, TempDir::new()?);
        let mut model: LanguageModel = source.load()?.model;
        assert!(source.save_adapter(&model, &folder).unwrap_err().message().contains("must have adapters"));
        model.add_lora(2)?;
        for (_, up) in model.named_params().iter().filter(|(path, _)| path.ends_with("lora/up")) {
            up.assign(&Random::new(3).normal(up.value().shape(), 0.0, 0.3)?)?;
        }
        source.save_adapter(&model, &folder)?;
        source.save_adapter(&model, &folder)?;
        assert_close(&logits(&load(base, &folder)?)?, &logits(&model)?.to_vec()?, 1e-4)?;

        let outline = |folder: &Path| Vec::from_iter(weights_in(folder).into_iter().map(|(name, x)| (name, x.0, x.1)));
        assert_eq!(outline(folder.path()), outline(&adapter_for(base)));
        let [ours, theirs] =
            [folder.path(), &adapter_for(base)].map(|folder| json_in(folder.join("adapter_config.json")));
        assert!(ours.as_object().unwrap().keys().all(|option| theirs.get(option).is_some()));
        assert_eq!(ours["fan_in_fan_out"], theirs["fan_in_fan_out"]);

        assert!(source.check_save::<LanguageModel>(&folder).unwrap_err().message().contains("would be lost"));
        assert!(source.check_save_adapter(fixture("llama")).unwrap_err().message().contains("would be lost"));
        assert!(Pretrained::open(&folder).unwrap_err().message().contains("it is an adapter"));
    }
    Ok(())
}

#[test]
fn an_adapter_of_another_kind_or_for_another_model_is_refused() -> Result<()> {
    let cases = [
        ("decoders/qwen2", json!({ "peft_type": "IA3" }), "peft_type"),
        ("decoders/qwen2", json!({ "use_dora": true }), "use_dora"),
        ("decoders/qwen2", json!({ "init_lora_weights": "pissa" }), "init_lora_weights"),
        ("decoders/qwen2", json!({ "modules_to_save": ["lm_head"] }), "modules_to_save"),
        ("decoders/qwen2", json!({ "alpha_pattern": { "q_proj": 1 } }), "alpha_pattern"),
        ("decoders/qwen2", json!({ "r": 4 }), "is [2, 16], not [4, 16]"),
        ("decoders/qwen3", json!({}), "q_proj.lora_B.weight is [16, 2], not [48, 2]"),
        ("decoders/smollm3", json!({}), "missing: base_model.model.model.layers.2."),
        ("gpt2", json!({}), "surplus: base_model.model.model.layers.0."),
        ("bert", json!({}), "only a language model"),
    ];
    for (base, options, words) in cases {
        let (from, copy) = (adapter_for("qwen2"), TempDir::new()?);
        let mut settings = json_in(from.join("adapter_config.json"));
        settings.as_object_mut().unwrap().extend(options.as_object().unwrap().clone());
        fs::write(copy.path().join("adapter_config.json"), settings.to_string())?;
        fs::copy(from.join("adapter_model.safetensors"), copy.path().join("adapter_model.safetensors"))?;
        let error = load(base, &copy).unwrap_err();
        assert!(error.message().contains(words), "{error}");
    }
    Ok(())
}
