//! Predicting and training as Keras does.

use std::fs;
use std::path::{Path, PathBuf};

use tinsmith_tensor::{DType, Device, Module, Result, Tensor};
use tinsmith_tests::Processor;
use tinsmith_train::data::{Array as Samples, Arrays as Several, Dataset};
use tinsmith_train::formats::files::{Archive, Array, Arrays, Values, read_safetensors, write_safetensors};
use tinsmith_train::layers::{Context, Layer, Precision};
use tinsmith_train::{Save, Trainer, load_model};

use crate::fixture;

const BATCH: usize = 4;

pub fn floats(array: &Array) -> Vec<f32> {
    match &array.values {
        Values::F32(values) => values.clone(),
        Values::I32(values) => values.iter().map(|&value| value as f32).collect(),
        other => panic!("{other:?}"),
    }
}

pub fn array(tensor: &Tensor) -> Result<Array> {
    let values = if tensor.dtype().is_float() { Values::F32(tensor.to_vec()?) } else { Values::I32(tensor.to_vec()?) };
    Ok(Array { shape: tensor.shape().to_vec(), values })
}

fn side(data: &Arrays, prefix: &str) -> Result<Vec<Tensor>> {
    let tensor = |array: &Array| {
        let dtype = if matches!(array.values, Values::I32(_)) { DType::I32 } else { DType::F32 };
        Tensor::from_vec(floats(array), &array.shape)?.cast(dtype)
    };
    data.iter().filter(|(key, _)| key.starts_with(prefix)).map(|(_, array)| tensor(array)).collect()
}

/// The data with the predictions, and the scores and the weights file of one epoch: what `parity.py` calls results.
fn results(model: &dyn Layer, trainer: Option<&mut Trainer>, precision: Precision, data: &Arrays) -> Result<Arrays> {
    let mut found = data.clone();
    found.retain(|key, _| key.starts_with("x/") || key.starts_with("y/"));
    let outputs = model.forward_all(&side(data, "x/")?, &mut Context::inference().precision(precision))?;
    for (at, output) in outputs.iter().enumerate() {
        found.insert(format!("prediction/{at}"), array(output)?);
    }
    let Some(trainer) = trainer else { return Ok(found) };
    let samples = |prefix: &str| {
        let mut arrays = data.iter().filter(|(key, _)| key.starts_with(prefix));
        arrays.try_fold(Several::new(), |all, (_, array)| all.with("", Samples::from_vec(floats(array), &array.shape)?))
    };
    let dataset = Dataset::new(samples("x/")?, samples("y/")?)?;
    // Keras does not adapt a `Normalization` in `fit`.
    let history = trainer.fit(model, &dataset).batch_size(BATCH).shuffle(false).adapt(false).run()?;
    for (name, score) in history.epochs()[0].iter() {
        found.insert(format!("score/{name}"), Array { shape: vec![1], values: Values::F32(vec![score as f32]) });
    }
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("trained.keras");
    trainer.save(model, &path)?;
    found.extend(Archive::read(&path)?.weights.into_iter().map(|(key, array)| (format!("trained/{key}"), array)));
    Ok(found)
}

/// A trained array is judged by how far it moved from where it was in `file`.
fn differences(ours: &Arrays, theirs: &Arrays, file: &Path, precision: Precision) -> Result<Vec<String>> {
    let before = Archive::read(file)?.weights;
    let mut found: Vec<_> =
        ours.keys().filter(|key| !theirs.contains_key(*key)).map(|key| format!("{key} is extra")).collect();
    for (key, want) in theirs {
        let Some(got) = ours.get(key).filter(|got| got.shape == want.shape) else {
            found.push(format!("{key} is missing, or not {:?}", want.shape));
            continue;
        };
        let (got, want, trained) = (floats(got), floats(want), key.strip_prefix("trained/"));
        let start = trained.and_then(|path| before.get(path)).map_or(vec![0.0; want.len()], floats);
        let tolerance = if precision == Precision::Mixed { 2e-2 } else { trained.map_or(1e-4, |_| 2e-3) };
        let limit =
            tolerance * want.iter().zip(start).fold(0f32, |most, (end, start)| most.max((end - start).abs())) + 1e-6;
        if let Some(at) = (0..want.len()).find(|&at| got[at].is_nan() || (got[at] - want[at]).abs() > limit) {
            found.push(format!("{key}[{at}] is {}, not {}", got[at], want[at]));
        }
    }
    Ok(found)
}

pub fn for_keras(name: &str) -> Result<PathBuf> {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("keras");
    fs::create_dir_all(&folder)?;
    Ok(folder.join(name))
}

/// Saves a model with what it then does, which Keras must do too. Loaded here again, it must give the same bits.
pub fn hand_over(
    name: &str,
    model: &dyn Layer,
    mut trainer: Option<Trainer>,
    precision: Precision,
    data: &Arrays,
) -> Result<()> {
    let path = for_keras(&format!("{name}.keras"))?;
    model.reset_states()?;
    trainer.iter().fold(Save::new(model).precision(precision), Save::trainer).write(&path)?;
    let expected = results(model, trainer.as_mut(), precision, data)?;
    write_safetensors(path.with_extension("safetensors"), &expected)?;

    let saved = load_model(&path)?;
    let mut trainer = saved.is_compiled().then(|| saved.trainer().map(|trainer| trainer.verbose(false))).transpose()?;
    assert_eq!(saved.model.params().len(), model.params().len(), "{name}");
    assert!(results(&saved.model, trainer.as_mut(), saved.precision, data)? == expected, "{name} changed in its file");
    Ok(())
}

fn compare(name: &str, hands_over: bool) -> Result<Vec<String>> {
    let file = fixture(&format!("{name}.keras"));
    let (saved, theirs) = (load_model(&file)?, read_safetensors(file.with_extension("safetensors"))?);
    let mut trainer = saved.is_compiled().then(|| saved.trainer().map(|trainer| trainer.verbose(false))).transpose()?;
    let ours = results(&saved.model, trainer.as_mut(), saved.precision, &theirs)?;
    if hands_over {
        hand_over(name, &saved.model, trainer, saved.precision, &theirs)?;
    }
    differences(&ours, &theirs, &file, saved.precision)
}

fn compare_all(wanted: impl Fn(&str) -> bool, hands_over: bool) -> Result<()> {
    let (mut count, mut failures) = (0, Vec::new());
    for entry in fs::read_dir(fixture(""))? {
        let file = entry?.file_name().to_string_lossy().into_owned();
        let Some(name) = file.strip_suffix(".keras").filter(|name| wanted(name)) else { continue };
        let found = compare(name, hands_over).unwrap_or_else(|error| vec![error.to_string()]);
        failures.extend(found.into_iter().take(8).map(|difference| format!("{name}: {difference}")));
        count += 1;
    }
    assert!(count > 0 && failures.is_empty(), "of {count} fixtures:\n{}", failures.join("\n"));
    Ok(())
}

#[test]
fn every_fixture_predicts_and_trains_as_in_keras() -> Result<()> {
    Device::cpu().scope(|| compare_all(|_| true, true))
}

/// The kernels have tests of their own, and a software GPU is slow to compile them.
#[test]
fn weights_and_state_reach_the_gpu_and_come_back() {
    Processor::Gpu.test(|_| compare_all(|name| ["adam", "mixed_precision"].contains(&name), false));
}
