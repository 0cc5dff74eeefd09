//! Kernels whose tiles are independent: maps, and reductions that fit in a tile.

use tinsmith_graph::kernel::Program;

use super::machine::{Given, Machine};
use super::stage::{Lowering, Stage};
use super::tile::{Order, TILE, Tasks, Tiling};
use crate::backend::Engine;
use crate::frame::{Frame, Runnable, Scratch};

/// Along one long row, as in an optimizer's update, longer tiles spare the interpreter's own work.
const LONG_TILE: usize = 4 * TILE;
/// There must still be enough of them to share out evenly.
const MIN_LONG_TILES: usize = 16;

pub(crate) fn map(program: &Program, engine: &Engine) -> Box<dyn Runnable> {
    let tiling = match program.sizes() {
        sizes @ [_, 1, columns] if columns >= MIN_LONG_TILES * LONG_TILE => Tiling::with_columns(sizes, LONG_TILE),
        _ => Tiling::new(program, [0, 1, 2]),
    };
    Box::new(Map::new(program, engine, [0, 1, 2], tiling, false))
}

pub(super) struct Map {
    stage: Stage,
    tiling: Tiling,
    tasks: Tasks,
}

impl Map {
    pub fn new(program: &Program, engine: &Engine, order: Order, tiling: Tiling, each_row: bool) -> Self {
        let tile = tiling.rows * tiling.columns;
        let stores: Vec<_> = program.stores.iter().collect();
        let stage = Lowering { program, engine, order, tile, each_row, totals: &[] }.stage(&[], &stores);
        let tasks = Tasks::new(tiling.counts().iter().product(), tile * stage.cost, engine.threads.count());
        Self { stage, tiling, tasks }
    }
}

impl Runnable for Map {
    fn scratch(&self) -> Scratch {
        Scratch { shared: 0, per_thread: self.stage.words }
    }

    unsafe fn run(&self, frame: &Frame<'_>) {
        let [_, down, across] = self.tiling.counts();
        // SAFETY: the frame is the kernel's, and each tile belongs to one task.
        frame.each_task(self.tasks.count, &|task, scratch| unsafe {
            let machine = Machine::new(&self.stage, frame, scratch);
            for unit in self.tasks.units(task) {
                machine.run(
                    &self.tiling.tile([unit / across / down, unit / across % down, unit % across]),
                    Given::NOTHING,
                );
            }
        });
    }
}
