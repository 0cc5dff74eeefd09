//! Layers, losses and initializers. `make_fixture.py` writes the numbers from Keras.

mod keras;
mod losses;
mod models;
mod state;
