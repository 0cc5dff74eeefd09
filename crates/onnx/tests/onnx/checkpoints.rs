//! Pretrained architectures.

use tinsmith_layers::tensor::{DType, Result};
use tinsmith_layers::{ANY, Layer};
use tinsmith_models::{Architecture, Bert, BertClassifier, LanguageModel, Pretrained, ResNet, SentenceEncoder, ViT};
use tinsmith_onnx::Export;

use crate::{hand_over, noise, tokens};

fn fixture(name: &str) -> String {
    format!("{}/../models/tests/models/fixtures/{name}", env!("CARGO_MANIFEST_DIR"))
}

fn text<M: Architecture>(name: &str, source: &str, length: usize, vocabulary: usize) -> Result<()> {
    let model = Pretrained::open(source)?.load::<M>()?.model;
    let names = model.input_names();
    let export = names.iter().fold(Export::new(&model), |export, name| export.input(name, [length], DType::I32));
    hand_over(name, export, &model, |batch, open| {
        let shape = [batch, if length == ANY { open } else { length }];
        let inputs = [tokens(&shape, vocabulary)?, tokens(&shape, 4)?.minimum(1)?, tokens(&shape, 2)?.flip(1)?];
        Ok(inputs[..names.len()].to_vec())
    })
}

fn image(name: &str, source: &str, scale: usize) -> Result<()> {
    let model = Pretrained::open(source)?.load::<ResNet>()?.model;
    let export = Export::new(&model).input(&model.input_names()[0], [ANY, ANY, 3], DType::F32);
    hand_over(name, export, &model, |batch, open| Ok(vec![noise(&[batch, scale * open, scale * open + 3, 3])?]))
}

#[test]
fn tiny_checkpoints() -> Result<()> {
    image("resnet", &fixture("resnet"), 3)?;
    let vit = Pretrained::open(fixture("tasks/vit"))?.load::<ViT>()?.model;
    let export = Export::new(&vit).input("pixel_values", [16, 16, 3], DType::F32);
    hand_over("vit", export, &vit, |batch, _| Ok(vec![noise(&[batch, 16, 16, 3])?]))?;
    text::<BertClassifier>("bert", &fixture("bert"), ANY, 19)?;
    text::<SentenceEncoder>("sentences", &fixture("bert-base"), ANY, 19)?;
    text::<Bert>("xlm_roberta", &fixture("xlm-roberta"), ANY, 19)?;
    text::<SentenceEncoder>("mpnet", &fixture("tasks/mpnet"), ANY, 19)?;
    text::<LanguageModel>("gpt2", &fixture("gpt2"), ANY, 257)?;
    text::<LanguageModel>("llama", &fixture("llama"), 12, 36)
}

#[test]
fn weights_in_16_bits_are_widened_and_quantized_ones_are_refused() -> Result<()> {
    let source = Pretrained::open(fixture("gguf/chat"))?.with_stored_dtype();
    let model = source.load::<LanguageModel>()?.model;
    let export = Export::new(&model).input("input_ids", [12], DType::I32);
    hand_over("llama_bf16", export, &model, |batch, _| Ok(vec![tokens(&[batch, 12], 54)?]))?;
    let (model, folder) = (source.with_quantization(DType::Q8_0)?.load::<LanguageModel>()?.model, tempfile::tempdir()?);
    let error =
        Export::new(&model).input("input_ids", [12], DType::I32).write(folder.path().join("a.onnx")).unwrap_err();
    assert!(error.message().contains("it is quantized"), "{error}");
    Ok(())
}

#[test]
#[ignore = "it downloads 540 MB"]
fn real_checkpoints() -> Result<()> {
    image("real_resnet", "microsoft/resnet-50", 11)?;
    text::<Bert>("real_bert", "google-bert/bert-base-uncased", ANY, 30_000)
}
