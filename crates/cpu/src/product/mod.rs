//! Sums of products, with a fused program run on the results while they are in the cache.
//!
//! [`gemm::Gemm`] multiplies any [`factor::Left`] by any [`factor::Factor`]. A kind of product, such as a convolution,
//! needs only factors that know how to pack their elements.

pub(crate) mod attention;
#[cfg(any(target_os = "macos", feature = "openblas"))]
mod blas;
mod conv;
mod deep;
mod factor;
mod gemm;
mod gemv;
mod micro;
mod partials;
pub(crate) mod recurrence;
mod scratch;

use tinsmith_graph::kernel::{Program, View};
use tinsmith_graph::op::Product;

use self::deep::Deep;
use self::factor::Matrices;
use self::gemm::Gemm;
use self::gemv::Gemv;
use crate::backend::Engine;
use crate::frame::{Frame, Runnable, Scratch};
use crate::program::Epilogue;

pub(crate) fn prepare(op: &Product, a: &View, b: &View, program: &Program, engine: &Engine) -> Box<dyn Runnable> {
    let epilogue = Epilogue::new(program, engine);
    match op {
        Product::Conv(direction, conv) => conv::prepare(*direction, conv, [a, b], epilogue, engine),
        Product::Matmul => {
            let (a, b) = (Matrices::left(a, engine.simd), Matrices::right(b, engine.simd));
            let grid = program.sizes();
            if Gemv::suits(&a, &b) {
                return Box::new(Gemv::new(a, b, grid[0], epilogue, engine));
            }
            #[cfg(any(target_os = "macos", feature = "openblas"))]
            if let Some(forms) = blas::Blas::forms(&a, &b, engine) {
                return Box::new(blas::Blas::new(a, b, forms, grid[0], epilogue));
            }
            if let Some(shares) = Deep::shares(&a, &b, grid) {
                return Box::new(Deep::new(&a, &b, shares, epilogue, engine));
            }
            let gemm = Gemm::new(grid, a.depth, epilogue.cost(), engine.simd, engine.threads.count());
            Box::new(Blocked { a, b, gemm, epilogue })
        }
    }
}

/// The general product.
struct Blocked {
    a: Matrices,
    b: Matrices,
    gemm: Gemm,
    epilogue: Epilogue,
}

impl Runnable for Blocked {
    fn scratch(&self) -> Scratch {
        Scratch { shared: 0, per_thread: self.epilogue.words() + self.gemm.words() }
    }

    unsafe fn run(&self, frame: &Frame<'_>) {
        // SAFETY: the frame is the kernel's, and each task has its own part of the result and its own scratch memory.
        frame.each_task(self.gemm.tasks(), &|task, scratch| unsafe {
            let epilogue = self.epilogue.start(frame, scratch);

            self.gemm.run(task, frame, (&self.a, &self.b), scratch.add(self.epilogue.words()).cast(), &epilogue);
        });
    }
}
