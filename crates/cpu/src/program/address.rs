//! The addresses of a tile, as a few runs of evenly spaced elements.

use tinsmith_graph::graph::Arg;
use tinsmith_graph::kernel::{Program, Walk};
use tinsmith_graph::layout::{Layout, displacement};

use super::tile::{Order, Tile, Varies};

/// One group of a domain's axes.
struct Axes {
    /// The innermost stride.
    stride: isize,
    /// Every axis, where one stride cannot describe them.
    split: Option<Box<Layout>>,
}

impl Axes {
    #[inline]
    fn at(&self, index: usize) -> isize {
        match &self.split {
            None => index as isize * self.stride,
            Some(layout) => split_at(layout, index),
        }
    }

    /// How many elements from `index` on lie `stride` apart.
    #[inline]
    fn run_from(&self, index: usize) -> usize {
        self.split.as_ref().and_then(|layout| layout.shape.last()).map_or(usize::MAX, |size| size - index % size)
    }

    fn varies(&self) -> bool {
        self.stride != 0 || self.split.is_some()
    }
}

pub(super) struct Address {
    offset: usize,
    shift: Option<Arg>,
    /// The batch, the rows and the columns.
    axes: [Axes; 3],
}

/// Elements that are neighbours in a block, and evenly spaced in a buffer.
#[derive(Clone, Copy)]
pub(super) struct Run {
    /// The first one's place in the block.
    pub at: usize,
    pub len: usize,
    pub address: isize,
    pub stride: isize,
}

impl Address {
    pub fn new(walk: &Walk, program: &Program, order: Order) -> Self {
        let axes = order.map(|group| {
            let (shape, strides) = (program.domain[group].clone(), walk.strides[group].clone());
            let layout = Layout { shape, strides, offset: 0 }.collapsed();
            let stride = layout.strides.last().copied().unwrap_or(0);
            Axes { stride, split: (layout.shape.len() > 1).then(|| Box::new(layout)) }
        });
        Self { offset: walk.offset, shift: walk.shift, axes }
    }

    pub fn varies(&self) -> Varies {
        Varies { rows: self.axes[1].varies(), columns: self.axes[2].varies() }
    }

    pub fn is_constant(&self) -> bool {
        !self.axes.iter().any(Axes::varies)
    }

    #[inline]
    fn of_batch(&self, tile: &Tile, args: &[u32]) -> isize {
        (self.offset + self.shift.map_or(0, |arg| args[arg] as usize)) as isize + self.axes[0].at(tile.batch)
    }

    #[inline(always)]
    fn first(&self, tile: &Tile, args: &[u32]) -> isize {
        self.of_batch(tile, args) + self.axes[1].at(tile.row) + self.axes[2].at(tile.column)
    }

    /// Whether two strides describe the tile.
    #[inline(always)]
    fn is_even(&self, tile: &Tile) -> bool {
        self.axes[1].run_from(tile.row) >= tile.rows && self.axes[2].run_from(tile.column) >= tile.columns
    }

    /// The first address and the stride between columns, if the tile is large and each of its columns is packed.
    #[inline]
    pub fn transposed(&self, tile: &Tile, args: &[u32]) -> Option<(isize, isize)> {
        let [_, rows, columns] = &self.axes;
        (rows.stride == 1 && tile.rows >= 8 && tile.columns >= 8 && self.is_even(tile))
            .then(|| (self.first(tile, args), columns.stride))
    }

    /// The first address and the stride between rows, if each row is packed and they go forwards.
    pub fn packed_rows(&self, tile: &Tile, args: &[u32]) -> Option<(isize, usize)> {
        let stride = usize::try_from(self.axes[1].stride).ok()?;
        (self.axes[2].stride == 1 && self.is_even(tile)).then(|| (self.first(tile, args), stride))
    }

    /// The whole tile as one run, if it is one.
    #[inline(always)]
    pub fn single_run(&self, tile: &Tile, args: &[u32]) -> Option<Run> {
        let [_, rows, columns] = &self.axes;

        let joined = tile.rows == 1 || tile.columns == 1 || rows.stride == columns.stride * tile.columns as isize;
        (joined && self.is_even(tile)).then(|| Run {
            at: 0,
            len: tile.len(),
            address: self.first(tile, args),
            stride: if tile.columns == 1 { rows.stride } else { columns.stride },
        })
    }

    #[inline]
    pub fn each_run(&self, tile: &Tile, args: &[u32], mut visit: impl FnMut(Run)) {
        if let Some(run) = self.single_run(tile, args) {
            return visit(run);
        }
        let [_, rows, columns] = &self.axes;
        let base = self.of_batch(tile, args);
        let mut column = 0;
        while column < tile.columns {
            let len = columns.run_from(tile.column + column).min(tile.columns - column);
            let base = base + columns.at(tile.column + column);
            for row in 0..tile.rows {
                let address = base + rows.at(tile.row + row);
                visit(Run { at: row * tile.columns + column, len, address, stride: columns.stride });
            }
            column += len;
        }
    }
}

/// Kept out of line, so that the usual case stays small.
#[inline(never)]
fn split_at(layout: &Layout, index: usize) -> isize {
    displacement(index, &layout.shape, &layout.strides)
}
