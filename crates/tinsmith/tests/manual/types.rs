//! What users may count on of the public types. This is checked as it compiles.

use std::fmt::Debug;

use tinsmith::data::{Array, Arrays, Batches, Contents, Schema, TextTable};
use tinsmith::prelude::*;
use tinsmith::train::{Predict, Save, SavedModel, Scores};

macro_rules! require {
    ($($bound:ident),*: $($type:ty),*) => {
        const _: () = {
            const fn check<T: $($bound +)*>() {}
            $(check::<$type>();)*
        };
    };
}

require!(Debug, Clone, Send, Sync: Tensor, Param, Device, Error, Random, Gradients);
require!(Debug, Clone, Send, Sync: Dense, LSTM, Sequential, Functional, SharedLayer, Symbol, Head, History, Scores);
require!(Debug, Clone, Send, Sync: Array, Arrays, Batch, Contents, Dataset, Reader, Schema, TextVectorization);
require!(Debug, Send, Sync: Adam, Box<Optimizer>, Context, SavedModel, TextTable, Trainer);
require!(Debug, Send: Batches);
require!(Debug: Fit<'_>, Predict<'_>, Save<'_>);
