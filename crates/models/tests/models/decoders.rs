//! Each family of Llama's kind, against what `make_decoders.py` had `transformers` compute.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value, from_value, json};
use tempfile::TempDir;
use tinsmith_models::layers::tensor::{DType, Module, Result, Tensor};
use tinsmith_models::layers::{Context, Layer, Precision};
use tinsmith_models::{LanguageModel, Pretrained, Sampling};
use tinsmith_tests::{Processor, assert_close};

use crate::checkpoints::{assert_refused, changed, weights_in};
use crate::fixture;

fn folder(family: &str) -> PathBuf {
    fixture("decoders").join(family)
}

fn cases() -> Map<String, Value> {
    let cases: Map<_, _> = serde_json::from_slice(&fs::read(folder("expected.json")).unwrap()).unwrap();
    assert_eq!(cases.len(), 7);
    cases
}

fn load(folder: impl AsRef<Path>, dtype: DType) -> Result<LanguageModel> {
    let loaded = Pretrained::open(folder)?.with_dtype(dtype)?.load()?;
    assert!(loaded.notes.is_empty(), "{:?}", loaded.notes);
    Ok(loaded.model)
}

fn in_old_spelling(family: &str) -> Result<TempDir> {
    let copy = tempfile::tempdir()?;
    fs::copy(folder(family).join("old.json"), copy.path().join("config.json"))?;
    fs::copy(folder(family).join("model.safetensors"), copy.path().join("model.safetensors"))?;
    Ok(copy)
}

fn list<T: serde::de::DeserializeOwned>(value: &Value) -> Vec<T> {
    from_value(value.clone()).unwrap()
}

/// Those of the logits that a case has.
fn logits(model: &LanguageModel, case: &Value) -> Result<Tensor> {
    let mut context = Context::inference().precision(Precision::computing_in(model.params()[0].value().dtype()));
    model.forward(&Tensor::from_vec(list::<i32>(&case["prompt"]), [1, 60])?, &mut context)?.slice(2, ..4)
}

fn check(model: &LanguageModel, family: &str, case: &Value) -> Result<()> {
    println!("{family}");
    assert_close(&logits(model, case)?, &list(&case["logits"]), 3e-4)?;
    for run in case["runs"].as_array().unwrap() {
        let expected = list::<u32>(&run["greedy"]);
        let sampling = Sampling::greedy().repetition_penalty(run["penalty"].as_f64().unwrap() as f32);
        let tokens = model.generate(&list(&run["prompt"]), expected.len(), &sampling)?;
        assert_eq!(tokens.collect::<Result<Vec<_>>>()?, expected);
    }
    Ok(())
}

#[test]
fn each_family_in_both_spellings() -> Result<()> {
    for (family, case) in cases() {
        check(&load(folder(&family), DType::F32)?, &family, &case)?;
        check(&load(in_old_spelling(&family)?.path(), DType::F32)?, &family, &case)?;
    }
    Ok(())
}

#[test]
fn each_family_on_the_gpu() {
    Processor::Gpu.test(|_| {
        cases().iter().try_for_each(|(family, case)| check(&load(folder(family), DType::F32)?, family, case))
    });
}

#[test]
fn each_family_stays_in_bf16_and_is_saved_as_it_was() -> Result<()> {
    for (family, case) in cases() {
        let (source, saved) = (Pretrained::open(folder(&family))?.with_dtype(DType::BF16)?, tempfile::tempdir()?);
        let model = source.load::<LanguageModel>()?.model;
        assert!(model.params().iter().map(|param| param.value()).all(|x| x.dtype() == DType::BF16 || x.rank() == 1));
        let expected = Tensor::from_vec(list::<f32>(&case["logits"]), [1, 60, 4])?;
        let error = ((logits(&model, &case)? - &expected)?.norm(..)? / expected.norm(..))?.item::<f32>()?;
        assert!(error < 0.08, "{family}: {error}");

        source.save(&model, &saved)?;
        assert!(weights_in(saved.path()).keys().eq(weights_in(&folder(&family)).keys()), "{family}");
        assert_eq!(Pretrained::open(&saved)?.settings()["architectures"], source.settings()["architectures"]);
        assert_close(&logits(&load(&saved, DType::F32)?, &case)?, &list(&case["logits"]), 3e-4)?;
    }
    Ok(())
}

#[test]
fn a_model_that_overflows_f16_goes_on_in_f32() {
    let case = &cases()["gemma3_text"];
    let generate = |dtype, factor: f32, sampling: &Sampling| -> Result<Vec<u32>> {
        let model = load(folder("gemma3_text"), dtype)?;
        // A norm follows it, so only a type's range can make this matter.
        let (_, mix) = model.named_params().into_iter().find(|(path, _)| path == "blocks/1/mix/kernel").unwrap();
        mix.assign(&(mix.value() * factor)?)?;
        assert!(mix.value().is_finite()?.all(..)?.item::<bool>()?);
        model.generate(&list(&case["prompt"]), 12, sampling)?.collect()
    };
    for processor in [Processor::Cpu, Processor::Gpu] {
        processor.test(|_| {
            for sampling in [Sampling::greedy(), Sampling::temperature(0.7).top_p(0.9).seed(1)] {
                let wanted = generate(DType::F32, 32_768.0, &sampling)?;
                assert_eq!(generate(DType::F16, 32_768.0, &sampling)?, wanted);
                assert_eq!(generate(DType::BF16, 32_768.0, &sampling)?, generate(DType::BF16, 1.0, &sampling)?);
            }
            assert_eq!(generate(DType::F32, 32_768.0, &Sampling::greedy())?, list::<u32>(&case["runs"][0]["greedy"]));
            Ok(())
        });
    }
}

#[test]
fn what_is_not_built_is_refused_by_name() {
    let llama3 = json!({ "rope_type": "llama3", "factor": 8, "low_freq_factor": 4, "high_freq_factor": 4 });
    let cases = [
        ("llama", json!({ "rope_parameters": { "rope_type": "dynamic", "factor": 2 } }), "`dynamic` is not supported"),
        ("qwen2", json!({ "rope_scaling": { "type": "yarn", "factor": 4 } }), "`yarn` is not supported"),
        ("llama", json!({ "rope_scaling": llama3 }), "high_freq_factor"),
        ("llama", json!({ "rope_scaling": { "type": "linear", "factor": 0 } }), "`factor`: it must be above 0"),
        ("llama", json!({ "rope_scaling": { "type": "linear", "factor": 2, "mscale": 1 } }), "mscale"),
        ("llama", json!({ "partial_rotary_factor": 0.5 }), "partial_rotary_factor"),
        ("llama", json!({ "sliding_window": 4 }), "sliding_window"),
        ("llama", json!({ "model_type": "qwen3_moe" }), "`qwen3_moe` is not supported"),
        ("mistral", json!({ "sliding_window": 0 }), "sliding_window"),
        ("mistral", json!({ "attention_bias": true }), "attention_bias"),
        ("qwen2", json!({ "use_mrope": true }), "use_mrope"),
        ("qwen2", json!({ "use_sliding_window": false }), "no `sliding_window` is in use"),
        ("qwen3", json!({ "layer_types": ["full_attention", "linear_attention"] }), "`linear_attention`"),
        ("qwen3", json!({ "layer_types": ["full_attention"] }), "1 entries for 2 layers"),
        ("qwen3", json!({ "model_type": "smollm3" }), "surplus: model.layers.0.self_attn.k_norm.weight"),
        ("gemma3_text", json!({ "final_logit_softcapping": 30.0 }), "final_logit_softcapping"),
        ("gemma3_text", json!({ "attn_logit_softcapping": 50.0 }), "attn_logit_softcapping"),
        ("gemma3_text", json!({ "use_bidirectional_attention": true }), "use_bidirectional_attention"),
        ("gemma3_text", json!({ "rope_parameters": { "rope_theta": 10 } }), "rope_theta"),
        ("phi3", json!({ "head_dim": 16 }), "`short_factor`: it must be 6 numbers"),
        ("phi3", json!({ "rope_parameters": { "partial_rotary_factor": 0.4 } }), "an even part"),
        ("smollm3", json!({ "no_rope_layers": [1] }), "no_rope_layers"),
    ];
    for (family, options, words) in cases {
        assert_refused::<LanguageModel>(changed(&format!("decoders/{family}"), &options, |_| {}), words);
    }
}

#[test]
fn a_cache_grows_with_the_text_and_not_with_its_limit() -> Result<()> {
    let copy = changed("decoders/qwen2", &json!({ "max_position_embeddings": 1 << 24 }), |_| {});
    let device = crate::own_device();
    let model = device.scope(|| load(&copy, DType::F32))?;
    let mut tokens = vec![3, 1, 4];
    tokens.extend(model.generate(&tokens, usize::MAX, &Sampling::greedy())?.take(1297).collect::<Result<Vec<_>>>()?);
    assert!(device.usage().peak_bytes < 4 << 20, "{:?}", device.usage());
    let logits =
        device.scope(|| model.forward(&Tensor::from_vec(tokens.clone(), [1, 1300])?, &mut Context::inference()))?;
    assert_eq!(logits.argmax(2)?.to_vec::<u32>()?[1270..1299], tokens[1271..]);
    Ok(())
}

#[test]
fn generation_stops_at_each_end_token_that_its_settings_list() -> Result<()> {
    let run = &cases()["llama"]["runs"][0];
    let greedy = list::<u32>(&run["greedy"]);
    let last = (1..12).rfind(|&at| !greedy[..at].contains(&greedy[at])).unwrap();
    let unused = (0..40).find(|token| !greedy.contains(token)).unwrap();
    let copy = changed("decoders/llama", &json!({ "eos_token_id": unused }), |_| {});
    let settings = json!({ "eos_token_id": [unused, greedy[last]] });
    fs::write(copy.path().join("generation_config.json"), settings.to_string())?;
    let model = load(&copy, DType::F32)?;
    let tokens = model.generate(&list(&run["prompt"]), 12, &Sampling::greedy())?;
    assert_eq!(tokens.collect::<Result<Vec<_>>>()?, greedy[..last]);
    Ok(())
}
