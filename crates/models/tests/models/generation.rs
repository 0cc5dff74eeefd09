//! The cache, the limits and the cost of a token.

use tinsmith_models::layers::tensor::{ErrorKind, Module, Result, Tensor};
use tinsmith_models::layers::{Context, Layer};
use tinsmith_models::{LanguageModel, Pretrained, Sampling, Stop, TransformerConfig};

use crate::{fixture, own_device};

fn load(name: &str) -> Result<LanguageModel> {
    Ok(Pretrained::open(fixture(name))?.load()?.model)
}

fn all(model: &LanguageModel, prompt: &[u32], count: usize, sampling: &Sampling) -> Result<Vec<u32>> {
    model.generate(prompt, count, sampling)?.collect()
}

#[test]
fn a_long_prompt_is_continued_as_without_a_cache_until_the_context_is_full() -> Result<()> {
    for name in ["gpt2", "llama"] {
        let (model, mut tokens) = (load(name)?, Vec::from_iter((0..292).map(|at| 3 + at * at % 29)));
        let mut generation = model.generate(&tokens, usize::MAX, &Sampling::greedy())?;
        tokens.extend(generation.by_ref().collect::<Result<Vec<_>>>()?);
        assert_eq!((tokens.len(), generation.stop()), (300, Some(Stop::ContextFull)));
        let logits = model.forward(&Tensor::from_vec(tokens.clone(), [1, 300])?, &mut Context::inference())?;
        assert_eq!(logits.argmax(2)?.to_vec::<u32>()?[291..299], tokens[292..]);

        let error = model.generate(&tokens, 1, &Sampling::greedy()).unwrap_err();
        assert!(error.message().contains("300 tokens leave no room"), "{error}");
        let error = model.forward(&Tensor::full([1, 301], 1)?, &mut Context::inference()).unwrap_err();
        assert!(error.message().contains("at most 300"), "{error}");
    }
    Ok(())
}

#[test]
fn a_token_costs_no_plan_and_no_copy_of_the_cache() -> Result<()> {
    let (device, mut config) = (own_device(), TransformerConfig::gpt2());
    (config.vocabulary, config.width, config.inner_width, config.heads, config.layers) = (50, 32, 8, 2, 1);
    let model = device.scope(|| LanguageModel::new(&config))?;
    for sampling in [Sampling::greedy(), Sampling::temperature(1.0)] {
        let mut generation = model.generate(&[1, 2, 3], 1000, &sampling)?;
        generation.nth(2).unwrap()?;
        device.reset_peak();
        let before = device.usage();
        generation.nth(200).unwrap()?;
        let (after, keys_bytes) = (device.usage(), 1024 * 32 * 4);
        assert_eq!(after.plans, before.plans);
        assert!(after.peak_bytes < before.active_bytes + keys_bytes / 2, "{before:?}, then {after:?}");
    }
    Ok(())
}

#[test]
fn a_seed_fixes_the_draws_and_an_end_token_stops_them() -> Result<()> {
    let (model, seeded) = (load("llama")?, |seed| Sampling::temperature(50.0).seed(seed));
    assert_eq!(all(&model, &[], 9, &seeded(1))?, all(&model, &[1], 9, &seeded(1))?);
    assert_ne!(all(&model, &[1], 9, &seeded(1))?, all(&model, &[1], 9, &seeded(2))?);
    assert_eq!(all(&model, &[1], 9, &seeded(1).top_p(1e-6))?, all(&model, &[1], 9, &Sampling::greedy())?);
    let mut generation = model.generate(&[1], 290, &seeded(3))?;
    assert!(!generation.by_ref().collect::<Result<Vec<_>>>()?.contains(&2));
    assert_eq!(generation.stop(), Some(Stop::EndOfText));
    Ok(())
}

#[test]
fn bad_settings_tokens_and_weights_are_errors() -> Result<()> {
    let model = load("gpt2")?;
    for sampling in [Sampling::temperature(-1.0), Sampling::temperature(f32::NAN), Sampling::greedy().top_p(0.0)] {
        assert_eq!(all(&model, &[1], 1, &sampling).unwrap_err().kind(), ErrorKind::Argument);
    }
    assert!(all(&model, &[257], 1, &Sampling::greedy()).unwrap_err().message().contains("token 257"));
    let last = model.params().pop().unwrap();
    last.assign(&(last.value() * f32::NAN)?)?;
    for sampling in [Sampling::greedy(), Sampling::temperature(1.0)] {
        assert!(all(&model, &[1], 5, &sampling).unwrap_err().message().contains("not finite"));
    }
    Ok(())
}
