//! Matrix products.

use tinsmith_graph::layout::{Dims, copied};
use tinsmith_graph::op::{Op, Product};

use super::apply::broadcast_shapes;
use super::operand::common_type;
use crate::create::count;
use crate::record::{Call, noted, summarized};
use crate::tensor::Data;
use crate::{DType, Error, ErrorKind, Result, Tensor, runtime};

fn with_matrix(batch: &[usize], matrix: &[usize]) -> Dims {
    batch.iter().chain(matrix).copied().collect()
}

impl Tensor {
    /// The matrix product of floats, as NumPy's `matmul`: leading axes are batches and broadcast, and a vector is
    /// a row on the left or a column on the right.
    ///
    /// A matrix on the right is read as it is stored, with no copy, if it is quantized, or is of 16 bits while this
    /// is `f32`. The result then has this tensor's type.
    #[track_caller]
    pub fn matmul(&self, other: &Self) -> Result<Self> {
        self.same_device("matmul", other)?;
        if let Some(operand) = [self, other].into_iter().find(|operand| !operand.dtype.is_float()) {
            return Err(operand.mistyped("matmul", "floats"));
        }
        if let Err(rule) = check(self.shape(), other.shape()) {
            let reason = format!("{:?} × {:?}: {rule}", self.shape(), other.shape());
            return Err(Error::new(ErrorKind::Shape, "matmul", reason));
        }
        let dtype = common_type(self.dtype, other.dtype);
        let stays = other.rank() == 2
            && matches!(other.data, Data::Stored(_))
            && (other.dtype.is_quantized() || dtype == DType::F32);
        let (a, b) = (self.as_type(dtype)?, other.as_type(if stays { other.dtype } else { dtype })?);
        let product = match (a.shape(), b.shape()) {
            (_, [_]) => return a.matmul(&b.expand_dims(1)?)?.squeeze(-1),
            ([_], _) => return a.expand_dims(0)?.matmul(&b)?.squeeze(-2),
            ([_, _], [_, _]) => a.product(&b),
            // One tall product, so that the gradient for `b` is one product too, and not a sum of them.
            ([rows @ .., depth], &[_, columns]) if rows.len() > 1 => {
                let tall = a.reshape([rows.iter().product(), *depth])?;
                tall.product(&b)?.reshape(with_matrix(rows, &[columns]))
            }
            _ => {
                let [(a_batch, a_matrix), (b_batch, b_matrix)] = [&a, &b].map(|x| x.shape().split_at(x.rank() - 2));
                let batch = broadcast_shapes(a_batch, b_batch).unwrap_or_default();
                a.broadcast_to(with_matrix(&batch, a_matrix))?.product(&b.broadcast_to(with_matrix(&batch, b_matrix))?)
            }
        };
        Ok(summarized(Call::Matmul, &[&a, &b], product?))
    }

    #[track_caller]
    fn product(&self, other: &Self) -> Result<Self> {
        let mut shape = copied(self.shape());
        shape[self.rank() - 1] = other.shape()[other.rank() - 1];
        let result = if count("matmul", &shape)? == 0 || self.size() == 0 {
            self.constant(0, self.dtype, &shape)
        } else {
            let (a, b) = (self.stored()?, other.stored()?);
            runtime::push(Op::Product(Product::Matmul), &[a.input(), b.input()], self.dtype, &shape)?
        };
        Ok(noted(Call::Matmul, &[self, other], result))
    }
}

/// The rule that two shapes break, if they do.
fn check(a: &[usize], b: &[usize]) -> Result<(), String> {
    let ([.., left], [right] | [.., right, _]) = (a, b) else { return Err("both need at least one axis".into()) };
    if left != right {
        return Err(format!("inner sizes {left} and {right} differ"));
    }
    let [a, b] = [a, b].map(|shape| &shape[..shape.len().saturating_sub(2)]);
    broadcast_shapes(a, b).map(drop).map_err(|(a, b)| format!("batch sizes {a} and {b} differ"))
}
