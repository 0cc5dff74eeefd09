//! Reductions that span several tiles.
//!
//! A *strip* is the line of tiles along the reduced axes. Each tile is folded by itself, and the tiles' results meet
//! in a tree, so that rounding errors grow with the logarithm of the length. Where there are few strips, each is cut
//! into chunks for different threads. The cuts depend on the shape alone, and so the result's bits do too.

use std::ops::Range;

use tinsmith_graph::kernel::{Expr, Program, Reg, Store};

use super::machine::{Given, Machine};
use super::map::Map;
use super::stage::{Lowering, Stage};
use super::tile::{TILE, Tasks, Tile, Tiling};
use crate::backend::Engine;
use crate::frame::{Frame, Runnable, Scratch};
use crate::simd::fold::Folder;
use crate::simd::lanes::{Apply, Block, LANES, Loop};

/// A row up to this long is one tile, so that a softmax or a norm computes nothing twice.
const LONGEST_ROW: usize = 4 * TILE;
/// Strips are cut until there are this many pieces, unless a chunk would have too few tiles.
const ENOUGH_PIECES: usize = 64;
const MIN_CHUNK_TILES: usize = 32;
/// Each node of the tree has `1 << FAN_BITS` children. This many levels hold 2³² tiles.
const FAN_BITS: usize = 4;
const LEVELS: usize = 9;

pub(crate) fn reduce(program: &Program, engine: &Engine) -> Box<dyn Runnable> {
    let [outer, extent, inner] = program.sizes();
    let each_row = inner == 1;
    let order = if each_row { [2, 0, 1] } else { [0, 1, 2] };
    let tiling = if each_row && extent <= LONGEST_ROW {
        Tiling::with_columns([1, outer, extent], extent)
    } else {
        Tiling::new(program, order)
    };
    let [batches, down, across] = tiling.counts();
    let (strips, tiles) = if each_row { (down, across) } else { (batches * across, down) };
    if tiles == 1 {
        return Box::new(Map::new(program, engine, order, tiling, each_row));
    }

    let (mut totals, mut combine) = (Vec::new(), Vec::new());
    for (reg, instr) in program.instrs.iter().enumerate() {
        if let Expr::Reduce(reducer, _) = instr.expr {
            totals.push(reg);
            combine.push(Folder::new(engine.simd, reducer, instr.class).combine);
        }
    }
    let tile = tiling.rows * tiling.columns;
    let lowering = Lowering { program, engine, order, tile, each_row, totals: &totals };
    let pass_of = |reg: Reg| program.instrs[reg].pass;
    let (row_stores, stores): (Vec<&Store>, Vec<&Store>) = program.stores.iter().partition(|store| store.per_row);
    // All stores wait for the last pass, since an earlier one may read what they overwrite.
    let needs = totals.iter().map(|&reg| pass_of(reg)).chain(stores.iter().map(|store| pass_of(store.value) + 1));
    let count = needs.max().unwrap_or(1);
    let pass = |pass: usize| {
        let numbers: Vec<usize> = (0..totals.len()).filter(|&number| pass_of(totals[number]) == pass).collect();
        let regs: Vec<Reg> = numbers.iter().map(|&number| totals[number]).collect();
        Pass { stage: lowering.stage(&regs, if pass == count { &stores } else { &[] }), numbers }
    };
    let passes: Vec<Pass> = (1..=count).map(pass).collect();

    let chunks = if count == 1 { (ENOUGH_PIECES / strips).min(tiles / MIN_CHUNK_TILES).max(1) } else { 1 };
    let cost = passes.iter().map(|pass| pass.stage.cost).sum::<usize>() * tile * tiles / chunks;
    Box::new(Reduce {
        tasks: Tasks::new(strips * chunks, cost, engine.threads.count()),
        last: lowering.stage(&[], &row_stores),
        block: if each_row { tiling.rows } else { tiling.columns }.next_multiple_of(LANES),
        passes,
        combine,
        tiling,
        each_row,
        strips,
        tiles,
        chunks,
    })
}

struct Pass {
    stage: Stage,
    /// The reductions that it finishes.
    numbers: Vec<usize>,
}

struct Reduce {
    passes: Vec<Pass>,
    /// Stores the values of each row.
    last: Stage,
    /// For each reduction.
    combine: Vec<Loop>,
    tiling: Tiling,
    each_row: bool,
    strips: usize,
    /// In a strip.
    tiles: usize,
    chunks: usize,
    /// The words that hold one reduction's results for a strip.
    block: usize,
    tasks: Tasks,
}

impl Reduce {
    fn tile(&self, strip: usize, index: usize) -> Tile {
        let across = self.tiling.sizes[2].div_ceil(self.tiling.columns);
        self.tiling.tile(if self.each_row { [0, strip, index] } else { [strip / across, index, strip % across] })
    }

    /// The words that hold every reduction's results for a strip.
    fn totals_words(&self) -> usize {
        self.combine.len() * self.block
    }

    /// A thread's scratch memory holds the totals, then the trees, and then a machine.
    fn machine_offset(&self) -> usize {
        (1 + LEVELS) * self.totals_words()
    }

    fn tree(&self, number: usize, strip: usize, scratch: *mut u32) -> Tree {
        let tile = self.tile(strip, 0);
        let levels = scratch.wrapping_add(self.totals_words() + number * LEVELS * self.block);
        let len = if self.each_row { tile.rows } else { tile.columns };
        Tree { levels, block: self.block, len, combine: self.combine[number] }
    }

    /// Runs every pass over some tiles of a strip, and leaves the results in `totals`.
    unsafe fn sweep(&self, frame: &Frame<'_>, strip: usize, tiles: Range<usize>, totals: *mut u32, scratch: *mut u32) {
        for Pass { stage, numbers } in &self.passes {
            let trees: smallvec::SmallVec<[Tree; 4]> = numbers.iter().map(|&n| self.tree(n, strip, scratch)).collect();
            // SAFETY: the caller passes its own tiles and scratch memory, and earlier passes have left their totals.
            unsafe {
                let machine = Machine::new(stage, frame, scratch.add(self.machine_offset()));
                for (count, index) in tiles.clone().enumerate() {
                    machine.run(&self.tile(strip, index), Given { start: totals, stride: self.block });
                    for (tree, &partial) in trees.iter().zip(&stage.partials) {
                        tree.add(count, machine.value(partial).start);
                    }
                }
                for (tree, number) in trees.iter().zip(numbers) {
                    tree.finish(tiles.len(), totals.add(number * self.block));
                }
            }
        }
    }

    /// Stores a strip's values of each row, from the totals at the start of `scratch`.
    unsafe fn store_rows(&self, frame: &Frame<'_>, strip: usize, scratch: *mut u32) {
        // SAFETY: the caller passes its own strip and scratch memory.
        unsafe {
            let machine = Machine::new(&self.last, frame, scratch.add(self.machine_offset()));
            machine.run(&self.tile(strip, 0), Given { start: scratch, stride: self.block });
        }
    }
}

impl Runnable for Reduce {
    fn scratch(&self) -> Scratch {
        let machine = self.passes.iter().map(|pass| pass.stage.words).fold(self.last.words, usize::max);
        let shared = if self.chunks > 1 { self.strips * self.chunks * self.totals_words() } else { 0 };
        Scratch { shared, per_thread: self.machine_offset() + machine }
    }

    unsafe fn run(&self, frame: &Frame<'_>) {
        let chunk_totals = |piece: usize| frame.shared.wrapping_add(piece * self.totals_words());
        // SAFETY: each chunk, with its part of the shared scratch memory, belongs to one task.
        frame.each_task(self.tasks.count, &|task, scratch| unsafe {
            for piece in self.tasks.units(task) {
                let (strip, chunk) = (piece / self.chunks, piece % self.chunks);
                let tiles = chunk * self.tiles / self.chunks..(chunk + 1) * self.tiles / self.chunks;
                if self.chunks == 1 {
                    self.sweep(frame, strip, tiles, scratch, scratch);
                    self.store_rows(frame, strip, scratch);
                } else {
                    self.sweep(frame, strip, tiles, chunk_totals(piece), scratch);
                }
            }
        });
        if self.chunks == 1 {
            return;
        }
        // SAFETY: every chunk has left its totals, and no other task runs.
        frame.each_task(1, &|_, scratch| unsafe {
            for strip in 0..self.strips {
                for number in 0..self.combine.len() {
                    let tree = self.tree(number, strip, scratch);
                    for chunk in 0..self.chunks {
                        tree.add(chunk, chunk_totals(strip * self.chunks + chunk).add(number * self.block));
                    }
                    tree.finish(self.chunks, scratch.add(number * self.block));
                }
                self.store_rows(frame, strip, scratch);
            }
        });
    }
}

/// Partial results, kept like the digits of a counter: a level that is full carries into the next.
struct Tree {
    /// [`LEVELS`] blocks.
    levels: *mut u32,
    block: usize,
    len: usize,
    combine: Loop,
}

impl Tree {
    fn digit(count: usize, level: usize) -> usize {
        (count as u64 >> (level * FAN_BITS)) as usize % (1 << FAN_BITS)
    }

    /// Takes a block, after `count` others.
    unsafe fn add(&self, count: usize, mut block: *const u32) {
        for level in 0..LEVELS {
            let sum = self.levels.wrapping_add(level * self.block);
            // SAFETY: the caller passes a block, and each level is one.
            unsafe { self.join(sum, block, Self::digit(count, level) == 0) };
            if Self::digit(count + 1, level) != 0 {
                break;
            }
            block = sum;
        }
    }

    /// Writes the result of `count` blocks to the block at `out`.
    unsafe fn finish(&self, count: usize, out: *mut u32) {
        for (index, level) in (0..LEVELS).filter(|&level| Self::digit(count, level) != 0).enumerate() {
            // SAFETY: the caller passes a block, and each level is one.
            unsafe { self.join(out, self.levels.add(level * self.block), index == 0) };
        }
    }

    unsafe fn join(&self, sum: *mut u32, block: *const u32, is_first: bool) {
        // SAFETY: the caller passes two different blocks.
        unsafe {
            if is_first {
                sum.copy_from_nonoverlapping(block, self.len);
            } else {
                (self.combine)(&Apply { out: sum, operands: [sum, block, block].map(Block::dense), len: self.len });
            }
        }
    }
}
