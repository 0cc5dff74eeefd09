//! The cases, by topic. A new topic is a file with a `cases` function, named in [`all`].

mod attention;
mod conv;
mod functions;
mod images;
mod indexing;
mod maps;
mod mathematics;
mod matmul;
mod norms;
mod quantized;
mod random_graphs;
mod recurrence;
mod reductions;
mod rows;
mod sorting;
mod tiles;
mod types;
mod vocabulary;
mod windows;

use super::case::{Case, Cases};

/// What a file of cases needs.
mod prelude {
    pub use tinsmith_tensor::DType::{Bool, F16, F32, I32};
    pub use tinsmith_tensor::{Keep, Result, Tensor};

    pub use crate::verify::case::Cases;
    pub use crate::verify::compare::Measure;
    pub use crate::verify::input::*;

    pub const INF: f64 = f64::INFINITY;
    pub const NAN: f64 = f64::NAN;
}

pub fn all() -> Vec<Case> {
    let topics = [
        attention::cases,
        conv::cases,
        functions::cases,
        images::cases,
        indexing::cases,
        maps::cases,
        mathematics::cases,
        matmul::cases,
        norms::cases,
        quantized::cases,
        random_graphs::cases,
        recurrence::cases,
        reductions::cases,
        rows::cases,
        sorting::cases,
        tiles::cases,
        types::cases,
        vocabulary::cases,
        windows::cases,
    ];
    let mut cases = Cases::default();
    topics.iter().for_each(|add| add(&mut cases));
    cases.0
}
