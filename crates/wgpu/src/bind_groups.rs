//! A bounded cache of bind groups.
//!
//! An entry keeps no freed memory alive: blocks that leave the pool are destroyed, whoever still refers to them.

use rustc_hash::FxHashMap;

use crate::pipelines::Ready;
use crate::pool::Region;

/// When the newer of two generations reaches this size, the older is dropped.
const GENERATION: usize = 8192;

#[derive(Default)]
pub(crate) struct BindGroups {
    /// By the id of the pipeline and those of the blocks.
    newer: FxHashMap<Vec<u64>, wgpu::BindGroup>,
    older: FxHashMap<Vec<u64>, wgpu::BindGroup>,
    key: Vec<u64>,
}

impl BindGroups {
    pub fn get(&mut self, device: &wgpu::Device, ready: &Ready, regions: &[Region]) -> wgpu::BindGroup {
        let blocks = || ready.launch.slots.iter().map(|&slot| &regions[slot].block);
        self.key.clear();
        self.key.push(ready.pipeline.id);
        self.key.extend(blocks().map(|block| block.id));
        if let Some(group) = self.newer.get(&self.key) {
            return group.clone();
        }
        let group = self.older.remove(&self.key).unwrap_or_else(|| {
            let entries: Vec<_> = (0..)
                .zip(blocks())
                .map(|(binding, block)| wgpu::BindGroupEntry { binding, resource: block.raw.as_entire_binding() })
                .collect();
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
