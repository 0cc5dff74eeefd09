//! `fit`, `evaluate` and `predict`. `make_fixture.py` writes the numbers from Keras.

mod adapting;
mod callbacks;
mod checkpoints;
mod fit;
mod keras;
mod lost_work;
mod metrics;
mod mixed;
mod right_scores;
mod tuning;
