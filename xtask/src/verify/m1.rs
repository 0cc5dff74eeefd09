//! Every shader that the cases make for an Apple M1, found with no GPU; and `cargo xtask shaders`, which writes them out.

use std::collections::{BTreeMap, BTreeSet};
use std::error::Error;
use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::{Arc, Mutex};

use tinsmith_graph::backend::{Backend, Buffer, Counters, Description, Download, Executable, HostData};
use tinsmith_graph::graph::Graph;
use tinsmith_tensor::{Device, Result};

use super::case::Case;
use super::targets::WINDOW_BYTES;
use super::{cases, check, in_parallel, translate};

/// A kernel's name and its WGSL.
pub type Shader = (String, String);

/// File systems allow 255 bytes, and kernels that run side by side make long names.
const LONGEST_NAME: usize = 100;

#[derive(clap::Args)]
pub struct Arguments {
    /// The folder for the .wgsl and .metal files.
    folder: PathBuf,
    /// Writes only the shaders whose kernels' names contain this.
    filter: Option<String>,
}

pub fn write(Arguments { folder, filter }: &Arguments) -> Result<ExitCode, Box<dyn Error>> {
    let (mut shaders, mut counts) = (shaders(&cases::all(), true)?, BTreeMap::<String, usize>::new());
    shaders.retain(|(name, _)| name.contains(filter.as_deref().unwrap_or("")));
    if shaders.is_empty() {
        return Err(format!("no kernel has `{}` in its name", filter.as_deref().unwrap_or("")).into());
    }
    let numbered = shaders.iter().map(|(name, wgsl)| {
        let stem: String = name.replace(" + ", "+").replace(' ', "_").chars().take(LONGEST_NAME).collect();
        let count = counts.entry(stem.clone()).and_modify(|count| *count += 1).or_insert(1);
        (format!("{stem}-{count}"), wgsl)
    });
    fs::create_dir_all(folder).map_err(|error| format!("{}: {error}", folder.display()))?;
    let failures = in_parallel(&Vec::from_iter(numbered), |(stem, wgsl)| {
        let attempt = || -> Result<(), Box<dyn Error>> {
            fs::write(folder.join(format!("{stem}.wgsl")), wgsl)?;
            Ok(fs::write(folder.join(format!("{stem}.metal")), translate::metal_source(wgsl)?)?)
        };
        Vec::from_iter(attempt().err().map(|error| format!("{stem}: {error}")))
    });
    if let Some(first) = failures.first() {
        return Err(format!("{} shaders were not written; the first is {first}", failures.len()).into());
    }
    println!("wrote {} shaders to {}", shaders.len(), folder.display());
    Ok(ExitCode::SUCCESS)
}

/// Each once. `with_others` adds the shaders that no case makes, such as those of the self-tests.
pub fn shaders(cases: &[Case], with_others: bool) -> Result<Vec<Shader>> {
    let found = Arc::<Mutex<BTreeSet<Shader>>>::default();
    let [whole, in_windows] = [None, Some(WINDOW_BYTES)].map(|binding_bytes| {
        let (name, api) = ("Apple M1".to_owned(), "none".to_owned());
        let description = Description { is_gpu: true, is_software: false, name, api };
        Device::from_backend(Rehearsal { description, binding_bytes, found: found.clone() })
    });
    let failures = in_parallel(cases, |case| {
        let outcome = if case.in_windows { &in_windows } else { &whole }.scope(|| check::rehearse(case));
        Vec::from_iter(outcome.err().map(|error| error.within(case.name())))
    });
    failures.into_iter().next().map_or(Ok(()), Err)?;
    let mut found = std::mem::take(&mut *found.lock().expect("no check panicked"));
    if with_others {
        found.extend(tinsmith_wgpu::m1::other_shaders());
    }
    Ok(found.into_iter().collect())
}

/// A device that writes each graph's shaders and runs nothing. All that it holds reads as zero.
struct Rehearsal {
    description: Description,
    binding_bytes: Option<usize>,
    found: Arc<Mutex<BTreeSet<Shader>>>,
}

struct Outputs(usize);

impl Executable for Outputs {
    fn run(&self, _: &[Buffer], _: &[u32], _: &Buffer) -> Result<Vec<Buffer>> {
        Ok((0..self.0).map(|_| Arc::new(()) as Buffer).collect())
    }
}

impl Backend for Rehearsal {
    fn description(&self) -> &Description {
        &self.description
    }

    fn upload(&self, _: HostData) -> Result<Buffer> {
        Ok(Arc::new(()))
    }

    fn download(&self, parts: &[Download<'_>]) -> Result<Vec<HostData>> {
        let zeros = |part: &Download<'_>| HostData::zeros(part.dtype, part.range.len());
        Ok(parts.iter().map(zeros).collect())
    }

    fn compile(&self, graph: &Graph) -> Result<Box<dyn Executable>> {
        let shaders = tinsmith_wgpu::m1::shaders_of(graph, self.binding_bytes);
        self.found.lock().expect("no check panicked").extend(shaders);
        Ok(Box::new(Outputs(graph.outputs().count())))
    }

    fn wait(&self) -> Result<()> {
        Ok(())
    }

    fn counters(&self) -> Counters {
        Counters::default()
    }
}
