//! Matrix products: operands with any strides, for the product template.

use tinsmith_graph::kernel::{Kernel, Program, View};
use tinsmith_shaders::{MATMUL_BATCHES, MATMUL_OPERAND, fill};

use super::Lowered;
use super::address::{Axes, address};
use super::product::{self, Operand, Product, dequantize, pad};
use super::shader::Shader;
use crate::Tile;
use crate::self_test::{Subject, Tiling};

/// `row` is from [`product::prologue::find`].
pub(super) fn lower(lowered: &mut Lowered<'_>, a: &View, b: &View, program: &Program, row: Option<&Kernel>) {
    let sizes @ [_, rows, columns] = program.sizes();
    if b.dtype != a.dtype {
        lowered.relies_on(Subject::MixedProduct(b.dtype), a.dtype);
        if b.dtype.is_quantized() {
            lowered.relies_on(Subject::Type, b.dtype);
        }
    }
    let dequantized = dequantize::copy(lowered, b, a.dtype, rows);
    let b = dequantized.as_ref().unwrap_or(b);
    let copies = [Strided::left(a).padded(lowered, columns), Strided::right(b).padded(lowered, rows)];
    let a = copies[0].as_ref().map_or(Strided::left(a), |copy| Strided { is_padded: true, ..Strided::left(copy) });
    let b = copies[1].as_ref().map_or(Strided::right(b), |copy| Strided { is_padded: true, ..Strided::right(copy) });
    product::lower(lowered, &Matmul { a, b, sizes }, program, row);
}

/// The tile and the splits of a product that is too thin for any padding.
pub(super) fn tiling(lowered: &Lowered<'_>, a: &View, b: &View, program: &Program) -> (Tile, usize) {
    product::choose(lowered, &Matmul { a: Strided::left(a), b: Strided::right(b), sizes: program.sizes() })
}

/// A view of `[batch.., rows, depth]` or of `[batch.., depth, columns]`.
pub(super) struct Strided<'v> {
    name: char,
    view: &'v View,
    /// The axis of the result's rows or columns, and the one that is summed over.
    side: usize,
    depth: usize,
    /// Whether zeros follow each line, up to the next.
    is_padded: bool,
}

impl<'v> Strided<'v> {
    fn left(view: &'v View) -> Self {
        let rank = view.layout.shape.len();
        Self { name: 'a', view, side: rank - 2, depth: rank - 1, is_padded: false }
    }

    pub fn right(view: &'v View) -> Self {
        let rank = view.layout.shape.len();
        Self { name: 'b', view, side: rank - 1, depth: rank - 2, is_padded: false }
    }

    fn stride(&self, axis: usize) -> isize {
        if self.view.layout.shape[axis] == 1 { 0 } else { self.view.layout.strides[axis] }
    }

    pub fn operand(&self) -> Operand<'v> {
        let shape = &self.view.layout.shape;
        // Loads follow the axis whose elements lie closest together.
        let distance = |axis| self.stride(axis).unsigned_abs().wrapping_sub(1);
        let along_depth = distance(self.depth) <= distance(self.side);
        let near = if along_depth { self.depth } else { self.side };
        let length = if self.is_padded { 0 } else { shape[near] };
        let multiple = |axis| if axis == near { length } else { self.stride(axis).unsigned_abs() };
        let width = if self.stride(near) == 1 { product::width(self.view, (0..shape.len()).map(multiple)) } else { 1 };
        Operand { view: self.view, along_depth, width }
    }

    /// A copy that can be loaded in vectors, if this cannot, and each element has enough `uses` to pay for one.
    fn padded(&self, lowered: &mut Lowered<'_>, uses: usize) -> Option<View> {
        let Operand { view, along_depth, width } = self.operand();
        let is_thin = view.layout.shape[self.side].min(view.layout.shape[self.depth]) < pad::FROM_LENGTH;
        if width > 1
            || is_thin
            || view.dtype.is_quantized()
            || !pad::pays(lowered.target, view.dtype, view.layout.elements(), uses)
        {
            return None;
        }
        // The copy keeps the order in memory.
        let (near, last) = (if along_depth { self.depth } else { self.side }, self.side.max(self.depth));
        let turn = |mut view: View| {
            view.layout.shape.swap(near, last);
            view.layout.strides.swap(near, last);
            view
        };
        let lines = turn(view.clone());
        let size = [lines.layout.shape[last - 1], pad::padded(lowered.target, view.dtype, lines.layout.shape[last])];
        let mut copy = turn(pad::copy(lowered, &lines, size));
        copy.layout.shape = view.layout.shape.clone();
        Some(copy)
    }

    pub fn define(&self, shader: &mut Shader<'_>) -> String {
        let layout = &self.view.layout;
        let batch_axes = layout.shape.len() - 2;
        let batch = Axes::new("batch", &layout.shape[..batch_axes], &layout.strides[..batch_axes]);
        fill(
            MATMUL_OPERAND,
            &[
                ("operand", &self.name),
                ("origin", &address(shader, layout.offset, self.view.shift, &[batch])),
                ("side_stride", &shader.factor(self.stride(self.side))),
                ("depth_stride", &shader.factor(self.stride(self.depth))),
            ],
        )
    }
}

struct Matmul<'v> {
    a: Strided<'v>,
    b: Strided<'v>,
    sizes: [usize; 3],
}

impl Product for Matmul<'_> {
    fn name(&self) -> String {
        "matmul".to_owned()
    }

    fn subject(&self, tiling: Tiling) -> Subject {
        let [a, b] = self.operands();
        Subject::Matmul { tiling, transposed: [!a.along_depth, b.along_depth] }
    }

    fn sizes(&self) -> [usize; 3] {
        self.sizes
    }

    fn depths(&self) -> [usize; 2] {
        [self.a.view.layout.shape[self.a.depth]; 2]
    }

    fn operands(&self) -> [Operand<'_>; 2] {
        [self.a.operand(), self.b.operand()]
    }

    fn define_batches(&self, _: &mut Shader<'_>, _: usize) -> String {
        MATMUL_BATCHES.to_owned()
    }

    fn define_operands(&self, shader: &mut Shader<'_>) -> String {
        [self.a.define(shader), self.b.define(shader)].join("\n")
    }
}
