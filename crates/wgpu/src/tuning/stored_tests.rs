//! The probe, `tune` and their store, on whatever adapter there is.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::time::Duration;

use tinsmith_graph::DType::{F16, F32};
use tinsmith_graph::backend::Backend;
use tinsmith_graph::tuning::{Tunable, Tuned};
use tinsmith_graph::{Error, ErrorKind, Result};

use super::measure::{self, Candidate};
use super::{APPLE, AttentionTile, DISCRETE, MEASURED, SMALLEST_TILE, Start, probe, text};
use crate::{Family, Form, Gpu, GpuOptions, Profile, Sabotage, Tile};

const LONG: Duration = Duration::from_secs(3600);
const DIRECT: Tile = Tile::direct([1, 16, 512], 64);

fn open(folder: &Path, options: GpuOptions) -> Option<Gpu> {
    let gpu = Gpu::open(&options.allow_software(true).cache_folder(Some(folder.into())));
    let skip = |error: &Error| {
        assert!(std::env::var("TINSMITH_REQUIRE_GPU").as_deref() != Ok("1"), "{error}");
        // The test harness hides what `eprintln!` prints.
        _ = writeln!(std::io::stderr(), "skipped a GPU test: {error}");
    };
    gpu.inspect_err(skip).ok()
}

fn tune(gpu: &Gpu, candidates: &[Candidate]) -> Result<Tuned> {
    measure::tune(&gpu.opened, candidates, LONG, &mut |_| Ok(()))
}

/// The same file with a change, and a checksum that fits it.
fn forged(file: &str, change: impl Fn(&str) -> String) -> String {
    let body = change(file.rsplit_once("checksum ").unwrap().0);
    format!("{body}checksum {:016x}\n", text::checksum(&body))
}

/// The file with other words after those that start a line.
fn with_line(file: &str, start: &str, rest: &str) -> String {
    let line = |line: &str| if line.starts_with(start) { format!("{start}{rest}\n") } else { format!("{line}\n") };
    forged(file, |body| body.lines().map(line).collect::<Vec<_>>().concat())
}

#[test]
fn the_files_of_version_1_are_read() {
    let [table, probed] = [include_str!("../../tests/tuning-1.table"), include_str!("../../tests/tuning-1.probe")];
    let adapter = table.lines().nth(1).unwrap().strip_prefix("adapter ").unwrap();
    let tuning = text::read(text::unseal(adapter, table).unwrap(), &APPLE, false).unwrap();
    assert_eq!((tuning.name, tuning.cores), (MEASURED, 132));
    assert_eq!(text::seal(adapter, &text::write(tuning)), table);
    assert_eq!(text::unseal(adapter, probed), Ok("cores 132\n"));
    assert_eq!(text::unseal("Apple M1, Metal", table), Err(format!("it is for {adapter}")));
}

#[test]
fn every_row_can_be_written_and_read_back() {
    for row in [&DISCRETE, &APPLE, Start::Wrong.row()] {
        let lines = text::write(row);
        assert_eq!(format!("{:?}", text::read(&lines, row, false)), format!("{:?}", Some(row)));
    }
}

#[test]
fn the_count_is_stored_and_a_bad_file_is_counted_again() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let counting = |folder: &Path| open(folder, GpuOptions::default().start_from(Start::Apple));
    let Some(gpu) = counting(folder.path()) else { return Ok(()) };
    let (setup, counts) = (gpu.setup(), probe::submit(&gpu.opened.tester)?);
    assert!(setup.cores_are == "counted" && setup.cores.is_power_of_two());
    // A software adapter runs a workgroup on each of its threads, of which it has at most 32.
    let most = if gpu.description().is_software { 32 } else { 4095 };
    assert!(counts.iter().all(|count| (1..=most).contains(count)), "{counts:?}");

    let path = gpu.opened.tunings.store.path("probe").unwrap();
    let adapter = format!("{}, {}", gpu.description().name, gpu.description().api);
    let [large, odd, absurd] = [1024, 1023, 1 << 20].map(|cores| text::seal(&adapter, &format!("cores {cores}\n")));
    for (file, is_used) in [(&large[..], true), (&large[1..], false), (&odd, false), (&absurd, false), ("", false)] {
        fs::write(&path, file)?;
        assert_eq!(counting(folder.path()).unwrap().setup().cores >= 1023, is_used, "{file}");
    }
    // No folder can be made within a file.
    assert_eq!(counting(&path).unwrap().setup().cores_are, "counted");
    Ok(())
}

#[test]
fn a_probe_waits_for_its_turn() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let store = super::store::Store::new(Some(folder.path()), "an adapter");
    let gives_up = || Err(Error::new(ErrorKind::Interrupted, "probe", "it had to wait"));
    let turn = store.take_turn("probe", LONG, gives_up)?;
    assert!(store.take_turn("probe", LONG, gives_up).is_err());
    assert!(store.take_turn("probe", Duration::ZERO, gives_up).is_ok());
    drop(turn);
    store.take_turn("probe", LONG, gives_up).map(drop)
}

#[test]
fn a_table_is_used_by_later_processes_unless_it_is_damaged_or_absurd() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let reopened = || open(folder.path(), GpuOptions::default()).map(|gpu| gpu.tuning());
    let Some(gpu) = open(folder.path(), GpuOptions::default()) else { return Ok(()) };
    let (before, tuned) = (gpu.tuning(), tune(&gpu, &[F32, F16].map(|dtype| Candidate::Product(DIRECT, dtype)))?);
    let (path, table) = (tuned.stored?, tuned.tuning);
    assert_eq!((tuned.measured, tuned.unmeasured, gpu.tuning()), (2, 0, before.clone()));
    assert!(table != before && reopened().as_ref() == Some(&table));
    // What was not measured is still there.
    let kept = gpu.opened.tunings.read(&table)?.tiles;
    assert!(gpu.target().tuning.tiles.iter().all(|(tile, _)| kept.iter().any(|(known, _)| known == tile)));

    let tile = format!("tile {DIRECT} ");
    let bad = [
        table[..table.len() / 2].to_owned(),
        table.replacen("combine ", "combine 1", 1),
        with_line(&table, "tinsmith tuning ", "2"),
        with_line(&table, "adapter ", "another"),
        with_line(&table, "cores ", "0"),
        with_line(&table, "cores ", "1000"),
        with_line(&table, "attention ", "7x7.t7"),
        with_line(&table, &tile, "1 1 1 1"),
        with_line(&table, &tile, "900 900 900 0"),
        with_line(&table, &tile, "18446744073709551615 900 900 2"),
    ];
    for file in bad {
        fs::write(&path, &file)?;
        assert_eq!(reopened().as_ref(), Some(&before), "{file}");
    }
    let sound = with_line(&table, &tile, "900 900 900 2");
    fs::write(&path, &sound)?;
    assert_eq!(reopened(), Some(sound));
    Ok(())
}

#[test]
fn a_tile_that_is_wrong_or_refused_is_left_out() -> Result<()> {
    let (folder, attention) = (tempfile::NamedTempFile::new()?, Candidate::Registers(AttentionTile::SMALLEST));
    for (compiles, words) in [(true, "was wrong"), (false, "an_injected_mistake")] {
        let sabotage = Sabotage { family: Family::Matmul, through: Form::Fastest, compiles };
        let Some(gpu) = open(folder.path(), GpuOptions::default().sabotage(sabotage)) else { return Ok(()) };
        let tiles = [DIRECT, SMALLEST_TILE].map(|tile| Candidate::Product(tile, F32));
        assert!(tune(&gpu, &tiles[1..]).is_err_and(|error| error.message().contains(words)));
        if compiles {
            let tuned = tune(&gpu, &[tiles[0], attention])?;
            assert!(matches!(&tuned.refused[..], [why] if why.contains(words)), "{tuned:?}");
            assert_eq!(tuned.stored.map_err(|error| error.kind()), Err(ErrorKind::Io));
            gpu.adopt(&tuned.tuning)?;
            let tuning = gpu.target().tuning;
            assert!(tuning.tiles.iter().all(|&(tile, _)| tile != DIRECT));
            assert_eq!(tuning.attention[0], AttentionTile::SMALLEST);
        }
    }
    Ok(())
}

#[test]
fn a_gpu_without_timestamps_is_timed_by_the_host() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let Some(gpu) = open(folder.path(), GpuOptions::default().profile(Profile::Baseline)) else { return Ok(()) };
    let (before, tuned) = (gpu.target().tuning, tune(&gpu, &[Candidate::Product(DIRECT, F32)])?);
    let (tile, cost) = gpu.opened.tunings.read(&tuned.tuning)?.tiles[0];
    assert_eq!((tuned.measured, tile), (1, DIRECT));
    assert!(
        before.tiles.iter().all(|(_, old)| (old.round, old.alone, old.ends) != (cost.round, cost.alone, cost.ends))
    );
    Ok(())
}
