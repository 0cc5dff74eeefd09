//! `fit`, `evaluate` and `predict`. `make_fixture.py` writes the numbers from Keras.

mod callbacks;
mod checkpoints;
mod fit;
mod keras;
mod metrics;
mod mixed;
