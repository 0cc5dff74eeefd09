//! LoRA on a quantized base, and going on from an adapter. Neither saving nor exporting may lose what was learned.

use std::fs;

use tempfile::TempDir;
use tinsmith_finetune::FineTuner;
use tinsmith_finetune::models::{LanguageModel, Pretrained};
use tinsmith_finetune::train::data::Dataset;
use tinsmith_finetune::train::layers::{Context, Layer, Precision};
use tinsmith_finetune::train::tensor::{DType, Module, Result};
use tinsmith_tests::Processor;

use crate::{checkpoint, greatest_difference, load, tokens, weights};

fn data() -> Result<Dataset> {
    let tokens = tokens(4, 12);
    Dataset::new(tokens.x(), tokens.x())
}

fn loss(source: &Pretrained) -> Result<f64> {
    let tokens = data()?.x().rows(0..4)?;
    let logits = load::<LanguageModel>(source).forward(&tokens, &mut Context::inference())?;
    logits.sparse_cross_entropy(&tokens)?.mean(..)?.item()
}

/// The model after so many steps, and its last `val_loss`.
fn tuned(source: &Pretrained, steps: usize, rate: f64) -> Result<(LanguageModel, f64)> {
    let (mut tuner, data) = (FineTuner::new(load::<LanguageModel>(source)).lora(8).learning_rate(rate), data()?);
    let losses = tuner.fit(&data)?.epochs(steps).validation_data(&data).verbose(false).run()?.get("val_loss")?;
    Ok((tuner.finish_unmerged(), losses[steps - 1]))
}

#[test]
fn a_young_adapter_survives_saving_and_exporting() -> Result<()> {
    let (plain, folder) = (checkpoint("gguf/chat").with_stored_dtype(), TempDir::new()?);
    let [base, adapter, merged, file] = ["base.gguf", "adapter", "merged", "a.gguf"].map(|it| folder.path().join(it));
    let quantized = plain.clone().with_quantization(DType::Q4_0)?;
    quantized.export_gguf(&base)?;
    // What is trained, and what the user then names with the adapter.
    let in_file = Pretrained::open(&base)?;
    for (source, named) in [(&plain, &plain), (&quantized, &plain), (&in_file, &in_file)] {
        let (model, last) = tuned(source, 3, 2e-5)?;
        let gain = loss(source)? - last;
        assert!(gain > 1e-3 && model.params()[0].value().dtype() != DType::F32, "{gain}");
        source.save_adapter(&model, &adapter)?;
        let adapted = named.clone().with_adapter(&adapter)?;
        adapted.export_gguf(&file)?;
        let mut kept = vec![adapted, Pretrained::open(&file)?];
        match source.save(&model, &merged) {
            Err(error) => assert!(source.is_gguf() && error.message().contains("--save adapter"), "{error}"),
            Ok(()) => kept.push(Pretrained::open(&merged)?),
        }
        for source in kept {
            assert!((loss(&source)? - last).abs() < gain / 50.0);
        }
    }
    Ok(())
}

/// How much of the change from `base` to `tuned` is in the blocks' quantized matrices of `rounded`: 1 for all, 0 for none.
fn share_kept(base: &Pretrained, tuned: &Pretrained, rounded: &Pretrained) -> Result<f32> {
    let [base, tuned, rounded] = [base, tuned, rounded].map(|source| load::<LanguageModel>(source).named_params());
    let (mut kept, mut whole) = (0.0, 0.0);
    for (((path, base), (_, tuned)), (_, rounded)) in base.iter().zip(&tuned).zip(&rounded) {
        if path.starts_with("blocks/") && rounded.value().dtype().is_quantized() {
            let [base, tuned, rounded] = [base, tuned, rounded].map(|weight| weight.value().cast(DType::F32));
            let base = base?;
            let change = (tuned? - &base)?;
            kept += ((rounded? - &base)? * &change)?.sum(..)?.item::<f32>()?;
            whole += change.square()?.sum(..)?.item::<f32>()?;
        }
    }
    Ok(kept / whole)
}

#[test]
fn a_model_that_was_tuned_in_4_bits_keeps_its_tuning_when_it_is_quantized_again() -> Result<()> {
    let folder = TempDir::new()?;
    let path = |name: &str| folder.path().join(name);
    let in_4_bits = |name: &str| Pretrained::open(path(name))?.with_quantization(DType::Q4_0);
    for name in ["gguf/gpt2", "gguf/chat"] {
        let base = checkpoint(name).with_quantization(DType::Q4_0)?;
        let model = tuned(&base, 10, 2e-3)?.0;
        base.save(&model, path("merged"))?;
        let merged = Pretrained::open(path("merged"))?;
        // As after more training in f32.
        merged.save(&load::<LanguageModel>(&merged), path("again"))?;
        let mut rounded = vec![in_4_bits("merged")?, in_4_bits("again")?];
        if name == "gguf/chat" {
            base.save_adapter(&model, path("adapter"))?;
            base.export_gguf(path("base.gguf"))?;
            let notes = checkpoint(name).with_adapter(path("adapter"))?.export_gguf(path("wide.gguf"))?;
            assert!(notes.iter().any(|note| note.contains("llama-quantize")), "{notes:?}");
            merged.export_gguf(path("merged.gguf"))?;
            let sources =
                [in_4_bits("merged")?, in_4_bits("wide.gguf")?, in_4_bits("base.gguf")?.with_adapter(path("adapter"))?];
            for (at, source) in sources.iter().enumerate() {
                let file = path(&format!("{at}.gguf"));
                assert!(!source.export_gguf(&file)?.concat().contains("llama-quantize"));
                rounded.push(Pretrained::open(file)?);
            }
            let in_8_bits = Pretrained::open(path("base.gguf"))?.with_quantization(DType::Q8_0)?;
            in_8_bits.with_adapter(path("adapter"))?.export_gguf(path("eight.gguf"))?;
            let record = b"base_quantization";
            assert!(fs::read(path("eight.gguf"))?.windows(record.len()).any(|window| window == record));
            rounded.push(in_4_bits("merged.gguf")?);
        }
        let shares = rounded.iter().map(|rounded| share_kept(&base, &merged, rounded)).collect::<Result<Vec<_>>>()?;
        assert!(shares.iter().all(|share| (0.8..1.2).contains(share)), "{name}: {shares:?}");

        // Without the record, the weights fall back to their codes.
        let (file, key) = (path("again/model.safetensors"), b"base_quantization");
        let mut bytes = fs::read(&file)?;
        let at = bytes.windows(key.len()).position(|window| window == key).unwrap();
        bytes[at] = b'_';
        fs::write(file, bytes)?;
        let share = share_kept(&base, &merged, &in_4_bits("again")?)?;
        assert!(share < 0.3, "{name}: {share}");
    }
    Ok(())
}

#[test]
fn an_adapter_that_is_added_before_quantizing_keeps_most_of_its_effect() -> Result<()> {
    let (source, folder) = (checkpoint("gguf/chat").with_quantization(DType::Q4_0)?, TempDir::new()?);
    let ((model, last), file) = (tuned(&source, 10, 5e-3)?, folder.path().join("a.gguf"));
    source.save_adapter(&model, folder.path().join("adapter"))?;
    source.clone().with_adapter(folder.path().join("adapter"))?.export_gguf(&file)?;
    let (before, exported) = (loss(&source)?, Pretrained::open(&file)?);
    assert!(before - loss(&exported)? > 0.8 * (before - last) && last < 0.7 * before);
    assert_eq!(load::<LanguageModel>(&exported).params()[1].value().dtype(), DType::Q4_0);
    Ok(())
}

#[test]
fn the_gradient_passes_through_quantized_weights_as_through_their_values() -> Result<()> {
    let (source, data) = (checkpoint("gguf/chat").with_quantization(DType::Q4_0)?, data()?);
    let losses = |is_widened: bool, precision| {
        let model: LanguageModel = load(&source);
        for weight in model.params().iter().filter(|_| is_widened) {
            weight.replace(&weight.value().cast(DType::F32)?)?;
        }
        let tuner = FineTuner::new(model).lora(4).learning_rate(0.01).precision(precision);
        tuner.recompute(!is_widened).fit(&data)?.epochs(8).verbose(false).run()?.get("loss")
    };
    let wide = losses(true, Precision::F32)?;
    assert!(losses(false, Precision::F32)?.iter().zip(&wide).all(|(ours, wide)| (ours - wide).abs() < 1e-2));
    assert!(wide[7] < 0.8 * wide[0], "{wide:?}");
    for processor in [Processor::Cpu, Processor::Gpu] {
        processor.test(|_| {
            let mixed = losses(false, Precision::Mixed)?;
            assert!((mixed[0] - wide[0]).abs() < 0.05 && mixed[7] < 0.9 * mixed[0], "{mixed:?}");
            Ok(())
        });
    }
    Ok(())
}

#[test]
fn a_checkpoint_leaves_the_quantized_base_out_and_knows_it_again() -> Result<()> {
    let (folder, data) = (TempDir::new()?, data()?);
    let run = |dtype, resumes| {
        let mut tuner =
            FineTuner::new(load::<LanguageModel>(&checkpoint("gguf/chat").with_quantization(dtype)?)).lora(1);
        tuner.fit(&data)?.epochs(2).checkpoint(folder.path()).resume(resumes).verbose(false).run()?;
        Result::<_>::Ok(tuner.finish_unmerged())
    };
    let model = run(DType::Q4_0, false)?;
    let all: usize = model.params().iter().map(|weight| 4 * weight.value().size()).sum();
    assert!(fs::metadata(folder.path().join("checkpoint.tinsmith"))?.len() < all as u64 / 2);
    assert_eq!(weights(&run(DType::Q4_0, true)?), weights(&model));
    assert!(run(DType::Q8_0, true).unwrap_err().message().contains("quantized weights was q4_0"));
    Ok(())
}

#[test]
fn training_goes_on_from_an_adapter_of_ours_or_of_pefts() -> Result<()> {
    let (folder, data) = (TempDir::new()?, data()?);
    let [first, second] = ["first", "second"].map(|name| folder.path().join(name));
    let fixtures = concat!(env!("CARGO_MANIFEST_DIR"), "/../models/tests/models/fixtures/adapters");
    let base = checkpoint("decoders/qwen2");
    base.save_adapter(&tuned(&base, 2, 0.01)?.0, &first)?;
    for (base, adapter) in [(&base, first.clone()), (&base, format!("{fixtures}/qwen2").into())] {
        let source = base.clone().with_adapter(&adapter)?;
        let model: LanguageModel = load(&source);
        let frozen = |model: &LanguageModel| -> Result<Vec<Vec<f32>>> {
            let base = model.named_params().into_iter().filter(|(path, _)| !path.contains("lora"));
            base.map(|(_, weight)| weight.value().to_vec()).collect()
        };
        let (before, mut tuner) = (frozen(&model)?.concat(), FineTuner::new(model).learning_rate(0.01));
        let history = tuner.fit(&data)?.epochs(3).validation_data(&data).verbose(false).run()?;
        let (start, last, model) = (history.get("loss")?[0], history.get("val_loss")?[2], tuner.finish_unmerged());
        assert!((start - loss(&source)?).abs() < 1e-4 && last < start);
        assert_eq!(greatest_difference(&frozen(&model)?.concat(), &before), 0.0);
        source.save_adapter(&model, &second)?;
        assert!((loss(&base.clone().with_adapter(&second)?)? - last).abs() < 1e-4);
        let size = |folder: &std::path::Path| fs::metadata(folder.join("adapter_model.safetensors")).map(|it| it.len());
        assert!(adapter != first || size(&second)? == size(&first)?);
    }
    Ok(())
}
