//! Models: layers wired into a graph, of which a stack is the simplest.

mod arguments;
mod functional;
mod graph;
mod input;
pub(crate) mod ops;
mod order;
mod outline;
mod sequential;
mod shared;
mod summary;
mod symbol;

pub(crate) use arguments::{Argument, Arguments, BoundArgument, Signature};
pub use functional::Functional;
pub(crate) use graph::{Graph, Node};
pub use input::Input;
pub(crate) use input::{DTYPES, InputLayer};
pub use outline::outline;
pub use sequential::Sequential;
pub use shared::{DROPS_MASK, SharedLayer};
pub use summary::Summary;
pub use symbol::Symbol;
pub use tinsmith_tensor::ANY;
