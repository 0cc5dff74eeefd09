//! Internal: what the back ends agree on about a recurrence, which takes an LSTM or a GRU through a whole sequence.
//!
//! Everything is `f32`, but for the mask. The operands, in order:
//!
//! | Operand | Shape | |
//! |---|---|---|
//! | sequence | `[batch, steps, blocks × units]` | forwards, the [`SUMS`]; backwards, what the forward pass [saved](Cell::saved) |
//! | kernel | `[gates, width, width]` | each gate's matrix, transposed for the backward pass, and padded with zeros to a width that is a multiple of 4 |
//! | state | `[states, batch, units]` | the first state; backwards, the last state's gradient |
//! | gradient | `[batch, steps, units]` | only backwards: that of the outputs, with any strides |
//! | mask | `[batch, steps]` | optional bools: a step that is false keeps the state, and outputs it |
//! | dropout | `[batch, gates, units]` | optional factors of the last output, before each gate's product with it |

/// The blocks of `units` that the input adds to a step. An LSTM's are its gates: input, forget, candidate and output.
/// A GRU's are update, reset, the bias of the product that the reset gate scales, and candidate.
pub const SUMS: usize = 4;

/// The saved block that holds the output of the step before. An LSTM's carry follows it.
pub const SAVED_OUTPUT: usize = 4;

/// A GPU's core reads all the weights at each step. With more than this many, a product for each step is as quick.
const MOST_WEIGHTS: usize = 1 << 17;

/// Its gates are sigmoids, and its candidate a tanh.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cell {
    Lstm,
    /// One that resets after its product.
    Gru,
}

impl Cell {
    pub fn name(self) -> &'static str {
        if self == Self::Lstm { "lstm" } else { "gru" }
    }

    /// The first blocks of the sums, to which a product with the last output is added.
    pub fn gates(self) -> usize {
        if self == Self::Lstm { 4 } else { 3 }
    }

    /// The output, and for an LSTM the carry.
    pub fn states(self) -> usize {
        if self == Self::Lstm { 2 } else { 1 }
    }

    /// The blocks that a step saves: the four sums after their activations, if they have any, and the state before it.
    pub fn saved(self) -> usize {
        SUMS + self.states()
    }

    /// Whether the primitive takes a state of this size.
    pub fn fits(self, units: usize) -> bool {
        (1..MOST_WEIGHTS.isqrt()).contains(&units) && self.gates() * units.next_multiple_of(4).pow(2) <= MOST_WEIGHTS
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Recurrence {
    pub cell: Cell,
    /// Whether it makes the gradients.
    pub is_backward: bool,
    /// Whether the forward pass starts from the last step. Every sequence is in the order of the input all the same.
    pub reverse: bool,
    pub has_mask: bool,
    pub has_dropout: bool,
}

/// The operands that are not always there.
pub struct Extras<'a, T> {
    pub gradient: Option<&'a T>,
    pub mask: Option<&'a T>,
    pub dropout: Option<&'a T>,
}

impl Recurrence {
    /// `[batch, steps, units]`, from the shapes of the sequence and the state.
    pub fn sizes(sequence: &[usize], state: &[usize]) -> [usize; 3] {
        [sequence[0], sequence[1], state[2]]
    }

    /// Forwards: the outputs, the last state and what is saved. Backwards: the gradients of the sums and the first state.
    pub fn results(&self, [batch, steps, units]: [usize; 3]) -> Vec<[usize; 3]> {
        let (state, sequence) = ([self.cell.states(), batch, units], |blocks: usize| [batch, steps, blocks * units]);
        if self.is_backward {
            vec![sequence(SUMS), state]
        } else {
            vec![sequence(1), state, sequence(self.cell.saved())]
        }
    }

    pub fn extras<'a, T>(&self, operands: &'a [T]) -> Extras<'a, T> {
        let mut rest = operands[3..].iter();
        let [gradient, mask, dropout] =
            [self.is_backward, self.has_mask, self.has_dropout].map(|is_there| is_there.then(|| rest.next()).flatten());
        Extras { gradient, mask, dropout }
    }

    /// Whether this pass starts from the last step.
    pub fn counts_down(&self) -> bool {
        self.reverse != self.is_backward
    }

    /// The steps in the order in which this pass takes them.
    pub fn order(&self, steps: usize) -> impl Iterator<Item = usize> + use<> {
        let counts_down = self.counts_down();
        (0..steps).map(move |turn| if counts_down { steps - 1 - turn } else { turn })
    }
}
