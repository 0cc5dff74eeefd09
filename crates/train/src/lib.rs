//! `fit`, `evaluate` and `predict` for Tinsmith.
//!
//! They run on the device that the program named, and otherwise on the faster one. Metrics are summed there, and read
//! rarely.
//!
//! ```
//! use tinsmith_train::data::Dataset;
//! use tinsmith_train::layers::{Dense, Sequential, SparseCategoricalCrossentropy, set_seed};
//! use tinsmith_train::optim::Adam;
//! use tinsmith_train::tensor::Result;
//! use tinsmith_train::tensor::ndarray::array;
//! use tinsmith_train::{Accuracy, Trainer};
//!
//! # fn main() -> Result<()> {
//! set_seed(1);
//! let data = Dataset::new(array![[-2.0], [-1.0], [1.0], [2.0]], vec![0, 0, 1, 1])?;
//! let model = Sequential::new([1]).add(Dense::new(2)).build()?;
//! let mut trainer = Trainer::new(Adam::new(0.1), SparseCategoricalCrossentropy::from_logits()).metric(Accuracy);
//! trainer.fit(&model, &data).epochs(30).run()?;
//! assert_eq!(trainer.evaluate(&model, &data)?.get("accuracy")?, 1.0);
//! # Ok(())
//! # }
//! ```

pub mod callbacks;
mod evaluate;
mod fit;
mod head;
mod metric;
pub mod metrics;
mod objective;
mod pass;
#[doc(hidden)]
pub mod placement;
mod predict;
mod progress;
mod saving;
mod scores;
#[doc(hidden)]
pub mod signals;
mod step;
mod tally;
mod targets;
pub mod tensorboard;
mod trainer;

pub use fit::Fit;
#[doc(hidden)]
pub use fit::began_with_version_1;
pub use head::Head;
pub use metric::{Accuracy, Metric, Mode};
#[doc(hidden)]
pub use metrics::spec::metric_from_value;
pub use predict::{Predict, predict};
pub use saving::save_or_rescue;
pub use saving::{Save, SavedModel, load_model, load_weights, save_model, save_weights};
pub use scores::{History, Scores};
pub use step::TrainStep;
pub use tally::Tally;
pub use tinsmith_autograd as autograd;
pub use tinsmith_data as data;
pub use tinsmith_formats as formats;
pub use tinsmith_layers as layers;
pub use tinsmith_optim as optim;
pub use tinsmith_tensor as tensor;
pub use trainer::Trainer;
