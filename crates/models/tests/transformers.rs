//! Tiny models against `transformers`, from the fixture that `make_fixture.py` writes.

use serde_json::Value;
use tinsmith_autograd::value_and_grad_with;
use tinsmith_models::layers::tensor::{DType, ErrorKind, Module, Result, Tensor};
use tinsmith_models::layers::{Context, Layer};
use tinsmith_models::{BertClassifier, Gpt2, ResNet, ResNetConfig, TransformerConfig};

fn numbers(list: &Value) -> Vec<f32> {
    list.as_array().unwrap().iter().map(|number| number.as_f64().unwrap() as f32).collect()
}

fn assert_close(what: &str, got: &Tensor, expected: &Value) {
    let (got, expected) = (got.to_vec::<f32>().unwrap(), numbers(expected));
    let largest = expected.iter().fold(0f32, |most, value| most.max(value.abs()));
    assert!(largest > 0.0 && got.len() == expected.len());
    for (got, expected) in got.iter().zip(&expected) {
        assert!((got - expected).abs() <= 1e-4 * largest, "{what}: {got}, where transformers has {expected}");
    }
}

fn check(name: &str, model: &impl Module, forward: impl Fn(&Tensor, &mut Context) -> Result<Tensor>) -> Result<()> {
    let case = &serde_json::from_str::<Value>(include_str!("fixture.json")).unwrap()[name];
    let (params, weights) = (model.params(), case["weights"].as_array().unwrap());
    assert_eq!(params.len(), weights.len());
    for (param, weight) in params.iter().zip(weights) {
        param.assign(&Tensor::from_vec(numbers(weight), param.value().shape())?)?;
    }
    let shape: Vec<_> = numbers(&case["shape"]).into_iter().map(|size| size as usize).collect();
    let x = Tensor::from_vec(numbers(&case["x"]), shape)?;
    let (_, logits, gradients) = value_and_grad_with(model, || {
        let logits = forward(&x, &mut Context::inference())?;
        Ok((logits.square()?.mean(..)?, logits))
    })?;
    assert_close("logits", &logits, &case["logits"]);
    assert_close("gradient", gradients.get(&params[0]).unwrap(), &case["gradient"]);
    assert_eq!(gradients.iter().len(), params.iter().filter(|param| param.is_trainable()).count());
    Ok(())
}

fn tiny(mut config: TransformerConfig) -> TransformerConfig {
    (config.vocabulary, config.max_length, config.width, config.inner_width) = (11, 7, 8, 12);
    (config.heads, config.layers) = (2, 2);
    config
}

#[test]
fn bert_with_padding_and_segments() -> Result<()> {
    let model = BertClassifier::new(&tiny(TransformerConfig::bert_base()), 3)?;
    check("bert", &model, |x, context| {
        let tokens = x.cast(DType::I32)?;
        model.classify(&tokens, Some(&tokens), Some(&tokens.greater(6)?.cast(DType::I32)?), context)
    })
}

#[test]
fn gpt2_with_its_tied_output() -> Result<()> {
    let model = Gpt2::new(&tiny(TransformerConfig::gpt2()))?;
    check("gpt2", &model, |x, context| model.forward(&x.cast(DType::I32)?, context))
}

#[test]
fn resnet() -> Result<()> {
    let mut config = ResNetConfig::resnet50();
    (config.channels, config.stem_width, config.stages, config.classes) = (2, 4, vec![(2, 8), (1, 12)], 3);
    let model = ResNet::new(&config)?;
    check("resnet", &model, |x, context| model.forward(x, context))
}

#[test]
fn a_sequence_that_is_too_long_is_refused() -> Result<()> {
    let model = Gpt2::new(&tiny(TransformerConfig::gpt2()))?;
    let error = model.forward(&Tensor::full([1, 8], 1)?, &mut Context::inference()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Shape);
    assert!(error.message().contains("at most 7"), "{error}");
    Ok(())
}
