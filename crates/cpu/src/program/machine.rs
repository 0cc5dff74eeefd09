//! The interpreter: runs a stage on one tile.

use super::stage::{Action, Operation, Place, Stage, ValueId};
use super::tile::{Tile, Varies};
use crate::frame::Frame;
use crate::simd::fold::Fold;
use crate::simd::idioms::Chain;
use crate::simd::lanes::{Apply, Block, LANES};
use crate::simd::transfer;

/// Values that the kernel worked out for a tile: the rows of a product, or a block for each finished reduction.
#[derive(Clone, Copy)]
pub(super) struct Given {
    pub start: *const u32,
    /// From one row, or one reduction, to the next.
    pub stride: usize,
}

impl Given {
    pub const NOTHING: Self = Self { start: std::ptr::null(), stride: 0 };
}

/// A stage and one thread's registers for it.
pub(super) struct Machine<'a> {
    pub stage: &'a Stage,
    pub frame: &'a Frame<'a>,
    scratch: *mut u32,
    /// Whether a fault was set when it started.
    faulted: bool,
}

impl<'a> Machine<'a> {
    /// # Safety
    /// The frame is one that the stage's kernel may run in. `scratch` is aligned, and its first [`Stage::words`] words
    /// are the machine's alone while it lives.
    pub unsafe fn new(stage: &'a Stage, frame: &'a Frame<'a>, scratch: *mut u32) -> Self {
        let machine = Self { stage, frame, scratch, faulted: frame.fault.is_set() };
        // SAFETY: these operations read the same at every point of the domain.
        unsafe { machine.run_all(&stage.setup, &Tile::POINT, Given::NOTHING) };
        machine
    }

    /// # Safety
    /// The tile lies in the domain, is no larger than the stage allows and is this thread's alone, and `given` has
    /// what the stage reads from it.
    pub unsafe fn run(&self, tile: &Tile, given: Given) {
        // SAFETY: as the caller promises.
        unsafe { self.run_all(&self.stage.body, tile, given) }
    }

    /// # Safety
    /// The value has been computed.
    #[inline]
    pub unsafe fn value(&self, value: ValueId) -> Block {
        // SAFETY: the scratch memory begins with a block for each value.
        unsafe { *self.scratch.cast::<Block>().add(value) }
    }

    unsafe fn run_all(&self, operations: &[Operation], tile: &Tile, given: Given) {
        for operation in operations {
            // SAFETY: operands come before their users, and a register holds a tile and a group of lanes more.
            unsafe {
                let out = self.scratch.add(operation.register);
                let place = || {
                    let tile = tile.narrowed(operation.varies);
                    (operation.stored_by.and_then(|store| self.destination(store, &tile)).unwrap_or(out), tile.len())
                };
                let [a, b, c, d, e] = operation.operands;
                let result = match operation.action {
                    Action::Vector(apply) => {
                        let (out, len) = place();
                        apply(&Apply { out, operands: [self.value(a), self.value(b), self.value(c)], len });
                        Block::dense(out)
                    }
                    Action::Chain(apply) => {
                        let (out, len) = place();
                        let operands = [self.value(a), self.value(b), self.value(c), self.value(d), self.value(e)];
                        apply(&Chain { out, operands, len });
                        Block::dense(out)
                    }
                    _ => self.run_one(operation, tile, given, out).unwrap_or(Block::dense(out)),
                };
                *self.scratch.cast::<Block>().add(operation.value) = result;
            }
        }
    }

    /// Where a store puts the tile, if a vector loop can write there.
    #[inline]
    fn destination(&self, store: usize, tile: &Tile) -> Option<*mut u32> {
        match &self.stage.body[store].action {
            Action::Store(to) if !self.faulted => self.as_block(to, tile),
            _ => None,
        }
    }

    /// The tile's place in its buffer, if it lies there just as a block does.
    #[inline]
    fn as_block(&self, place: &Place, tile: &Tile) -> Option<*mut u32> {
        let elements = self.frame.elements(place.slot, place.dtype);
        if elements.is_narrow() || !tile.len().is_multiple_of(LANES) {
            return None;
        }
        let run = place.address.single_run(tile, self.frame.args).filter(|run| run.stride == 1)?;
        Some(elements.offset(run.address).start.cast())
    }

    /// Returns the value, unless it is simply what was written to `out`.
    #[inline(never)]
    unsafe fn run_one(&self, operation: &Operation, whole: &Tile, given: Given, out: *mut u32) -> Option<Block> {
        let (frame, simd, args) = (self.frame, self.stage.simd, self.frame.args);
        let tile = &whole.narrowed(operation.varies);
        let len = tile.len();
        // SAFETY: the tile's addresses are in their slots, gathered indices are in range, and `out` and each operand
        // hold the elements that their operation varies over.
        unsafe {
            let operand = |index: usize| self.value(operation.operands[index]);
            match &operation.action {
                Action::Arg(arg) => *out = args[*arg],
                Action::Load { from, in_place } => {
                    if *in_place && let Some(start) = self.as_block(from, tile) {
                        return Some(Block::dense(start));
                    }
                    self.load(from, tile, 0, out);
                }
                Action::Position(address) => address.each_run(tile, args, |run| {
                    let mut position = run.address as u32;
                    for at in run.at..run.at + run.len {
                        *out.add(at) = position;
                        position = position.wrapping_add(run.stride as u32);
                    }
                }),
                Action::GatherRows { table, stride } => {
                    let moved = |row: usize| operand(0).get(row) as i32 as isize * stride;
                    let line = |row: usize| Tile { row: tile.row + row, rows: 1, ..*tile };
                    // The rows of a large table are far apart, so their waits for memory had better overlap.
                    for row in (1..tile.rows).filter(|_| tile.columns >= LANES) {
                        if let Some(run) = table.address.single_run(&line(row), args).filter(|run| run.stride == 1) {
                            let first = frame.elements(table.slot, table.dtype).offset(run.address + moved(row));
                            transfer::prefetch(simd, first, run.len);
                        }
                    }
                    for row in 0..tile.rows {
                        self.load(table, &line(row), moved(row), out.add(row * tile.columns));
                    }
                }
                &Action::Gather { slot, dtype, stride } => {
                    let (table, indices, addresses) = (frame.elements(slot, dtype), operand(0), operand(1));
                    for at in 0..len {
                        let address = addresses.get(at) as i32 as isize + indices.get(at) as i32 as isize * stride;
                        transfer::read(simd, table.offset(address), 0, out.add(at), 1);
                    }
                }
                Action::Product => {
                    if len.is_multiple_of(LANES) && (tile.rows == 1 || tile.columns == given.stride) {
                        return Some(Block::dense(given.start));
                    }
                    for row in 0..tile.rows {
                        let from = given.start.add(row * given.stride);
                        out.add(row * tile.columns).copy_from_nonoverlapping(from, tile.columns);
                    }
                }
                Action::Total(number) => return Some(Block::dense(given.start.add(number * given.stride))),
                Action::Expand(from) => return Some(expand(operand(0), *from, tile, out)),
                Action::Vector(_) | Action::Chain(_) => {}
                Action::Scalar(func, class) => {
                    let operands = [0, 1, 2].map(operand);
                    for at in 0..len {
                        *out.add(at) = func.eval(*class, operands.map(|block| block.get(at))).unwrap_or(0);
                    }
                }
                Action::Check => {
                    let (indices, limits) = (operand(0), operand(1));
                    for at in 0..len {
                        let (index, limit) = (indices.get(at), limits.get(at));
                        let fits = (0..limit as i32).contains(&(index as i32));
                        *out.add(at) = if fits { index } else { 0 };
                        if !fits {
                            let place = [tile.batch, tile.row + at / tile.columns, tile.column + at % tile.columns];
                            frame.fault.report(place, operand(2).get(at), index, limit);
                        }
                    }
                }
                Action::Commit if !frame.fault.is_set() => return Some(operand(0)),
                Action::Commit => out.copy_from_nonoverlapping(self.dense(operand(1), len), len),
                &Action::Fold { fold, each_row } => {
                    if whole.len() == len && !operand(0).is_scalar() {
                        return Some(operand(0));
                    }
                    let from = self.dense(operand(0), whole.len());
                    fold(&Fold { out, from, rows: whole.rows, columns: whole.columns, each_row });
                }
                Action::Store(to) => {
                    let (from, elements) = (self.dense(operand(0), len), frame.elements(to.slot, to.dtype));
                    to.address.each_run(tile, args, |run| {
                        let (from, to) = (from.add(run.at), elements.offset(run.address));
                        // The value may have been written there directly.
                        if from != to.start.cast() {
                            transfer::write(simd, from, to, run.stride, run.len);
                        }
                    });
                }
            }
        }
        None
    }

    /// Copies a tile to `out`, from `moved` elements past its own addresses.
    unsafe fn load(&self, from: &Place, tile: &Tile, moved: isize, out: *mut u32) {
        let elements = self.frame.elements(from.slot, from.dtype).offset(moved);
        if !elements.is_narrow()
            && let Some((address, stride)) = from.address.transposed(tile, self.frame.args)
        {
            let from = elements.offset(address).start.cast();
            // SAFETY: the caller passes a tile whose addresses are in the slot, and room for it.
            return unsafe { transfer::transpose(self.stage.simd, from, stride, out, [tile.rows, tile.columns]) };
        }
        from.address.each_run(tile, self.frame.args, |run| {
            // SAFETY: the caller passes a tile whose addresses are in the slot, and room for it.
            unsafe {
                transfer::read(self.stage.simd, elements.offset(run.address), run.stride, out.add(run.at), run.len)
            }
        });
    }

    /// A block's first `len` elements one after another, until the next call.
    unsafe fn dense(&self, block: Block, len: usize) -> *const u32 {
        if !block.is_scalar() {
            return block.start;
        }
        // SAFETY: the spare register holds a tile.
        unsafe {
            let spare = self.scratch.add(self.stage.spare);
            fill(spare, *block.start, len);
            spare
        }
    }
}

/// Repeats a value that varies only as `from` says over the whole tile.
#[inline]
unsafe fn expand(value: Block, from: Varies, tile: &Tile, out: *mut u32) -> Block {
    let distinct = tile.narrowed(from).len();
    // SAFETY: the caller passes a register, and a value with `distinct` elements.
    unsafe {
        if distinct == 1 || value.is_scalar() {
            fill(out, *value.start, LANES);
            return Block { start: out, step: 0 };
        }
        if distinct == tile.len() {
            return value;
        }
        for row in 0..tile.rows {
            let out = out.add(row * tile.columns);
            if from.rows {
                fill(out, *value.start.add(row), tile.columns);
            } else if tile.columns <= LANES {
                out.copy_from_nonoverlapping(value.start, LANES);
            } else {
                out.copy_from_nonoverlapping(value.start, tile.columns);
            }
        }
    }
    Block::dense(out)
}

/// Writes whole groups of lanes, at least `len` words in all.
#[inline]
unsafe fn fill(out: *mut u32, word: u32, len: usize) {
    for at in (0..len).step_by(LANES) {
        // SAFETY: the caller passes a part of a register, which has a group of lanes to spare.
        unsafe { *out.add(at).cast() = [word; LANES] };
    }
}
