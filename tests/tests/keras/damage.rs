//! Files that are cut short or corrupted give errors, never a panic or other numbers.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use tinsmith_tensor::{Random, Result};
use tinsmith_train::formats::files::{Archive, read_hdf5, read_safetensors, write_hdf5};
use tinsmith_train::formats::{Value, json};

use crate::fixture;
use crate::refusals::load_edited;

/// `TINSMITH_DAMAGE_ROUNDS` asks for a longer search.
fn rounds(usual: usize) -> usize {
    std::env::var("TINSMITH_DAMAGE_ROUNDS").ok().and_then(|rounds| rounds.parse().ok()).unwrap_or(usual)
}

/// Calls `read` on damaged copies, and says whether each was cut short.
fn damage(whole: &[u8], mut read: impl FnMut(&Path, bool)) -> Result<()> {
    let (folder, mut random) = (tempfile::tempdir()?, Random::new(1));
    let mut below = |end: usize| (random.next_u64() % end as u64) as usize;
    // Padding is most of an HDF5 file, and nothing reads it.
    let places: Vec<_> =
        (0..whole.len()).filter(|&at| whole[at.saturating_sub(7)..=at].iter().any(|&byte| byte != 0)).collect();
    let path = folder.path().join("damaged");
    for round in 0..rounds(1500) {
        let (mut bytes, at) = (whole.to_vec(), places[below(places.len())]);
        match round % 5 {
            0 => bytes.truncate(at),
            1 => bytes[at] ^= 1 << below(8),
            2 => bytes[at..].iter_mut().take(1 + below(8)).for_each(|byte| *byte = 0xff),
            3 => bytes[at..].iter_mut().take(8).zip(&whole[places[below(places.len())]..]).for_each(|(a, b)| *a = *b),
            _ => (0..4).for_each(|_| bytes[places[below(places.len())]] = below(256) as u8),
        }
        fs::write(&path, bytes)?;
        read(&path, round % 5 == 0);
    }
    Ok(())
}

#[test]
fn an_archive_is_whole_or_an_error() -> Result<()> {
    let (mut archive, folder) = (Archive::read(fixture("adam.keras"))?, tempfile::tempdir()?);
    archive.extras.insert("note", 1, json!("kept"));
    archive.write(folder.path().join("ours.keras"))?;
    for file in [fixture("adam.keras"), folder.path().join("ours.keras")] {
        let whole = Archive::read(&file)?;
        // Some bytes, such as dates, mean nothing.
        damage(&fs::read(&file)?, |path, is_cut| match Archive::read(path) {
            Ok(archive) => assert!(!is_cut && archive == whole),
            Err(error) => assert!(error.to_string().contains("damaged: "), "{error}"),
        })?;
    }
    Ok(())
}

/// Neither format has a checksum of its numbers, so only a cut is sure to show.
#[test]
fn a_weights_file_never_panics() -> Result<()> {
    let (mut kerass, folder) = (Vec::new(), tempfile::tempdir()?);
    let mut zip = zip::ZipArchive::new(File::open(fixture("adam.keras"))?).unwrap();
    zip.by_name("model.weights.h5").unwrap().read_to_end(&mut kerass)?;
    write_hdf5(folder.path().join("ours.h5"), &Archive::read(fixture("adam.keras"))?.weights)?;
    for whole in [kerass, fs::read(folder.path().join("ours.h5"))?] {
        damage(&whole, |path, is_cut| match read_hdf5(path) {
            Ok(_) => assert!(!is_cut),
            // That is what a panic inside the library turns into.
            Err(error) => assert!(!error.to_string().contains("makes no sense"), "{error}"),
        })?;
    }
    damage(&fs::read(fixture("adam.safetensors"))?, |path, is_cut| assert!(read_safetensors(path).is_err() || !is_cut))
}

fn pointers(value: &Value, path: String, found: &mut Vec<String>) {
    match value {
        Value::Array(items) => items.iter().enumerate().for_each(|(at, v)| pointers(v, format!("{path}/{at}"), found)),
        Value::Object(items) => items.iter().for_each(|(key, v)| pointers(v, format!("{path}/{key}"), found)),
        _ => {}
    }
    // These are most of a file, and say little.
    if !["initializer/", "dtype/", "build_config", "/shape", "module", "registered"]
        .iter()
        .any(|part| path.contains(part))
    {
        found.push(path);
    }
}

#[test]
fn nonsense_in_a_configuration_never_panics() -> Result<()> {
    let nonsense =
        json!([null, true, 0, -1, 7, -9, 1e30, 4_000_000_000u64, i64::MIN, "", "dense", [], [0], [[]], [1, 2, 3], {}]);
    let (nonsense, mut random, mut refused) = (nonsense.as_array().unwrap(), Random::new(2), 0);
    let names = ["attention", "convolution", "masks", "merging", "mixed_precision", "nested_and_shared", "recurrent"];
    let names = names.into_iter().chain(["arithmetic", "normalization", "pooling_and_reshaping"]);
    for name in names.cycle().take(rounds(200)) {
        let loaded = load_edited(&format!("{name}.keras"), |archive| {
            let mut found = Vec::new();
            pointers(&archive.config, String::new(), &mut found);
            let place = &found[random.next_u64() as usize % found.len()];
            *archive.config.pointer_mut(place).unwrap() = nonsense[random.next_u64() as usize % nonsense.len()].clone();
        });
        refused += usize::from(loaded.and_then(|saved| saved.trainer()).is_err());
    }
    assert!(refused > rounds(200) / 2, "only {refused} were refused");
    Ok(())
}
