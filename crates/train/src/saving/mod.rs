//! Models in `.keras` files, and weights alone.

mod compile;
mod load;
mod reading;
mod rescue;
mod save;
mod standardize;
mod versions;
mod weights;

pub use load::{SavedModel, load_model};
pub(crate) use reading::store_schema;
pub use rescue::save_or_rescue;
pub use save::{Save, save_model};
pub use weights::{load_weights, save_weights};
pub(crate) use weights::{save_safetensors, to_array, to_tensor};
