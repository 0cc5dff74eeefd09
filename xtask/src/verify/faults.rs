//! Runs the known faults of `tinsmith-tests`, each in a process of its own.

use std::error::Error;
use std::process::Command;
use std::time::Instant;

use tinsmith_tests::Processor;
use tinsmith_tests::faults::{ALL, Fault};

use super::report::Finding;

pub struct Trial {
    fault: &'static Fault,
    processor: Processor,
}

/// Every fault on each processor that could have it.
pub fn trials(processors: &[Processor]) -> Vec<Trial> {
    let all = ALL.iter().flat_map(|fault| processors.iter().map(move |&processor| Trial { fault, processor }));
    all.filter(|trial| trial.fault.on_cpu || trial.processor == Processor::Gpu).collect()
}

/// What the child process does.
pub fn run_here(name: &str) -> Result<(), Box<dyn Error>> {
    let trials = trials(&[Processor::Cpu, Processor::Gpu]);
    let trial = trials.iter().find(|trial| trial.name() == name).ok_or("there is no such fault")?;
    let device = trial.processor.open_with_safeguards()?;
    Ok(device.scope(|| (trial.fault.test)(&device))?)
}

impl Trial {
    fn column(&self) -> &'static str {
        if self.processor == Processor::Gpu { "on the GPU" } else { "on the CPU" }
    }

    pub fn name(&self) -> String {
        format!("known fault: {} {}", self.fault.name.replace('_', " "), self.column())
    }

    pub fn run(&self) -> Finding {
        let (name, start) = (self.name(), Instant::now());
        // A software adapter takes its buffers from glibc, which would keep the pages of those that are freed.
        let is_limited = self.processor == Processor::Gpu && self.fault.name == "resident_memory_stays_under_a_limit";
        let allocator = is_limited.then_some(("MALLOC_MMAP_THRESHOLD_", "131072"));
        let child = std::env::current_exe()
            .and_then(|us| Command::new(us).args(["verify", "--fault", &name]).envs(allocator).output());
        let outcome = child.map_err(|error| error.to_string()).and_then(|output| {
            let (said, verdict) = (String::from_utf8_lossy(&output.stdout), output.status.success());
            println!(
                "{name}: {} in {:.1} s. {}",
                if verdict { "absent" } else { "FOUND" },
                start.elapsed().as_secs_f32(),
                said.trim()
            );
            if verdict {
                Ok(0.0)
            } else {
                Err(format!("{}: {}", output.status, String::from_utf8_lossy(&output.stderr).trim()))
            }
        });
        Finding::new("known faults absent", self.column(), name, outcome)
    }
}
