//! Making batches on another thread while the last one trains.

use std::sync::mpsc::{Receiver, sync_channel};
use std::thread::{self, JoinHandle};

use tinsmith_tensor::{Error, ErrorKind, Result};

/// How many items wait in the queue. One more may be in the making.
const DEPTH: usize = 2;

/// The items of an iterator that runs on a thread of its own, as far as its first error.
#[derive(Debug)]
pub(crate) struct Prefetch<T> {
    queue: Option<Receiver<Result<T>>>,
    thread: Option<JoinHandle<()>>,
}

impl<T: Send + 'static> Prefetch<T> {
    pub fn start(items: impl Iterator<Item = Result<T>> + Send + 'static) -> Result<Self> {
        let (sender, queue) = sync_channel(DEPTH);
        let work = move || {
            for item in items {
                let failed = item.is_err();
                if sender.send(item).is_err() || failed {
                    break;
                }
            }
        };
        match thread::Builder::new().name("tinsmith-prefetch".into()).spawn(work) {
            Ok(thread) => Ok(Self { queue: Some(queue), thread: Some(thread) }),
            Err(error) => Err(Error::new(ErrorKind::Io, "cannot start a thread to read batches", error)),
        }
    }

    /// Waits for the next item, of which there must be one.
    pub fn next(&mut self) -> Result<T> {
        let item = self.queue.as_ref().and_then(|queue| queue.recv().ok());
        item.unwrap_or_else(|| Err(Error::new(ErrorKind::Io, "batches", "the thread that reads them has stopped")))
    }
}

impl<T> Drop for Prefetch<T> {
    fn drop(&mut self) {
        // Closing the queue ends the thread at its next item. Its failures have been reported, or are not wanted.
        self.queue = None;
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::channel;

    use super::*;

    #[test]
    fn it_runs_ahead_by_no_more_than_its_queue_and_ends_when_dropped() -> Result<()> {
        let (tell, made) = channel();
        let mut items = Prefetch::start((0..).inspect(move |&item| tell.send(item).unwrap()).map(Ok))?;
        assert_eq!(items.next()?, 0);
        assert_eq!(Vec::from_iter(made.iter().take(DEPTH + 2)), Vec::from_iter(0..DEPTH + 2));
        drop(items);
        assert_eq!(made.iter().count(), 0);
        Ok(())
    }
}
