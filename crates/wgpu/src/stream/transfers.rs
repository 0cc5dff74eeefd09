//! Uploads and reads: through staging buffers, or in place where memory is unified.

use std::ops::Range;
use std::sync::atomic::Ordering;
use std::sync::mpsc::sync_channel;
use std::thread;

use tinsmith_graph::Result;
use tinsmith_graph::backend::HostData;
use wgpu::MapMode;

use super::{STATUS_BYTES, Stream};
use crate::adapter::device_error;
use crate::health::Fault;
use crate::lower::service::POISON;
use crate::pool::{MAPPED_FROM, Region, create_buffer};
use crate::worker::Part;

/// However small, each write holds a staging buffer until it is submitted, so it counts as this part of a chunk.
const MOST_WRITES: usize = 256;
/// A card's staging memory may lie across the bus, where one thread writes only 2 GB a second.
const MOST_WRITERS: usize = 4;
const BYTES_A_WRITER: usize = 2 << 20;

impl Stream {
    pub fn upload(&mut self, region: &Region, data: &HostData) -> Result<()> {
        // A write happens before the dispatches of its submission, which may still need the block's old contents.
        if region.block.submission.load(Ordering::Relaxed) > self.submitted {
            self.submit(|_| {})?;
        }
        let bytes = data.bytes();
        let (whole_words, last_bytes) = bytes.split_at(bytes.len() / 4 * 4);
        let end = if self.poisons() { region.block.size } else { bytes.len().next_multiple_of(4) };
        let mut tail = POISON.to_le_bytes().repeat((end - whole_words.len()) / 4);
        tail[..last_bytes.len()].copy_from_slice(last_bytes);

        // Mapping a block that the GPU may still be using would mean waiting for it.
        let (block, ended) = (&region.block, self.submitted - self.in_flight.len() as u64);
        if block.mapping == Some(MapMode::Write) && block.submission.load(Ordering::Relaxed) <= ended {
            self.map(&block.raw, MapMode::Write, 0..end)?;
            let mut view = block.raw.get_mapped_range_mut(..end as u64).map_err(device_error)?;
            view.slice(..whole_words.len()).copy_from_slice(whole_words);
            view.slice(whole_words.len()..).copy_from_slice(&tail);
            drop(view);
            block.raw.unmap();
            return Ok(());
        }

        let (mut offset, most) = (0, self.pool.chunk());
        for chunk in whole_words.chunks(most).chain(tail.chunks(most)) {
            let counted = chunk.len().max(most / MOST_WRITES);
            if self.uploaded + counted > most {
                self.submit(|_| {})?;
            }
            self.write_side_by_side(&region.block.raw, offset, chunk);
            self.leaving.staging.push(self.pool.budget.claim_staging(chunk.len()));
            offset += chunk.len() as u64;
            self.uploaded += counted;
        }
        if block.mapping == Some(MapMode::Write) {
            block.submission.store(self.submitted + 1, Ordering::Relaxed);
        }
        Ok(())
    }

    fn write_side_by_side(&self, buffer: &wgpu::Buffer, offset: u64, bytes: &[u8]) {
        if bytes.len() < 2 * BYTES_A_WRITER || self.health.injected().is_some() {
            return self.write(buffer, offset, bytes);
        }
        let (queue, share) = (&self.queue, bytes.len().div_ceil(MOST_WRITERS).next_multiple_of(BYTES_A_WRITER));
        thread::scope(|scope| {
            for (at, part) in bytes.chunks(share).enumerate().rev() {
                let write = move || queue.write_buffer(buffer, offset + (at * share) as u64, part);
                if at == 0 || thread::Builder::new().spawn_scoped(scope, write).is_err() {
                    write();
                }
            }
        });
    }

    /// Maps some bytes of a buffer that no unfinished work uses.
    fn map(&self, buffer: &wgpu::Buffer, mode: MapMode, bytes: Range<usize>) -> Result<()> {
        let (done, mapped) = sync_channel(1);
        buffer.map_async(mode, bytes.start as u64..bytes.end as u64, move |outcome| _ = done.send(outcome));
        let patience = self.health.patience();
        // Another thread that polls the device may be the one to finish the mapping.
        let outcome = patience.wait(|slice| {
            _ = self.device.poll(wgpu::PollType::Poll);
            mapped.recv_timeout(slice).ok()
        });
        outcome.ok_or_else(|| patience.lost("mapping a buffer"))?.map_err(device_error)
    }

    pub fn read(&mut self, parts: &[Part]) -> Result<Vec<Vec<u32>>> {
        let in_place = |(block, words): &Part| block.mapping == Some(MapMode::Read) && 4 * words.len() >= MAPPED_FROM;
        // Even with no parts, this waits for earlier work and proves that it ran.
        let mut staged = self.read_staged(&Vec::from_iter(parts.iter().filter(|part| !in_place(part))))?.into_iter();
        let each =
            |part: &Part| if in_place(part) { self.read_in_place(part) } else { Ok(staged.next().unwrap_or_default()) };
        parts.iter().map(each).collect()
    }

    fn read_in_place(&self, (block, words): &Part) -> Result<Vec<u32>> {
        // A mapping starts at a multiple of 8 bytes.
        let bytes = words.start / 2 * 8..4 * words.end;
        self.map(&block.raw, MapMode::Read, bytes.clone())?;
        let view = block.raw.get_mapped_range(bytes.start as u64..bytes.end as u64).map_err(device_error)?;
        let read = bytemuck::cast_slice::<u8, u32>(&view)[words.start % 2..].to_vec();
        drop(view);
        block.raw.unmap();
        Ok(read)
    }

    fn read_staged(&mut self, parts: &[&Part]) -> Result<Vec<Vec<u32>>> {
        let mut results: Vec<Vec<u32>> = parts.iter().map(|(_, words)| Vec::with_capacity(words.len())).collect();
        let mut left: usize = parts.iter().map(|(_, words)| words.len()).sum();
        let (chunk, size) = (self.pool.chunk(), self.staging.size() as usize);
        let wanted = chunk.min(STATUS_BYTES + 4 * left).next_power_of_two();
        // If there is no memory for more, smaller pieces still let the weights be saved.
        if (wanted > size || size > chunk)
            && self.health.injected() != Some(Fault::FullMemory)
            && let Ok(staging) = create_buffer(&self.device, wanted, self.staging.usage())
        {
            self.staging = staging;
            self.own_memory = self.pool.budget.claim_staging(self.params_buffer.size() as usize + wanted);
        }
        loop {
            // The next chunk: for each part that is in it, the first word and how many.
            let mut room = left.min((self.staging.size() as usize - STATUS_BYTES) / 4);
            let size = STATUS_BYTES + 4 * room;
            left -= room;
            let mut pieces = Vec::new();
            for (index, (_, words)) in parts.iter().enumerate() {
                let count = room.min(words.len() - results[index].len());
                if count > 0 {
                    pieces.push((index, words.start + results[index].len(), count));
                    room -= count;
                }
            }
            let (staging, status) = (self.staging.clone(), self.status.block.clone());
            self.submit(|encoder| {
                let mut to = STATUS_BYTES as u64;
                for &(index, first, count) in &pieces {
                    encoder.copy_buffer_to_buffer(
                        &parts[index].0.raw,
                        4 * first as u64,
                        &staging,
                        to,
                        4 * count as u64,
                    );
                    to += 4 * count as u64;
                }
                encoder.copy_buffer_to_buffer(&status.raw, 0, &staging, 0, STATUS_BYTES as u64);
            })?;

            let (done, mapped) = sync_channel(1);
            staging.map_async(wgpu::MapMode::Read, ..size as u64, move |outcome| _ = done.send(outcome));
            self.wait_for(None)?;
            // Another thread that polls the device may be the one to finish the mapping.
            let patience = self.health.patience();
            let outcome = patience.wait(|slice| mapped.recv_timeout(slice).ok());
            outcome.ok_or_else(|| patience.lost("a read"))?.map_err(device_error)?;
            self.in_flight.clear();
            self.collect_all_laps()?;
            self.running = None;
            let view = staging.get_mapped_range(..size as u64).map_err(device_error)?;
            let (status, mut rest) = bytemuck::cast_slice::<u8, u32>(&view).split_at(STATUS_BYTES / 4);
            self.check_status(status)?;
            for &(index, _, count) in &pieces {
                results[index].extend_from_slice(&rest[..count]);
                rest = &rest[count..];
            }
            drop(view);
            staging.unmap();
            if left == 0 {
                return Ok(results);
            }
        }
    }

    fn check_status(&self, status: &[u32]) -> Result<()> {
        if status[0] != self.ticks {
            return Err(device_error(
                "work that was submitted did not run, so nothing on the device can be trusted. \
                 The system may have stopped it for taking too long or for lack of memory",
            ));
        }
        match status[1] {
            0 => Ok(()),
            bytes => Err(device_error(format!("a kernel wrote into the padding after a buffer of {bytes} bytes"))),
        }
    }
}
