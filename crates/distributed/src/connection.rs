//! The exchanges between ranks. Each begins with a small message in which the ranks compare what they are about to do,
//! and so does leaving. A rank that fails or goes its own way is then an error for the others, and not a hang.

use std::fmt;
use std::sync::{Mutex, PoisonError};

use mpi::Threading;
use mpi::collective::SystemOperation;
use mpi::environment::Universe;
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, CommunicatorCollectives, Equivalence, Root};
use tinsmith_ranks::{self as ranks, Group, Member};
use tinsmith_tensor::{Error, ErrorKind, Result};

use crate::machine;

/// MPI counts a message's elements in 32 bits.
const LONGEST_MESSAGE: usize = 1 << 30;

/// Few enough numbers that their copy stays in the cache, and takes no fresh pages from the system.
const SUMMED_AT_ONCE: usize = 1 << 18;

/// Whether the ranks are still in step. Its lock keeps two threads out of MPI.
static IS_SOUND: Mutex<bool> = Mutex::new(true);

#[derive(Clone, Copy)]
enum Intent {
    Sum(usize),
    SumWide(usize),
    Broadcast,
    Leave,
}

pub(crate) struct Connection {
    universe: Option<Universe>,
}

impl Connection {
    pub fn open(copies: usize) -> Result<Self> {
        let Some((universe, granted)) = mpi::initialize_with_threading(Threading::Serialized) else {
            return Err(Error::new(ErrorKind::Argument, "MPI", "it has been started already"));
        };
        let (world, connection) = (universe.world(), Self { universe: Some(universe) });
        let (rank, size) = (world.rank() as usize, world.size() as usize);
        // Any thread may train, so any may call MPI, though never two at once.
        if granted < Threading::Serialized {
            let reason =
                format!("it grants only the thread level {granted:?}: use an MPI that has MPI_THREAD_SERIALIZED");
            return Err(Error::new(ErrorKind::Device, "MPI", reason));
        }
        if size != copies {
            let reason = format!(
                "{copies} copies were started, but this one finds {size}: use the mpirun of the MPI that it was built with"
            );
            return Err(Error::new(ErrorKind::Device, "MPI", reason));
        }
        let (local_rank, threads) = machine::share(&world);
        ranks::join(Member { group: Box::new(Everyone), rank, ranks: size })?;
        tinsmith_tensor::share_machine(local_rank, threads);
        Ok(connection)
    }

    /// `mpirun` ends every rank once one has exited with an error, so the report comes before any can.
    pub fn fail(mut self, report: impl FnOnce()) {
        if ranks::is_first() {
            report();
            self.leave(true, || {});
        } else {
            self.leave(true, report);
        }
    }

    /// `report` is called unless the first rank has an error to print, as it has if the others have left it.
    fn leave(&mut self, has_failed: bool, report: impl FnOnce()) {
        let Some(universe) = self.universe.take() else { return };
        let mut is_sound = IS_SOUND.lock().unwrap_or_else(PoisonError::into_inner);
        let was_sound = std::mem::replace(&mut *is_sound, false);
        let answer = (was_sound && !std::thread::panicking()).then(|| compare(Intent::Leave, has_failed));
        if answer.is_some_and(|(_, first_has_failed)| !first_has_failed) {
            report();
        }
        // Ending MPI waits for every rank. A process that exits without doing so has `mpirun` end the rest.
        if !answer.is_some_and(|(agree, _)| agree) {
            std::mem::forget(universe);
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.leave(false, || {});
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Connection")
    }
}

/// Whether all ranks have this intent, and whether the first has failed.
fn compare(intent: Intent, has_failed: bool) -> (bool, bool) {
    let code = match intent {
        Intent::Sum(length) => 4 * length as i64,
        Intent::SumWide(length) => 4 * length as i64 + 1,
        Intent::Broadcast => 2,
        Intent::Leave => 3,
    };
    let (own, mut greatest) = ([code, -code, i64::from(has_failed && ranks::is_first())], [0i64; 3]);
    SimpleCommunicator::world().all_reduce_into(&own[..], &mut greatest[..], SystemOperation::max());
    (greatest[0] == -greatest[1], greatest[2] == 1)
}

fn together(intent: Intent, exchange: impl FnOnce(&SimpleCommunicator)) -> Result<()> {
    let mut is_sound = IS_SOUND.lock().unwrap_or_else(PoisonError::into_inner);
    *is_sound = *is_sound && compare(intent, false).0;
    if !*is_sound {
        let reason = "a rank has failed, has left, or has another model or other settings than the rest";
        return Err(Error::new(ErrorKind::Device, "MPI", reason));
    }
    exchange(&SimpleCommunicator::world());
    Ok(())
}

fn sum<T: Equivalence + Copy>(world: &SimpleCommunicator, numbers: &mut [T]) {
    let mut own = Vec::new();
    for part in numbers.chunks_mut(SUMMED_AT_ONCE) {
        own.clear();
        own.extend_from_slice(part);
        world.all_reduce_into(&own[..], part, SystemOperation::sum());
    }
}

#[derive(Debug)]
struct Everyone;

impl Group for Everyone {
    fn sum(&self, numbers: &mut [f32]) -> Result<()> {
        together(Intent::Sum(numbers.len()), |world| sum(world, numbers))
    }

    fn sum_wide(&self, numbers: &mut [f64]) -> Result<()> {
        together(Intent::SumWide(numbers.len()), |world| sum(world, numbers))
    }

    fn broadcast(&self, bytes: &mut Vec<u8>) -> Result<()> {
        together(Intent::Broadcast, |world| {
            let (first, mut length) = (world.process_at_rank(0), bytes.len() as u64);
            first.broadcast_into(&mut length);
            bytes.resize(length as usize, 0);
            bytes.chunks_mut(LONGEST_MESSAGE).for_each(|part| first.broadcast_into(part));
        })
    }
}
