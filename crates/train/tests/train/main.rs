//! `fit`, `evaluate` and `predict`. `make_fixture.py` writes the numbers from Keras.

mod fit;
mod keras;
mod metrics;
mod mixed;
