//! What a recurrent layer tells an exporter about its loop.

/// Internal: the options of a loop from `(x, kernel, recurrent kernel, first states.., bias?, mask?)` to the output and
/// the last states.
#[derive(Clone, Debug, PartialEq)]
pub struct Recurrence {
    /// 1 for a simple cell, 3 for a GRU and 4 for an LSTM.
    pub gates: usize,
    /// Those of the gates and of the new state, by Keras's names. `None` is one that few runtimes have.
    pub activations: [Option<&'static str>; 2],
    /// Whether a GRU applies its reset gate after the product.
    pub reset_after: bool,
    /// Whether the inputs include a bias.
    pub has_bias: bool,
    /// Whether the output has every step.
    pub return_sequences: bool,
    /// Whether the last step comes first.
    pub go_backwards: bool,
    /// Whether a masked step's output is zeros.
    pub zero_output_for_mask: bool,
}
