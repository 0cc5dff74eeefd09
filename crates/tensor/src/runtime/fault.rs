//! Bad indices, which kernels find long after the operation has returned.
//!
//! Each queue has a fault record on the device. A value that depends on a checked index holds the queue's current
//! [`IndexChecks`], and the next read gives them their verdict.

use std::panic::Location;
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;
use tinsmith_graph::backend::{Buffer, Download, FAULT_WORDS, HostData};

use super::queue::Queue;
use crate::{DType, Detail, Device, Error, ErrorKind, Result};

#[derive(Clone, Copy, PartialEq)]
struct Site {
    operation: &'static str,
    noun: &'static str,
    location: &'static Location<'static>,
}

/// One entry for each line of the program that checks indices.
static SITES: Mutex<Vec<Site>> = Mutex::new(Vec::new());

/// The number by which a kernel names the caller's line. `noun` is what the indices are, such as "label".
#[track_caller]
pub(crate) fn site(operation: &'static str, noun: &'static str) -> u32 {
    let site = Site { operation, noun, location: Location::caller() };
    let mut sites = SITES.lock();
    let index = sites.iter().position(|known| *known == site).unwrap_or_else(|| {
        sites.push(site);
        sites.len() - 1
    });
    index as u32 + 1
}

/// The checks that one queue ran between two reads.
pub(super) struct IndexChecks {
    pub record: Buffer,
    owner: Weak<Queue>,
    verdict: OnceLock<Result<()>>,
}

impl IndexChecks {
    pub fn new(owner: &Arc<Queue>, device: &Device) -> Result<Arc<Self>> {
        let record = super::room::upload(device, HostData::I32(vec![0; FAULT_WORDS]))?;
        Ok(Arc::new(Self { record, owner: Arc::downgrade(owner), verdict: OnceLock::new() }))
    }

    pub fn download(&self) -> Download<'_> {
        Download { buffer: &self.record, dtype: DType::I32, range: 0..FAULT_WORDS }
    }

    /// Ends these checks with the record's contents. A clean record serves the next ones too.
    pub fn close(&self, record: Option<HostData>) -> Result<Arc<Self>> {
        self.verdict.get_or_init(|| judge(record)).clone()?;
        Ok(Arc::new(Self { record: self.record.clone(), owner: self.owner.clone(), verdict: OnceLock::new() }))
    }

    pub fn is_open_in(&self, queue: &Queue) -> bool {
        std::ptr::eq(self.owner.as_ptr(), queue) && self.verdict.get().is_none()
    }

    /// `None` if it is still open and `asker`'s own, which will learn the verdict at its next read.
    pub fn verdict_for(&self, asker: &Arc<Queue>, device: &Device) -> Option<Result<()>> {
        self.verdict.get().cloned().or_else(|| {
            let fetch = || judge(device.0.backend.download(&[self.download()])?.pop());
            (self.owner.as_ptr() != Arc::as_ptr(asker)).then(fetch)
        })
    }
}

fn judge(record: Option<HostData>) -> Result<()> {
    let site = |number: i32| SITES.lock().get(usize::try_from(number).ok()?.checked_sub(1)?).copied();
    if let Some(HostData::I32(words)) = &record
        && let [number, index, limit, ..] = words[..]
    {
        if number == 0 {
            return Ok(());
        }
        if let Some(Site { operation, noun, location }) = site(number) {
            let reason = format!("{noun} {index} is outside the range 0..{limit}");
            return Err(Error::new(ErrorKind::Index, operation, reason)
                .with_detail(Detail::BadIndex { index, limit })
                .at(location));
        }
    }
    Err(Error::new(ErrorKind::Device, "read", format!("the device returned a corrupt fault record: {record:?}")))
}
