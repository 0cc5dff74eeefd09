//! A bounded cache of bind groups.
//!
//! An entry keeps no freed memory alive: blocks that leave the pool are destroyed, whoever still refers to them.

use std::num::NonZero;

use rustc_hash::FxHashMap;

use crate::pipelines::Ready;
use crate::pool::Region;

/// When the newer of two generations reaches this size, the older is dropped. It is a few steps of a large model.
const GENERATION: usize = 2048;

pub(crate) struct BindGroups {
    window_bytes: usize,
    /// By the id of the pipeline, and the id and the first window of each block.
    newer: FxHashMap<Vec<u64>, wgpu::BindGroup>,
    older: FxHashMap<Vec<u64>, wgpu::BindGroup>,
    key: Vec<u64>,
}

impl BindGroups {
    pub fn new(window_bytes: usize) -> Self {
        Self { window_bytes, newer: FxHashMap::default(), older: FxHashMap::default(), key: Vec::new() }
    }

    pub fn get(&mut self, device: &wgpu::Device, ready: &Ready, regions: &[Region]) -> wgpu::BindGroup {
        let blocks = || ready.launch.slots.iter().map(|&slot| &regions[slot].block).zip(&ready.launch.windows);
        self.key.clear();
        self.key.push(ready.pipeline.id);
        self.key.extend(blocks().map(|(block, windows)| block.id << 16 | windows.start as u64));
        if let Some(group) = self.newer.get(&self.key) {
            return group.clone();
        }
        let group = self.older.remove(&self.key).unwrap_or_else(|| {
            let windows = blocks().flat_map(|(block, windows)| windows.clone().map(move |window| (block, window)));
            let entries = (0..).zip(windows).map(|(binding, (block, window))| {
                let offset = window * self.window_bytes;
                let size = NonZero::new(self.window_bytes.min(block.size - offset) as u64);
                let window = wgpu::BufferBinding { buffer: &block.raw, offset: offset as u64, size };
                wgpu::BindGroupEntry { binding, resource: wgpu::BindingResource::Buffer(window) }
            });
            let entries: Vec<_> = entries.collect();
            let layout = &ready.pipeline.buffers;
            device.create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout, entries: &entries })
        });
        if self.newer.len() >= GENERATION {
            self.older = std::mem::take(&mut self.newer);
        }
        self.newer.insert(self.key.clone(), group.clone());
        group
    }
}
