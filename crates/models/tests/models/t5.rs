//! T5 and Flan-T5, against what `make_t5.py` had `transformers` compute.

use std::fs;

use serde_json::{Map, Value, from_value, json};
use tinsmith_autograd::value_and_grad_with;
use tinsmith_models::layers::tensor::{Module, Result, Tensor};
use tinsmith_models::layers::{Context, Layer};
use tinsmith_models::{Architecture, Pretrained, Sampling, Stop, T5};
use tinsmith_tests::Processor;

use crate::parity::{TOLERANCE, cases, difference};
use crate::{fixture, own_device};

fn expected() -> Map<String, Value> {
    cases(fixture("t5/expected.json"))
}

fn open(name: &str) -> Result<Pretrained> {
    Pretrained::open(fixture("t5").join(name))
}

fn rows(value: &Value) -> Vec<Vec<u32>> {
    from_value(value.clone()).unwrap()
}

/// Both prompts in one batch, and the decoder's tokens.
fn inputs(source: &Pretrained, case: &Value) -> Result<[Tensor; 3]> {
    let (tokenizer, prompts) = (source.tokenizer()?, case["prompts"].as_array().unwrap().iter());
    let prompts = prompts.map(|prompt| tokenizer.encode(prompt.as_str().unwrap())).collect::<Result<Vec<_>>>()?;
    assert_eq!(Vec::from_iter(prompts.iter().map(|prompt| prompt.ids.clone())), rows(&case["ids"]));
    let [ids, mask, _] = tokenizer.pad(&prompts)?;
    Ok([ids, mask, Tensor::from_vec(rows(&case["answers"]).concat(), [2, 16])?])
}

fn check(source: &Pretrained, case: &Value) -> Result<()> {
    let model = source.load::<T5>()?.model;
    let logits = model.forward_all(&inputs(source, case)?, &mut Context::inference())?.remove(0);
    assert!(difference(&logits, &case["output"])? <= TOLERANCE);
    for (prompt, mut expected) in rows(&case["ids"]).iter().zip(rows(&case["greedy"])) {
        let mut generation = model.generate(prompt, 30, &Sampling::greedy())?;
        let has_ended = expected.pop_if(|last| *last == 1).is_some();
        assert_eq!(generation.by_ref().collect::<Result<Vec<_>>>()?, expected);
        assert_eq!(generation.stop(), Some(if has_ended { Stop::EndOfText } else { Stop::MaxNewTokens }));
    }
    Ok(())
}

#[test]
fn logits_and_greedy_tokens_as_loaded_and_as_saved() -> Result<()> {
    let temporary = tempfile::tempdir()?;
    for (name, case) in expected() {
        let (source, saved) = (open(&name)?, temporary.path().join(&name));
        check(&source, &case)?;
        source.save(&source.load::<T5>()?.model, &saved)?;
        check(&Pretrained::open(&saved)?, &case)?;

        // As version 4 of `transformers` spells the same.
        let mut config = cases(saved.join("config.json"));
        config.retain(|option, _| !["scale_decoder_outputs", "dense_act_fn", "is_gated_act"].contains(&&**option));
        config.insert("tie_word_embeddings".into(), json!(name != "flan"));
        fs::write(saved.join("config.json"), Value::Object(config).to_string())?;
        check(&Pretrained::open(&saved)?, &case)?;
    }
    Ok(())
}

#[test]
fn logits_and_greedy_tokens_on_the_gpu() {
    Processor::Gpu.test(|_| expected().iter().try_for_each(|(name, case)| check(&open(name)?, case)));
}

#[test]
fn gradients_reach_every_weight() -> Result<()> {
    for (name, case) in expected() {
        let source = open(&name)?;
        let (mut model, inputs) = (source.load::<T5>()?.model, inputs(&source, &case)?);
        for recompute in [false, true] {
            model.set_recompute(recompute);
            let loss = || Ok((model.forward_all(&inputs, &mut Context::inference())?[0].square()?.mean(..)?, ()));
            let (gradients, params) = (value_and_grad_with(&model, loss)?.2, model.params());
            assert_eq!(gradients.iter().len(), params.len());
            assert!(difference(gradients.get(&params[0]).unwrap(), &case["gradient"])? <= TOLERANCE, "{name}");
        }
    }
    Ok(())
}

#[test]
fn an_answer_that_outgrows_its_cache_is_what_a_whole_pass_gives() -> Result<()> {
    let temporary = tempfile::tempdir()?;
    let (source, folder) = (open("flan")?, temporary.path().join("endless"));
    source.save(&source.load::<T5>()?.model, &folder)?;
    fs::write(folder.join("generation_config.json"), r#"{"eos_token_id": []}"#)?;
    let (model, prompt) = (Pretrained::open(folder)?.load::<T5>()?.model, [5, 7, 9, 1]);
    let answer = model.generate(&prompt, 1300, &Sampling::greedy())?.collect::<Result<Vec<_>>>()?;
    let given = Tensor::from_vec([&[0], &answer[..1299]].concat(), [1, 1300])?;
    let inputs = [Tensor::from_vec(prompt.to_vec(), [1, 4])?, Tensor::ones([1, 4])?, given];
    let logits = model.forward_all(&inputs, &mut Context::inference())?.remove(0);
    assert_eq!(logits.argmax(-1)?.to_vec::<u32>()?, answer);
    Ok(())
}

#[test]
fn later_tokens_cost_no_plan() -> Result<()> {
    let device = own_device();
    let (model, prompt) = (device.scope(|| open("flan")?.load::<T5>())?.model, &rows(&expected()["flan"]["ids"])[0]);
    let plans_after = |tokens| -> Result<_> {
        assert_eq!(model.generate(prompt, tokens, &Sampling::greedy())?.collect::<Result<Vec<_>>>()?.len(), tokens);
        Ok(device.usage().plans)
    };
    assert_eq!(plans_after(4)?, plans_after(30)?);
    Ok(())
}

#[test]
fn bad_prompts_and_inputs_are_refused() -> Result<()> {
    let model = open("first")?.load::<T5>()?.model;
    for (prompt, words) in [(vec![], "it is empty"), (vec![99], "outside"), (vec![5; 20_000], "at most 16384")] {
        let error = model.generate(&prompt, 5, &Sampling::greedy()).unwrap_err();
        assert!(error.message().contains(words), "{error}");
    }
    let error = model.forward(&Tensor::from_vec(vec![5, 1], [1, 2])?, &mut Context::inference()).unwrap_err();
    assert!(error.message().contains("the decoder's tokens"), "{error}");
    Ok(())
}
