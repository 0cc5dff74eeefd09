//! Tinsmith's GPU back end: Metal, Vulkan and DX12 through wgpu.
