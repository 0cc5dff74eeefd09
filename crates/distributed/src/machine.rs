//! Sharing one machine among its ranks.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{Write, stderr};
use std::num::NonZero;

use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, CommunicatorCollectives};

/// This rank's number on its machine, and its threads: the cores that it may use, divided among the ranks that may
/// use the same ones.
pub(crate) fn share(world: &SimpleCommunicator) -> (usize, usize) {
    let (machine, own) = (world.split_shared(world.rank()), cores_allowed("self"));
    let mut all = vec![0u64; machine.size() as usize];
    machine.all_gather_into(&own, &mut all[..]);
    let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
    #[cfg(unix)]
    if world.rank() == 0 && cores <= 2 && own != cores_allowed(&std::os::unix::process::parent_id().to_string()) {
        _ = writeln!(
            stderr(),
            "note: mpirun has bound each rank to one core; with `--bind-to none` they share all the cores"
        );
    }
    (machine.rank() as usize, (cores / all.iter().filter(|&&other| other == own).count()).max(1))
}

/// A hash of the cores that a process is bound to. Only Linux says; elsewhere ranks are not bound.
fn cores_allowed(process: &str) -> u64 {
    let (status, mut hasher) = (std::fs::read_to_string(format!("/proc/{process}/status")), DefaultHasher::new());
    status.unwrap_or_default().lines().find(|line| line.starts_with("Cpus_allowed:")).hash(&mut hasher);
    hasher.finish()
}
