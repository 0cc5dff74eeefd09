//! Where an open GPU's tuning comes from: the table that `tune` stored, or else the probe.

use std::io::{Write, stderr};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use tinsmith_graph::{Error, ErrorKind, Result};

use super::probe::{self, Count};
use super::store::Store;
use super::{APPLE, CORES, Cost, DISCRETE, SOFTWARE, Tuning, text};
use crate::tester::Tester;
use crate::{Adapter, GpuOptions, Profile};

const PROBE: &str = "probe";
pub(super) const TABLE: &str = "table";
/// How long to wait for the probes of other processes, such as the ranks of one job.
const PROBE_PATIENCE: Duration = Duration::from_secs(10);

/// For a GPU that cannot be counted. Too few make short submissions, which no watchdog minds.
const FEW_CORES: usize = 8;

/// Internal: a row to start from in place of the GPU's own, to show what the probe and `tune` make of it. The driver is
/// then not asked for the cores.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    /// Apple's row.
    Apple,
    /// The large tiles, with each cost turned upside down, and three cores.
    Wrong,
}

impl Start {
    pub(crate) fn row(self) -> &'static Tuning {
        let upside_down = |&(tile, Cost { round, alone, ends, resident }): &(_, Cost)| {
            let [round, alone, ends] = [round, alone, ends].map(|cycles| 2_000_000 / cycles);
            (tile, Cost { round, alone, ends, resident: 8usize.saturating_sub(resident).max(1) })
        };
        match self {
            Self::Apple => &APPLE,
            Self::Wrong => {
                let tiles = Vec::from_iter(DISCRETE.tiles.iter().map(upside_down)).leak();
                Tuning { tiles, half_tiles: None, ..DISCRETE.with_cores(3) }.keep()
            }
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Source {
    /// The adapter's name and API, to which a tuning belongs.
    adapter: String,
    pub(super) is_software: bool,
    pub(super) store: Store,
    /// The row of this GPU's class, with its cores.
    pub probed: &'static Tuning,
    /// What `tune` tries first, and keeps where it has no time to measure.
    pub(super) start: &'static Tuning,
    /// How the cores are known: `reported`, `counted` or `assumed`.
    pub cores_are: &'static str,
    /// How long the probe took.
    pub probing: Duration,
}

impl Source {
    /// Probes the GPU, unless that is stored. `identity` names the adapter and its driver.
    pub fn new(adapter: &Adapter, identity: &str, tester: &Tester, options: &GpuOptions) -> Self {
        let (info, is_software) = (&adapter.info, adapter.is_software());
        // The other profiles have other kernels, so what was measured for this one would not suit them.
        let folder = options.cache_folder.as_deref().filter(|_| options.profile == Profile::Native);
        let (row, is_fixed) = match options.profile {
            Profile::M1 => (&APPLE, true),
            _ if is_software => (&SOFTWARE, options.start.is_none()),
            _ => {
                let bytes = adapter.raw.limits().max_compute_workgroup_storage_size;
                (probe::class(info.device_type, info.subgroup_min_size, bytes), false)
            }
        };
        let mut source = Self {
            adapter: format!("{}, {}", info.name, adapter.api()).replace('\n', " "),
            is_software,
            store: Store::new(folder, identity),
            probed: row,
            start: row,
            cores_are: "assumed",
            probing: Duration::ZERO,
        };
        if !is_fixed {
            let start = Instant::now();
            let reported = probe::reported_cores(&adapter.raw).filter(|_| options.start.is_none());
            match source.cores(reported, tester) {
                Ok(cores) => {
                    source.probed = row.with_cores(cores).keep();
                    source.cores_are = if reported.is_some() { "reported" } else { "counted" };
                }
                Err(error) => {
                    source.probed = row.with_cores(FEW_CORES).keep();
                    source.warn(&format!("its cores could not be counted: {}", error.message()));
                }
            }
            source.probing = start.elapsed();
        }
        source.start = options.start.map_or(source.probed, |start| start.row().with_cores(source.probed.cores).keep());
        source
    }

    fn cores(&self, reported: Option<usize>, tester: &Tester) -> Result<usize> {
        let stored = || {
            let file = self.store.read(PROBE)?;
            let line = text::unseal(&self.adapter, &file).ok()?.trim_end();
            let cores = text::within(line.strip_prefix("cores ")?, CORES)?;
            reported.map_or(cores.is_power_of_two(), |reported| reported == cores).then_some(cores)
        };
        // A cache that cannot be written only costs the probe again.
        let store = |cores| _ = self.store.write(PROBE, &text::seal(&self.adapter, &format!("cores {cores}\n")));
        if let Some(cores) = stored().or_else(|| reported.inspect(|&cores| store(cores))) {
            return Ok(cores);
        }
        let _turn = self.store.take_turn(PROBE, PROBE_PATIENCE, || Ok(()))?;
        if let Some(cores) = stored() {
            return Ok(cores);
        }
        let count = Count::take(probe::TIME, || probe::submit(tester))?;
        if count.is_steady {
            store(count.class());
        }
        Ok(count.class())
    }

    /// The cores with no rounding, for `tune`, which may change the bits.
    pub(super) fn exact_cores(&self, tester: &Tester) -> Result<usize> {
        match self.cores_are {
            "counted" => Ok(Count::take(probe::TIME, || probe::submit(tester))?.cores()),
            _ => Ok(self.probed.cores),
        }
    }

    /// The tuning to open the GPU with.
    pub fn best(&self) -> &'static Tuning {
        let Some(file) = self.store.read(TABLE) else { return self.probed };
        let is_near = |tuning: &Tuning| tuning.cores.max(self.probed.cores) <= 4 * tuning.cores.min(self.probed.cores);
        let why = match self.parse(&file) {
            Ok(tuning) if is_near(tuning) => return tuning,
            Ok(tuning) => format!("it is for {} cores", tuning.cores),
            Err(why) => why,
        };
        let path = self.table_path().unwrap_or_default();
        self.warn(&format!("{} is not used ({why}). `tinsmith tune` measures it again", path.display()));
        self.probed
    }

    pub fn table_path(&self) -> Option<PathBuf> {
        self.store.path(TABLE)
    }

    pub fn write(&self, tuning: &Tuning) -> String {
        text::seal(&self.adapter, &text::write(tuning))
    }

    pub fn read(&self, sealed: &str) -> Result<&'static Tuning> {
        self.parse(sealed).map_err(|why| Error::new(ErrorKind::Data, "tuning", why))
    }

    fn parse(&self, sealed: &str) -> Result<&'static Tuning, String> {
        let tuning = text::read(text::unseal(&self.adapter, sealed)?, self.probed, self.is_software);
        tuning.ok_or_else(|| "it has a tile that this Tinsmith lacks, or a number that cannot be right".into())
    }

    fn warn(&self, line: &str) {
        _ = writeln!(stderr(), "warning: {}: {line}", self.adapter);
    }
}
