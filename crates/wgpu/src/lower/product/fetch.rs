//! A thread's loads from one operand, for any inner loop.
//!
//! A thread's elements lie at fixed offsets from its own place in the tile, `a_at` or `b_at`, which is
//! (row or column, depth). It keeps one side for each offset along the first and one cursor for each along the second.

use std::collections::BTreeSet;
use std::fmt::Write;

use tinsmith_graph::DType;
use tinsmith_shaders::{MATMUL_LOAD, fill};

use super::Operand;
use crate::lower::shader::Shader;

pub(super) struct Fetcher {
    pub name: char,
    pub along_depth: bool,
    /// The elements in a load.
    pub width: usize,
    /// The WGSL type of an element in memory, and of a load.
    pub scalar: &'static str,
    pub loaded: String,
    load: String,
    /// The rows or columns that the operand has, with any padding that a load reaches.
    size: String,
    sides: BTreeSet<usize>,
    cursors: BTreeSet<usize>,
}

/// How a tile's pieces of one operand are dealt out to the threads.
pub(super) struct Deal {
    /// An expression for a thread's place.
    pub at: String,
    /// Where its pieces lie from there.
    pub offsets: Vec<[usize; 2]>,
    /// The threads that get any.
    pub threads: usize,
    /// The condition that a thread is one of them. The first threads serve one operand and the last the other.
    condition: Option<String>,
}

impl Deal {
    pub fn guard(&self, statements: &str) -> String {
        match &self.condition {
            Some(condition) => {
                fill("if ({{test}}) {\n    {{body}}\n}\n", &[("test", condition), ("body", &statements)])
            }
            None => statements.to_owned(),
        }
    }
}

impl Fetcher {
    /// `dtype` is the product's. An operand of another type is converted to it as it is loaded.
    pub fn new(
        shader: &mut Shader<'_>,
        name: char,
        operand: Operand<'_>,
        dtype: DType,
        size: usize,
        most_width: usize,
    ) -> Self {
        let Operand { view, along_depth, width } = operand;
        let is_converted = view.dtype != dtype;
        let (width, scalar) = (width.min(most_width).min(if is_converted { 4 } else { 8 }), shader.stored_type(dtype));
        let loaded = match width {
            1 => scalar.to_owned(),
            4 => format!("vec4<{scalar}>"),
            _ => "vec4<u32>".to_owned(),
        };
        let load = match (is_converted, width) {
            (false, _) => shader.load_stored(view.slot, dtype, width, "found.address"),
            (true, 1) => format!("{loaded}({})", shader.load(view.slot, view.dtype, "found.address")),
            (true, _) => format!("{loaded}({})", shader.load4(view.slot, view.dtype, "found.address")),
        };
        let (sides, cursors) = Default::default();
        Self {
            name,
            along_depth,
            width,
            scalar,
            loaded,
            load,
            size: shader.param(if along_depth { size } else { size.next_multiple_of(width) }),
            sides,
            cursors,
        }
    }

    /// Defines `a_load` or `b_load`. With `whole_rounds`, no depth lies past the end.
    pub fn define(&self, whole_rounds: bool) -> String {
        let in_depth = if whole_rounds { "true" } else { "(depth < end)" };
        fill(
            MATMUL_LOAD,
            &[("operand", &self.name), ("type", &self.loaded), ("load", &self.load), ("in_depth", &in_depth)],
        )
    }

    /// Swaps (row or column, depth) with (along a line in memory, across lines).
    pub fn oriented<T>(&self, [first, second]: [T; 2]) -> [T; 2] {
        if self.along_depth { [second, first] } else { [first, second] }
    }

    /// Deals out `size` of the operand in pieces of `[length, lines]`, so that neighbouring threads read neighbours.
    /// A side that is no power of two is dealt out as several strips that are.
    pub fn deal(&self, [side, depth]: [usize; 2], [length, lines]: [usize; 2], threads: usize) -> Deal {
        let strip = 1 << side.trailing_zeros();
        let [near, far] = self.oriented([strip, depth]);
        let (across, down) = (near / length, far / lines);
        let pieces = across * down;
        let at = self
            .oriented([format!("thread % {across}u * {length}u"), format!("thread / {across}u % {down}u * {lines}u")]);
        let offset = |piece: usize| self.oriented([piece % across * length, piece / across * lines]);
        let condition = (pieces < threads).then(|| match self.name {
            'a' => format!("thread < {pieces}u"),
            _ => format!("thread >= {}u", threads - pieces),
        });
        let in_each_strip = |[at, depth]: [usize; 2]| (at..side).step_by(strip).map(move |at| [at, depth]);
        Deal {
            at: format!("vec2({})", at.join(", ")),
            offsets: (0..pieces).step_by(threads).map(offset).flat_map(in_each_strip).collect(),
            threads: pieces.min(threads),
            condition,
        }
    }

    /// An expression for one load in the round that starts at `depth`.
    pub fn load(&mut self, [side, depth]: [usize; 2]) -> String {
        self.sides.insert(side);
        self.cursors.insert(depth);
        let name = self.name;
        format!("{name}_load({name}_side{side}, {name}_cursor{depth}, depth + {name}_at.y + {depth}u, end)")
    }

    /// An expression for four neighbours in the `line`th line from `offset`.
    pub fn load_four(&mut self, offset: [usize; 2], line: usize) -> String {
        let lanes = (0..4).step_by(self.width).map(|lane| {
            let [side, depth] = self.oriented([lane, line]);
            self.load([offset[0] + side, offset[1] + depth])
        });
        format!("vec4({})", lanes.collect::<Vec<_>>().join(", "))
    }

    /// An expression for four neighbouring rows or columns, unless loads are vectors along the depth.
    pub fn load_along_side(&mut self, [side, depth]: [usize; 2]) -> String {
        let lanes = (0..4).step_by(self.width).map(|lane| self.load([side + lane, depth]));
        format!("vec4({})", lanes.collect::<Vec<_>>().join(", "))
    }

    /// Declares the thread's place, and the sides and cursors of the loads so far.
    ///
    /// Past the edge a thread loads the last row or column again. The sums that it spoils are never stored.
    pub fn declare(&self, at: &str) -> String {
        let (name, size) = (self.name, &self.size);
        let corner = if name == 'a' { "corner.x" } else { "corner.y" };
        let last = if self.along_depth { 1 } else { self.width };
        let mut out = format!("let {name}_at = {at};\n");
        for side in &self.sides {
            let index = format!("min({corner} + {name}_at.x + {side}u, {size} - {last}u)");
            _ = writeln!(out, "let {name}_side{side} = {name}_side(batch, {index});");
        }
        for depth in &self.cursors {
            _ = writeln!(out, "var {name}_cursor{depth} = {name}_cursor(depth + {name}_at.y + {depth}u);");
        }
        out
    }

    /// Moves the cursors on by a round; with `if_more`, only where the variable `more` says that there is one.
    pub fn advance(&self, if_more: bool) -> String {
        let line = |depth| {
            let (cursor, next) =
                (format!("{}_cursor{depth}", self.name), format!("{0}_advance({0}_cursor{depth})", self.name));
            if if_more {
                format!("{cursor} = select({cursor}, {next}, more);\n")
            } else {
                format!("{cursor} = {next};\n")
            }
        };
        self.cursors.iter().map(line).collect()
    }
}
