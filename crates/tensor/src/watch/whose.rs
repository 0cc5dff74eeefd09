//! Tells the user's source lines from Tinsmith's own.

use std::panic::Location;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Whose {
    /// A model's code, be it the user's or one that Tinsmith comes with.
    User,
    /// A stock layer.
    Layer,
    /// What layers are made of.
    Operation,
    /// What runs a model: training, optimizers, data.
    Driver,
}

pub(super) fn whose(line: &Location<'_>) -> Whose {
    classify(file!(), line.file())
}

/// Our crates lie side by side, be it as `crates/layers` or as `registry/tinsmith-layers-0.1.0`.
fn classify(ours: &str, file: &str) -> Whose {
    let parent = &ours[..ours.rfind("tensor").unwrap_or_default()];
    let inside = file.strip_prefix(parent).and_then(|rest| rest.split_once(['/', '\\']));
    let name = inside.filter(|(_, rest)| rest.starts_with("src")).and_then(|(folder, _)| folder.split('-').next());
    match name {
        Some("layers") => Whose::Layer,
        Some("tensor" | "autograd") => Whose::Operation,
        Some("train" | "optim" | "data" | "cli") => Whose::Driver,
        // A function that is passed by name is called from the standard library.
        _ if file.starts_with("/rustc/") || file.contains("rustlib") => Whose::Operation,
        _ => Whose::User,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn our_crates_are_known_in_a_checkout_and_in_a_registry() {
        let ours = "crates/tensor/src/watch/whose.rs";
        assert_eq!(classify(ours, "crates/layers/src/dense.rs"), Whose::Layer);
        assert_eq!(classify(ours, "crates/layers/tests/layers/state.rs"), Whose::User);
        assert_eq!(classify(ours, "crates/models/src/bert.rs"), Whose::User);
        let ours = r"C:\cargo\index\tinsmith-tensor-0.1.0\src\watch\whose.rs";
        assert_eq!(classify(ours, r"C:\cargo\index\tinsmith-train-0.1.0\src\fit.rs"), Whose::Driver);
        assert_eq!(classify(ours, r"crates\train\src\main.rs"), Whose::User);
    }
}
