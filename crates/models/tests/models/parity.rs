//! Against what `transformers` computes: see `cases.py`.

use std::io::{Write, stderr};
use std::path::Path;
use std::{env, fs};

use serde_json::{Map, Value, from_value};
use tinsmith_autograd::value_and_grad_with;
use tinsmith_models::layers::tensor::{DType, Device, Result, Tensor};
use tinsmith_models::layers::{Context, Precision};
use tinsmith_models::{
    Architecture, Bert, BertClassifier, LanguageModel, MaskedLanguageModel, Pretrained, QuestionAnswerer, ResNet,
    Sampling, SentenceEncoder, Stop, TokenClassifier, ViT,
};

use tinsmith_tests::Processor;

use crate::fixture;

pub const TOLERANCE: f32 = 1e-4;

pub fn cases(path: impl AsRef<Path>) -> Map<String, Value> {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

fn tiny_cases() -> impl Iterator<Item = (String, Value)> {
    ["expected.json", "masked.json", "tasks/expected.json"].into_iter().flat_map(|file| cases(fixture(file)))
}

/// The largest difference, as a share of the largest expected number.
pub fn difference(got: &Tensor, expected: &Value) -> Result<f32> {
    let (got, expected): (_, Vec<f32>) = (got.to_vec::<f32>()?, from_value(expected.clone()).unwrap());
    assert!(got.len() == expected.len() && got.iter().all(|value| value.is_finite()));
    let most = got.iter().zip(&expected).fold(0f32, |most, (got, expected)| most.max((got - expected).abs()));
    Ok(most / expected.iter().fold(0f32, |most, value| most.max(value.abs())))
}

/// The inputs, and each text's number of tokens.
fn inputs(source: &Pretrained, case: &Value) -> Result<(Vec<Tensor>, Vec<usize>)> {
    if let Ok(sizes) = from_value::<Vec<[usize; 2]>>(case["sizes"].clone()) {
        let processor = source.image_processor()?;
        let image = |&[height, width]: &[usize; 2]| {
            let byte = |at: usize| ((at / 3 % width).pow(2) / 8 + at / 3 / width * (at % 3 + 2) * 5) as u8;
            let pixels = Vec::from_iter((0..height * width * 3).map(byte));
            Tensor::from_vec(processor.prepare(&pixels, height, width)?, processor.shape())
        };
        return Ok((vec![Tensor::stack(sizes.iter().map(image).collect::<Result<Vec<_>>>()?, 0)?], Vec::new()));
    }
    let (tokenizer, texts): (_, Vec<Vec<String>>) = (source.tokenizer()?, from_value(case["texts"].clone()).unwrap());
    let encode = |text: &Vec<String>| match &text[..] {
        [first, second] => tokenizer.encode_pair(first, second),
        single => tokenizer.encode(&single[0]),
    };
    let texts = texts.iter().map(encode).collect::<Result<Vec<_>>>()?;
    assert_eq!(Value::from_iter(texts.iter().map(|text| text.ids.clone())), case["ids"]);
    Ok((tokenizer.pad(&texts)?.into(), texts.iter().map(|text| text.ids.len()).collect()))
}

/// Everything that the model gives, but for padding.
fn output(model: &impl Architecture, inputs: &(Vec<Tensor>, Vec<usize>), context: &mut Context) -> Result<Tensor> {
    let output = model.forward_all(&inputs.0[..model.input_names().len()], context)?.remove(0);
    if output.rank() == 2 {
        return Ok(output);
    }
    let real = inputs.1.iter().enumerate().map(|(row, &length)| output.index(0, row)?.slice(0, ..length));
    Tensor::concat(real.collect::<Result<Vec<_>>>()?, 0)
}

fn check_model<M: Architecture>(source: &Pretrained, case: &Value, half: bool) -> Result<(M, f32)> {
    let (mut model, inputs) = (
        source.clone().with_dtype(if half { DType::F16 } else { DType::F32 })?.load::<M>()?.model,
        inputs(source, case)?,
    );
    let mut context = Context::inference().precision(if half { Precision::Mixed } else { Precision::F32 });
    let mut worst = difference(&output(&model, &inputs, &mut context)?, &case["output"])?;
    if half {
        assert!(model.params().iter().map(|param| param.value()).all(|x| x.dtype() == DType::F16 || x.rank() == 1));
    } else if case.get("gradient").is_some() {
        for recompute in [false, true] {
            model.set_recompute(recompute);
            let loss = || Ok((output(&model, &inputs, &mut Context::inference())?.square()?.mean(..)?, ()));
            let (gradients, params) = (value_and_grad_with(&model, loss)?.2, model.params());
            assert_eq!(gradients.iter().len(), params.iter().filter(|param| param.is_trainable()).count());
            worst = worst.max(difference(gradients.get(&params[0]).unwrap(), &case["gradient"])?);
        }
    }
    Ok((model, worst))
}

fn check_generation(source: &Pretrained, model: &LanguageModel, case: &Value) -> Result<()> {
    let (tokenizer, mut expected): (_, Vec<u32>) = (source.tokenizer()?, from_value(case["greedy"].clone()).unwrap());
    let prompt = tokenizer.encode_whole(case["prompt"].as_str().unwrap())?;
    let mut generation = model.generate(&prompt, expected.len(), &Sampling::greedy())?;
    let ended = expected.pop_if(|last| model.config().end_tokens.contains(last)).is_some();
    assert_eq!(generation.by_ref().collect::<Result<Vec<_>>>()?, expected);
    assert_eq!(generation.stop(), Some(if ended { Stop::EndOfText } else { Stop::MaxNewTokens }));
    let text = tokenizer.stream(&prompt, expected.iter().copied().map(Ok)).collect::<Result<String>>()?;
    assert_eq!(text, case["continuation"]);
    Ok(())
}

/// The largest relative difference.
fn check(source: &Pretrained, case: &Value, half: bool) -> Result<f32> {
    Ok(match case["kind"].as_str().unwrap() {
        "encoder" => check_model::<Bert>(source, case, half)?.1,
        "classifier" => check_model::<BertClassifier>(source, case, half)?.1,
        "masked" => check_model::<MaskedLanguageModel>(source, case, half)?.1,
        "tokens" => check_model::<TokenClassifier>(source, case, half)?.1,
        "answers" => check_model::<QuestionAnswerer>(source, case, half)?.1,
        "sentence" => check_model::<SentenceEncoder>(source, case, half)?.1,
        "vit" => check_model::<ViT>(source, case, half)?.1,
        "image" => check_model::<ResNet>(source, case, half)?.1,
        _ => {
            let (model, worst) = check_model::<LanguageModel>(source, case, half)?;
            if !half {
                check_generation(source, &model, case)?;
            }
            worst
        }
    })
}

fn save(source: &Pretrained, case: &Value, folder: &Path) -> Result<()> {
    fn save_as<M: Architecture>(source: &Pretrained, folder: &Path) -> Result<()> {
        source.save(&source.load::<M>()?.model, folder)
    }
    match case["kind"].as_str().unwrap() {
        "encoder" => save_as::<BertClassifier>(&source.clone().with_labels(["a", "b", "c"])?, folder),
        "classifier" => save_as::<BertClassifier>(source, folder),
        "masked" => save_as::<MaskedLanguageModel>(source, folder),
        "tokens" => save_as::<TokenClassifier>(source, folder),
        "answers" => save_as::<QuestionAnswerer>(source, folder),
        "sentence" => save_as::<SentenceEncoder>(source, folder),
        "vit" => save_as::<ViT>(source, folder),
        "image" => save_as::<ResNet>(source, folder),
        _ => save_as::<LanguageModel>(source, folder),
    }
}

#[test]
fn tiny_models_as_loaded_and_as_saved() -> Result<()> {
    let temporary = tempfile::tempdir()?;
    for (at, (name, case)) in tiny_cases().enumerate() {
        let (source, saved) = (Pretrained::open(fixture(&name))?, temporary.path().join(at.to_string()));
        save(&source, &case, &saved)?;
        for source in [source, Pretrained::open(saved)?] {
            let worst = check(&source, &case, false)?;
            assert!(worst <= TOLERANCE, "{name}: {worst}");
        }
    }
    Ok(())
}

#[test]
fn tiny_models_in_f16() -> Result<()> {
    for (name, case) in tiny_cases() {
        let worst = check(&Pretrained::open(fixture(&name))?, &case, true)?;
        assert!(worst <= 0.02, "{name}: {worst}");
    }
    Ok(())
}

#[test]
fn a_tiny_llama_generates_on_the_gpu() {
    Processor::Gpu.test(|_| {
        let source = Pretrained::open(fixture("llama"))?;
        check_generation(&source, &source.load()?.model, &cases(fixture("expected.json"))["llama"])
    });
}

#[test]
fn the_encoders_other_jobs_on_the_gpu() {
    Processor::Gpu.test(|_| {
        for (name, mut case) in cases(fixture("tasks/expected.json")) {
            // Their shaders would take long to compile, and `verify` covers them.
            case.as_object_mut().unwrap().remove("gradient");
            let worst = check(&Pretrained::open(fixture(&name))?, &case, false)?;
            assert!(worst <= TOLERANCE, "{name}: {worst}");
        }
        Ok(())
    });
}

/// One small model, or those that `compare.py` names.
#[test]
#[ignore = "downloads from the hub"]
fn real_models() -> Result<()> {
    Device::auto()?.make_current();
    for (name, case) in cases(env::var_os("TINSMITH_CASES").map_or_else(|| fixture("real.json"), Into::into)) {
        let source = Pretrained::open(&name)?;
        let worst = check(&source, &case, false)?;
        let tokens = case["greedy"].as_array().map(|tokens| format!("; {} greedy tokens are the same", tokens.len()));
        println!("{name}: relative difference {worst:.1e}{}", tokens.unwrap_or_default());
        // The test harness hides what `println!` prints.
        writeln!(stderr(), "{name} ran on the {}", Device::current())?;
        assert!(worst <= TOLERANCE);
        if let Some(folder) = env::var_os("TINSMITH_SAVE") {
            save(&source, &case, &Path::new(&folder).join("saved"))?;
        }
    }
    Ok(())
}
