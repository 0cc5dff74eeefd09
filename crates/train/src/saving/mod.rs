//! Models in `.keras` files, and weights alone.

mod compile;
mod load;
mod save;
mod weights;

pub use load::{SavedModel, load_model};
pub use save::{Save, save_model};
pub use weights::{load_weights, save_weights};
