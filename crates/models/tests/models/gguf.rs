//! GGUF files and quantized weights, against what `make_gguf.py` had `transformers` and llama.cpp compute.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use serde_json::{Value, from_value, json};
use tempfile::{NamedTempFile, TempDir};
use tinsmith_formats::gguf::{ElementType, Header, Metadata, Value as Entry};
use tinsmith_models::layers::tensor::{DType, Module, Random, Result, Tensor};
use tinsmith_models::layers::{Context, Layer};
use tinsmith_models::{LanguageModel, Message, Pretrained, Sampling};
use tinsmith_tests::{Processor, assert_close};

use crate::checkpoints::{assert_refused, changed};
use crate::fixture;

fn file(name: &str) -> PathBuf {
    fixture("gguf").join(name).with_extension("gguf")
}

fn expected() -> Value {
    serde_json::from_slice(&fs::read(fixture("gguf/expected.json")).unwrap()).unwrap()
}

fn list<T: serde::de::DeserializeOwned>(value: &Value) -> Vec<T> {
    from_value(value.clone()).unwrap()
}

fn load(source: &Pretrained) -> Result<LanguageModel> {
    Ok(source.load()?.model)
}

fn logits(model: &LanguageModel) -> Result<Tensor> {
    let prompt = Tensor::from_vec(list::<i32>(&expected()["prompt"]), [1, 60])?;
    model.forward(&prompt, &mut Context::inference())?.slice(2, ..4)
}

fn dtypes(model: &LanguageModel, paths: &[&str]) -> Vec<DType> {
    let params = BTreeMap::from_iter(model.named_params());
    paths.iter().map(|&path| params[path].value().dtype()).collect()
}

/// A file's header, and each tensor's bytes.
fn contents(path: &Path) -> (Header, BTreeMap<String, Vec<u8>>) {
    let bytes = fs::read(path).unwrap();
    let header = Header::read(&bytes[..], bytes.len() as u64).unwrap();
    let tensors = header.tensors.iter();
    let tensors =
        tensors.map(|it| (it.name.clone(), bytes[it.start as usize..][..it.bytes().unwrap() as usize].into()));
    let tensors = tensors.collect();
    (header, tensors)
}

/// A copy with another header. Tensors are cut or filled up to fit it.
fn rewritten(path: &Path, change: impl FnOnce(&mut Header)) -> NamedTempFile {
    let ((mut header, tensors), mut copy) = (contents(path), NamedTempFile::new().unwrap());
    change(&mut header);
    let elements = |at: usize, file: &mut File| {
        let mut bytes = tensors.get(&header.tensors[at].name).cloned().unwrap_or_default();
        bytes.resize(header.tensors[at].bytes()? as usize, 0);
        file.write_all(&bytes)
    };
    header.write(copy.as_file_mut(), elements).unwrap();
    copy
}

fn with_key(name: &str, key: &str, value: impl Into<Entry>) -> NamedTempFile {
    rewritten(&file(name), |header| drop(header.metadata.insert(key.into(), value.into())))
}

/// A family's checkpoint with other settings, and with a tokenizer.
fn checkpoint(family: &str, changes: &Value) -> TempDir {
    let folder = changed(&format!("decoders/{family}"), changes, |_| {});
    fs::copy(fixture("llama/tokenizer.json"), folder.path().join("tokenizer.json")).unwrap();
    folder
}

fn exported(source: &Pretrained) -> Result<NamedTempFile> {
    let out = NamedTempFile::new()?;
    source.export_gguf(&out).map(|_| out)
}

#[test]
fn each_family_gives_the_logits_of_transformers() -> Result<()> {
    let families = expected()["families"].take();
    assert_eq!(families.as_object().unwrap().len(), 7);
    for (family, case) in families.as_object().unwrap() {
        println!("{family}");
        assert_close(&logits(&load(&Pretrained::open(file(family))?)?)?, &list(&case["logits"]), 3e-4)?;
    }
    Ok(())
}

#[test]
fn each_family_is_exported_as_the_converter_writes_it() -> Result<()> {
    for (family, case) in expected()["families"].as_object().unwrap() {
        println!("{family}");
        let out = exported(&Pretrained::open(checkpoint(family, &case["changes"]).path())?)?;
        let [(ours, our_bytes), (theirs, their_bytes)] = [out.path(), &file(family)].map(contents);
        assert!(our_bytes.keys().eq(their_bytes.keys()));
        let number = |metadata: &Metadata, key| metadata[key].to_json().as_f64().unwrap_or_default();
        for (key, value) in &theirs.metadata {
            let is_near = (number(&ours.metadata, key) / number(&theirs.metadata, key) - 1.0).abs() < 1e-6;
            assert!(ours.metadata[key] == *value || is_near, "{key}");
        }
        for tensor in theirs.tensors.iter().filter(|it| it.element_type == ElementType::named("BF16").unwrap()) {
            assert!(our_bytes[&tensor.name] == their_bytes[&tensor.name], "{}", tensor.name);
        }
        assert_close(&logits(&load(&Pretrained::open(&out)?)?)?, &list(&case["logits"]), 3e-4)?;
    }
    Ok(())
}

#[test]
fn quantized_types_stay_as_the_file_has_them() {
    for processor in [Processor::Cpu, Processor::Gpu] {
        processor.test(|_| {
            let model = load(&Pretrained::open(file("mixed"))?)?;
            let layers = ["0/projection", "1/projection", "1/mix", "1/gate", "1/up", "1/down"];
            let paths = layers.map(|layer| format!("blocks/{layer}/kernel"));
            let held = [DType::Q8_0, DType::Q4_K, DType::Q5_0, DType::Q5_K, DType::Q4_0, DType::Q5_1];
            assert_eq!(dtypes(&model, &paths.each_ref().map(String::as_str)), held);
            assert_eq!(dtypes(&model, &["tokens/embeddings", "head/kernel"]), [DType::Q6_K, DType::Q8_0]);
            assert_close(&logits(&model)?, &list(&expected()["mixed"]), 1e-3)
        });
    }
}

#[test]
fn a_file_is_exported_unchanged() -> Result<()> {
    for name in ["mixed", "llama", "phi3", "gemma3_text"] {
        let out = exported(&Pretrained::open(file(name))?)?;
        let [(ours, our_bytes), (theirs, their_bytes)] = [out.path(), &file(name)].map(contents);
        assert!(ours.metadata == theirs.metadata && our_bytes == their_bytes, "{name}");
    }
    Ok(())
}

#[test]
fn a_checkpoint_is_quantized_as_the_gguf_package_rounds() -> Result<()> {
    for (name, bits, dtype) in [("chat", "4", DType::Q4_0), ("chat", "8", DType::Q8_0), ("gpt2", "4", DType::Q4_0)] {
        let source = Pretrained::open(fixture("gguf").join(name))?.with_stored_dtype().with_quantization(dtype)?;
        let (loaded, wanted) = (source.load::<LanguageModel>()?, list(&expected()["quantized"][name][bits]));
        assert_eq!(dtypes(&loaded.model, &["tokens/embeddings", "blocks/0/up/kernel"]), [DType::Q8_0, dtype]);
        assert_close(&logits(&loaded.model)?, &wanted, 1e-3)?;
        assert_eq!(loaded.model.generate(&[1, 7], 3, &Sampling::greedy())?.collect::<Result<Vec<_>>>()?.len(), 3);
        let saved = TempDir::new()?;
        source.save(&loaded.model, &saved)?;
        assert_close(&logits(&load(&Pretrained::open(&saved)?)?)?, &wanted, 1e-3)?;
        if name == "chat" {
            assert_eq!(dtypes(&loaded.model, &["blocks/0/down/kernel"]), [DType::BF16]);
            assert!(loaded.notes[0].contains("no multiple of 32: 2"), "{:?}", loaded.notes);
            assert_close(&logits(&load(&Pretrained::open(exported(&source)?.path())?)?)?, &wanted, 1e-3)?;
        }
    }
    assert!(Pretrained::open(fixture("bert"))?.with_quantization(DType::Q4_0).is_err());
    assert!(Pretrained::open(fixture("llama"))?.with_quantization(DType::Q4_K).is_err());
    Ok(())
}

#[test]
fn a_gpu_generates_in_f32_if_that_is_asked_for() {
    Processor::Gpu.test(|_| {
        let model = load(&Pretrained::open(file("mixed"))?.with_dtype(DType::F32)?)?;
        // In f16 every logit would be 0.
        let (_, scale) = model.named_params().into_iter().find(|(path, _)| path == "norm/scale").unwrap();
        scale.assign(&(scale.value() * 1e-9)?)?;
        let logits = model.forward(&Tensor::from_vec(vec![1, 7], [1, 2])?, &mut Context::inference())?;
        let likeliest = logits.index(1, -1)?.argmax(-1)?.item::<u32>()?;
        assert!(
            likeliest > 0 && model.generate(&[1, 7], 1, &Sampling::greedy())?.next().transpose()? == Some(likeliest)
        );
        Ok(())
    });
}

#[test]
fn tokens_are_those_of_llama_cpp() -> Result<()> {
    let expected = expected();
    let check = |path: &Path, tokens: &Value| {
        let (source, texts) = (Pretrained::open(path)?, list::<String>(&expected["texts"]));
        let tokenizer = source.tokenizer()?;
        let ours = texts.iter().map(|text| tokenizer.encode_whole(text)).collect::<Result<Vec<_>>>()?;
        assert_eq!(ours, list::<Vec<u32>>(tokens));
        for (text, tokens) in texts.iter().zip(ours).take(2) {
            let pieces = tokenizer.stream(&[], tokens.into_iter().map(Ok)).collect::<Result<Vec<_>>>()?;
            assert_eq!(pieces.concat(), *text);
        }
        // The second is not named by a key.
        assert_eq!(source.end_tokens()?, [2, 4]);
        Result::<_>::Ok(())
    };
    assert_eq!(expected["byte-level"].as_object().unwrap().len(), 7);
    for (name, tokens) in expected["byte-level"].as_object().unwrap() {
        println!("{name}");
        check(with_key("byte-level", "tokenizer.ggml.pre", name.as_str()).path(), tokens)?;
    }
    check(&file("sentence-piece"), &expected["sentence-piece"])
}

#[test]
fn an_exported_file_has_the_template_and_every_end_token() -> Result<()> {
    let source = Pretrained::open(fixture("gguf/chat"))?;
    let out = exported(&source)?;
    let [ours, theirs] = [Pretrained::open(&out)?, source].map(|source| {
        let template = source.chat_template(&source.tokenizer()?)?.unwrap();
        let tokens = template.encode(&[Message::system("Be brief."), Message::user("Is it far?")])?;
        Result::<_>::Ok((tokens, source.end_tokens()?))
    });
    let ours = ours?;
    assert!(ours == theirs? && ours.1.len() == 2 && ours.0.iter().filter(|&&token| token == 1).count() == 1);
    Ok(())
}

#[test]
fn only_a_file_with_phi_3s_tokenizer_is_named_so() -> Result<()> {
    let name = |folder: &Path| -> Result<_> {
        Ok(contents(exported(&Pretrained::open(folder)?)?.path()).0.metadata.remove("general.name"))
    };
    let (folder, parent) = (checkpoint("phi3", &json!({})), TempDir::new()?);
    let [misleading, plain] = ["my-Phi3", "tuned"].map(|name| parent.path().join(name));
    fs::rename(&folder, &misleading)?;
    assert_eq!(name(&misleading)?, None);
    fs::rename(&misleading, &plain)?;
    let tokenizer = fs::read_to_string(plain.join("tokenizer.json"))?;
    fs::write(plain.join("tokenizer.json"), tokenizer.replace("</s>", "<|endoftext|>"))?;
    assert_eq!(name(&plain)?, Some("tuned (Phi-3)".into()));
    Ok(())
}

#[test]
fn what_is_not_built_is_refused_by_name() {
    let cases: [(&str, &str, Entry, &str); 9] = [
        ("llama", "general.architecture", "mamba".into(), "\"mamba\" is not supported"),
        ("llama", "general.type", "adapter".into(), "\"adapter\" is not supported"),
        ("llama", "split.count", 3.into(), "one part of a model"),
        ("llama", "llama.expert_count", 8.into(), "expert_count"),
        ("llama", "llama.attention.clamp_kqv", 8.0.into(), "clamp_kqv"),
        ("llama", "llama.block_count", 3.into(), "missing: blk.2.attn_q.weight"),
        ("llama", "llama.feed_forward_length", (1 << 26).into(), "misshapen: blk.0.ffn_gate.weight"),
        ("qwen2", "qwen2.rope.scaling.type", "yarn".into(), "`yarn` is not supported"),
        ("gemma3_text", "gemma3.final_logit_softcapping", 30.0.into(), "final_logit_softcapping"),
    ];
    for (name, key, value, words) in cases {
        assert_refused::<LanguageModel>(with_key(name, key, value).path(), words);
    }
    let other_type = rewritten(&file("mixed"), |it| it.tensors[0].element_type = ElementType::named("IQ4_XS").unwrap());
    assert_refused::<LanguageModel>(other_type.path(), "IQ4_XS, is not supported");
    assert_refused::<LanguageModel>("absent.gguf", "no such file");
    let cases: [(&str, Entry, &str); 5] = [
        ("tokenizer.ggml.model", "bert".into(), "\"bert\" is not supported"),
        ("tokenizer.ggml.pre", "viking".into(), "\"viking\" is not supported"),
        ("tokenizer.ggml.token_type", vec![1].into(), "a number for each token"),
        ("tokenizer.ggml.merges", Entry::Texts(vec!["Ġsails Ġsails".into()]), "does not make"),
        ("tokenizer.ggml.bos_token_id", 100_000.into(), "one of the file's tokens"),
    ];
    for (key, value, words) in cases {
        let error =
            Pretrained::open(with_key("byte-level", key, value).path()).and_then(|it| it.tokenizer()).unwrap_err();
        assert!(error.message().contains(words), "{error}");
    }
}

#[test]
fn what_llama_cpp_would_compute_otherwise_is_not_exported() -> Result<()> {
    let folder = TempDir::new()?;
    let export = |path: &Path| Pretrained::open(path)?.export_gguf(folder.path().join("model.gguf"));
    for (family, changes, words) in [
        ("gemma3_text", json!({}), "query_pre_attn_scalar"),
        ("smollm3", json!({}), "no_rope_layers"),
        ("llama", json!({ "hidden_act": "relu" }), "activation"),
        ("llama", json!({ "intermediate_size": 9 }), "misshapen"),
    ] {
        assert!(export(checkpoint(family, &changes).path()).unwrap_err().message().contains(words), "{words}");
    }
    assert!(export(&fixture("gpt2")).unwrap_err().message().contains("Llama's kind"));
    assert_eq!(fs::read_dir(&folder)?.count(), 0);

    assert!(export(checkpoint("mistral", &json!({})).path())?[0].contains("no sliding window"));
    assert_eq!(load(&Pretrained::open(folder.path().join("model.gguf"))?)?.config().max_length, 12);
    Ok(())
}

#[test]
fn a_damaged_file_is_an_error_or_a_model_and_never_a_panic() -> Result<()> {
    let (mut random, copy, mut outcomes) = (Random::new(0), NamedTempFile::new()?, [0; 2]);
    let chat = exported(&Pretrained::open(fixture("gguf/chat"))?.with_quantization(DType::Q4_0)?)?;
    for path in [chat.path(), &file("phi3"), &file("gemma3_text"), &file("byte-level")] {
        let (sound, header_end) = (fs::read(path)?, contents(path).0.tensors[0].start);
        for _ in 0..150 {
            let (mut bytes, mut draw) = (sound.clone(), |below: u64| (random.next_u64() % below) as usize);
            // The settings come first.
            let end = [header_end, 700][draw(2)];
            bytes[draw(end)] = [0, 1, 2, 0x7f, 0xff][draw(5)];
            fs::write(&copy, bytes)?;
            let outcome = Pretrained::open(&copy).and_then(|source| {
                let template = source.tokenizer().and_then(|tokenizer| source.chat_template(&tokenizer));
                _ = template.map(|it| it.map(|it| it.encode(&[Message::user("Is it far?")])));
                load(&source)?.generate(&[1, 7], 1, &Sampling::greedy())?.collect::<Result<Vec<_>>>()
            });
            outcomes[usize::from(outcome.is_ok())] += 1;
        }
    }
    assert!(outcomes.iter().all(|&count| count > 20), "{outcomes:?}");
    Ok(())
}
