//! What a run depends on besides its state, by which a checkpoint or another rank knows that it is the same run.

use tinsmith_data::Array;
use tinsmith_tensor::Result;

use super::Run;

/// Each setting's name and value. Checkpoints hold these, so a name's meaning must never change.
pub(super) type Course = Vec<(String, String)>;

pub(super) fn course(run: &mut Run<'_>) -> Result<Course> {
    let (data, settings) = (run.data, run.settings);
    let [loss, metrics] = run.objective.map(|objective| objective.outline()).unwrap_or_default();
    let optimizers = run.optimizers().into_iter().map(|optimizer| optimizer.spec().ok());
    let optimizers =
        Vec::from_iter(optimizers.map(|spec| spec.map_or("your own".into(), |spec| spec.class_name().to_owned())));
    let course = [
        ("number of samples", data.len().to_string()),
        ("batch size", settings.batch_size.to_string()),
        ("shuffling", (if settings.shuffle { "on" } else { "off" }).to_owned()),
        ("precision", run.step.precision().to_string()),
        ("optimizer", optimizers.join(" and ")),
        ("loss", loss),
        ("list of metrics", metrics),
        ("data's checksum", checksum(data.inputs().as_slice().iter().chain(data.targets().as_slice()))?),
        ("sample or class weights' checksum", checksum(data.sample_weight())?),
    ];
    Ok(course.map(|(name, value)| (name.to_owned(), value)).into())
}

/// Of some samples alone, which is quick, and of their leading digits alone, in which machines agree.
fn checksum<'a>(arrays: impl IntoIterator<Item = &'a Array>) -> Result<String> {
    let mut bytes = Vec::new();
    for array in arrays {
        bytes
            .extend(array.glimpse()?.iter().flat_map(|&value| (((value as f32).to_bits() >> 16) as u16).to_le_bytes()));
    }
    Ok(format!("{:08x}", crc32c::crc32c(&bytes)))
}
