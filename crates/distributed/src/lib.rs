//! Data-parallel training over MPI for Tinsmith. A program needs one more line, and the Cargo feature `mpi`:
//!
//! ```
//! let world = tinsmith_distributed::init()?;
//! // Build the model and call `fit` as before. Without `mpirun`, this is the only rank.
//! assert_eq!((world.rank(), world.size()), (0, 1));
//! # Ok::<(), tinsmith_distributed::tensor::Error>(())
//! ```
//!
//! Under `mpirun`, each rank's `fit` then takes its part of every batch, and all end with the same weights.

#[cfg(feature = "mpi")]
mod connection;
#[cfg(feature = "mpi")]
mod machine;

use std::marker::PhantomData;
use std::sync::MutexGuard;

use tinsmith_ranks as ranks;
pub use tinsmith_tensor as tensor;
use tinsmith_tensor::Result;

/// This process's membership of a job. Keep it until the program's work is done: dropping it leaves the job.
///
/// MPI must end on the thread that started it, so another thread may borrow this but not take it:
///
/// ```compile_fail,E0277
/// let world = tinsmith_distributed::init().unwrap();
/// std::thread::spawn(move || drop(world));
/// ```
#[derive(Debug)]
#[must_use = "dropping it leaves the job, so bind it: `let _world = …`"]
pub struct World {
    #[cfg(feature = "mpi")]
    connection: Option<connection::Connection>,
    _stays_on_its_thread: PhantomData<MutexGuard<'static, ()>>,
}

/// Joins the job that `mpirun` started, if it started one. Call it once, before any tensor is made.
///
/// Without the feature `mpi`, being one of several is an error.
pub fn init() -> Result<World> {
    let world = World {
        #[cfg(feature = "mpi")]
        connection: ranks::launched().filter(|&copies| copies > 1).map(connection::Connection::open).transpose()?,
        _stays_on_its_thread: PhantomData,
    };
    ranks::check_joined().map(|()| world)
}

impl World {
    /// This process's number, from 0. Only rank 0 prints a run and saves models and checkpoints.
    /// Write any other file on that rank alone.
    pub fn rank(&self) -> usize {
        ranks::member().map_or(0, |member| member.rank)
    }

    /// The number of processes.
    pub fn size(&self) -> usize {
        ranks::member().map_or(1, |member| member.ranks)
    }

    /// Internal: leaves the job after an error, which `report` prints. If all ranks have one, only the first prints.
    #[doc(hidden)]
    pub fn fail(self, report: impl FnOnce()) {
        #[cfg(feature = "mpi")]
        if let Some(connection) = self.connection {
            return connection.fail(report);
        }
        report();
    }
}
