//! The primitive that takes gated cells through a whole sequence, for the recurrent layers to call.

use tinsmith_graph::op::{Fixed, Op};
use tinsmith_graph::recurrence::{Cell, Recurrence, SAVED_OUTPUT};

use crate::create::count;
use crate::record::{Call, composite_many};
use crate::{DType, Device, Error, ErrorKind, Result, Tensor, runtime};

const NAME: &str = "recurrence";
/// A step with more multiplications than this is quicker as a product and a map.
const MOST_MULTIPLICATIONS: usize = 1 << 28;

/// Internal: a pass through a sequence. `tinsmith_graph::recurrence` describes the tensors.
#[derive(Clone)]
pub struct RecurrentPass {
    /// An LSTM or a GRU.
    pub cell: Cell,
    /// Whether to start from the last step.
    pub reverse: bool,
    /// Which steps count.
    pub mask: Option<Tensor>,
    /// What each gate multiplies the last output by. It gets no gradient.
    pub dropout: Option<Tensor>,
}

impl RecurrentPass {
    /// Whether this is quicker than the same loop in plain operations. A GPU shares a large cell among its cores.
    pub fn pays(cell: Cell, batch: usize, units: usize, device: &Device) -> bool {
        let multiplications = [units, units, cell.gates()].into_iter().fold(batch.max(16), usize::saturating_mul);
        cell.fits(units) || (device.is_gpu() && multiplications <= MOST_MULTIPLICATIONS)
    }

    /// The outputs and the last state, from the input's sums, a kernel of `[units, gates × units]` and the first state.
    #[track_caller]
    pub fn run(&self, operands @ [sums, kernel, state]: [&Tensor; 3]) -> Result<[Tensor; 2]> {
        self.check(operands)?;
        let results = composite_many(Call::Recurrence(self), &operands, || {
            self.push(&[sums, &self.matrices(kernel, [1, 0, 2])?, state], None)
        })?;
        Ok([results[0].clone(), results[1].clone()])
    }

    /// The gradients of the three operands, from what the pass saved and the gradients of its results.
    /// The tape must be paused.
    pub fn gradients(&self, kernel: &Tensor, saved: &Tensor, [outputs, state]: [&Tensor; 2]) -> Result<Vec<Tensor>> {
        let [batch, steps, units] = Recurrence::sizes(saved.shape(), state.shape());
        let mut gradients = self.push(&[saved, &self.matrices(kernel, [1, 2, 0])?, state], Some(outputs))?;
        let blocks = |sequence: &Tensor, first: usize, count: usize| {
            sequence.slice(2, first * units..(first + count) * units)?.reshape([batch * steps, count * units])
        };
        let (before, gates) = (blocks(saved, SAVED_OUTPUT, 1)?, self.cell.gates());
        let of_kernel = match &self.dropout {
            None => before.transpose()?.matmul(&blocks(&gradients[0], 0, gates)?)?,
            Some(dropout) => {
                let of_gate = |gate: usize| {
                    let kept = (before.reshape([batch, steps, units])? * dropout.slice(1, gate..=gate)?)?;
                    blocks(&kept, 0, 1)?.transpose()?.matmul(&blocks(&gradients[0], gate, 1)?)
                };
                Tensor::concat((0..gates).map(of_gate).collect::<Result<Vec<_>>>()?, 1)?
            }
        };
        gradients.insert(1, of_kernel);
        Ok(gradients)
    }

    /// A matrix for each gate, padded, in a buffer of its own.
    fn matrices(&self, kernel: &Tensor, axes: [usize; 3]) -> Result<Tensor> {
        let units = kernel.shape()[0];
        let (matrices, padding) =
            (kernel.reshape([units, self.cell.gates(), units])?.permute(axes)?, units.wrapping_neg() % 4);
        matrices.pad([(0, 0), (0, padding), (0, padding)], 0.0)?.copied()
    }

    fn push(&self, operands: &[&Tensor; 3], gradient: Option<&Tensor>) -> Result<Vec<Tensor>> {
        let Self { cell, reverse, mask, dropout } = self;
        let (is_backward, has_mask, has_dropout) = (gradient.is_some(), mask.is_some(), dropout.is_some());
        let op = Recurrence { cell: *cell, is_backward, reverse: *reverse, has_mask, has_dropout };
        let results = op.results(Recurrence::sizes(operands[0].shape(), operands[2].shape()));
        results.iter().try_for_each(|shape| count(NAME, shape).map(drop))?;
        let mut inputs =
            operands.iter().copied().chain(mask).chain(dropout).map(Tensor::packed).collect::<Result<Vec<_>>>()?;
        inputs.splice(3..3, gradient.map(Tensor::stored).transpose()?);
        let inputs = Vec::from_iter(inputs.iter().map(|input| input.input()));
        let results = Vec::from_iter(results.iter().map(|shape| (DType::F32, &shape[..])));
        runtime::push_many(Op::Fixed(Fixed::Recurrence(op)), &inputs, &results)
    }

    /// The kernels trust the shapes.
    #[track_caller]
    fn check(&self, operands @ [sums, kernel, state]: [&Tensor; 3]) -> Result<()> {
        let (batch, steps, units, gates) = (sums.dim(0)?, sums.dim(1)?, kernel.dim(0)?, self.cell.gates());
        let wanted: [(_, _, &[usize]); 5] = [
            (Some(sums), DType::F32, &[batch, steps, 4 * units]),
            (Some(kernel), DType::F32, &[units, gates * units]),
            (Some(state), DType::F32, &[self.cell.states(), batch, units]),
            (self.mask.as_ref(), DType::Bool, &[batch, steps]),
            (self.dropout.as_ref(), DType::F32, &[batch, gates, units]),
        ];
        for (tensor, dtype, shape) in wanted {
            let Some(tensor) = tensor else { continue };
            operands[0].same_device(NAME, tensor)?;
            if (tensor.dtype, tensor.shape()) != (dtype, shape) || tensor.size() == 0 {
                let reason = format!("{:?} {} is not the {shape:?} {dtype} of this cell", tensor.shape(), tensor.dtype);
                return Err(Error::new(ErrorKind::Shape, NAME, reason));
            }
        }
        Ok(())
    }
}
