//! What a run depends on besides its state, by which a checkpoint or another rank knows that it is the same run.

use std::collections::HashMap;

use tinsmith_data::{Array, Dataset};
use tinsmith_formats::Spec;
use tinsmith_layers::{Layer, outline};
use tinsmith_tensor::Result;

use super::Run;
use crate::trainer::Compiled;

/// Each setting's name and value. Checkpoints hold these, so a name's meaning must never change.
pub(super) type Fingerprint = Vec<(String, String)>;

/// The first setting that both have and that differs, with its two values. An older checkpoint has fewer settings.
pub(super) fn difference<'a>(then: &'a Fingerprint, now: &'a Fingerprint) -> Option<[&'a str; 3]> {
    let now = HashMap::<_, _>::from_iter(now.iter().map(|(name, value)| (name, value)));
    then.iter().find_map(|(name, then)| now.get(name).filter(|now| **now != then).map(|now| [&**name, then, now]))
}

/// All but the checksums of the whole data.
pub(super) fn quick(run: &mut Run<'_>) -> Result<Fingerprint> {
    let (data, settings) = (run.data, run.settings);
    let [loss, metrics] = run.objective.map(|objective| objective.outline()).unwrap_or_default();
    let specs = Vec::from_iter(run.optimizers().into_iter().map(|optimizer| optimizer.spec().ok()));
    let optimizers = Vec::from_iter(specs.iter().map(|spec| spec.as_ref().map_or("your own", Spec::class_name)));
    let general = [
        ("number of samples", data.len().to_string()),
        ("batch size", settings.batch_size.to_string()),
        ("shuffling", (if settings.shuffle { "on" } else { "off" }).to_owned()),
        ("precision", run.step.precision().to_string()),
        ("optimizer", optimizers.join(" and ")),
        ("loss", loss),
        ("list of metrics", metrics),
        ("data's checksum", glimpse(data.inputs().as_slice().iter().chain(data.targets().as_slice()))?),
        ("sample or class weights' checksum", glimpse(data.sample_weight())?),
    ];
    let mut fingerprint = Vec::from(general.map(|(name, value)| (name.to_owned(), value)));
    fingerprint.extend(run.objective.iter().flat_map(|objective| outline(objective.model)));
    fingerprint.extend(settings.facts.iter().cloned());
    let trained = Vec::from_iter(run.step.params().iter().map(|param| u8::from(param.is_trainable())));
    let count = trained.iter().filter(|&&is_trained| is_trained == 1).count();
    fingerprint.push(("model's set of trained weights".into(), format!("{count} ({:08x})", crc32c::crc32c(&trained))));
    for (at, spec) in specs.iter().enumerate() {
        fingerprint.extend(spec.iter().flat_map(|spec| options(spec, &numbered("optimizer", at))));
    }
    Ok(fingerprint)
}

/// With the checksums of every sample, for which data that stays in its files is read once.
pub(super) fn whole(run: &mut Run<'_>) -> Result<Fingerprint> {
    let mut fingerprint = quick(run)?;
    fingerprint.push(("checksum of all the training data".into(), checksum(run.data)?));
    if let Some(validation) = run.validation {
        fingerprint.push(("checksum of all the validation data".into(), checksum(validation)?));
    }
    Ok(fingerprint)
}

/// The options of a trainer's losses.
pub(super) fn of_losses(compiled: &Compiled, model: &dyn Layer) -> Result<Fingerprint> {
    let specs = compiled.heads(&model.output_names())?.into_iter().map(|head| head.loss.as_ref()?.spec().ok());
    Ok(specs.enumerate().filter_map(|(at, spec)| Some(options(&spec?, &numbered("loss", at)))).flatten().collect())
}

fn numbered(noun: &str, at: usize) -> String {
    if at == 0 { noun.into() } else { format!("{noun} {}", at + 1) }
}

/// A resume may change the learning rate.
fn options(spec: &Spec, whole: &str) -> Fingerprint {
    let options = spec.config().iter().filter(|(option, _)| !matches!(option.as_str(), "name" | "learning_rate"));
    options.map(|(option, value)| (format!("{whole}'s `{option}`"), value.to_string())).collect()
}

/// Of some samples alone, which is quick, and of their leading digits alone, in which machines agree.
fn glimpse<'a>(arrays: impl IntoIterator<Item = &'a Array>) -> Result<String> {
    let mut bytes = Vec::new();
    for array in arrays {
        bytes
            .extend(array.glimpse()?.iter().flat_map(|&value| (((value as f32).to_bits() >> 16) as u16).to_le_bytes()));
    }
    Ok(format!("{:08x}", crc32c::crc32c(&bytes)))
}

fn checksum(data: &Dataset) -> Result<String> {
    const BUFFER: usize = 1 << 16;
    let (mut sum, mut bytes) = (0, Vec::with_capacity(BUFFER));
    for array in data.inputs().as_slice().iter().chain(data.targets().as_slice()).chain(data.sample_weight()) {
        bytes.extend(array.shape().iter().flat_map(|&size| (size as u64).to_le_bytes()));
        array.find(|_, value| {
            bytes.extend_from_slice(&value.to_le_bytes());
            if bytes.len() >= BUFFER {
                sum = crc32c::crc32c_append(sum, &bytes);
                bytes.clear();
            }
            false
        })?;
    }
    Ok(format!("{:08x}", crc32c::crc32c_append(sum, &bytes)))
}
