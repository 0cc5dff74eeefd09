//! Elementwise kernels.

use tinsmith_graph::kernel::Program;
use tinsmith_shaders::MAP;

use super::expr::{Indices, Writer, work};
use super::shader::Shader;
use super::{Form, THREADS};

/// Below this many elements, more threads beat wider ones.
pub(super) const WIDE_FROM: usize = 4096;

pub(super) fn lower(shader: &mut Shader<'_>, program: &Program) {
    let count: usize = program.sizes().iter().product();
    let wide = count >= WIDE_FROM && count.is_multiple_of(4) && shader.target.form != Form::Smallest;
    let (variant, width) = if wide { ("map.vec4", 4) } else { ("map", 1) };
    let body = Writer::new(program, Indices::Flat("at"), wide.then_some(0)).whole(shader);
    let end = shader.param(count);
    let groups = count.div_ceil(width * THREADS);
    shader.kernel(variant, groups, work(program), MAP, &[("width", &width), ("count", &end), ("body", &body)]);
}
