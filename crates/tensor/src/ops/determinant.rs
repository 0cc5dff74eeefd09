//! Determinants, by Gaussian elimination with partial pivoting.

use super::operand::float_type;
use crate::{DType, Result, Tensor};

impl Tensor {
    /// The sign of the determinant of each matrix in the last two axes, and the logarithm of its absolute value.
    /// A singular matrix gives 0 and minus infinity.
    ///
    /// It takes a few kernels for each row, so it suits matrices of up to some hundreds of rows.
    #[track_caller]
    pub fn slogdet(&self) -> Result<(Self, Self)> {
        let (batch, size) = match self.shape() {
            [batch @ .., rows, columns] if rows == columns => (batch, *rows),
            _ => return Err(self.misfit("slogdet", "its last two axes must be of one size")),
        };
        let count = batch.iter().product();
        let mut rest = self.cast(DType::F32)?.reshape([count, size, size])?;
        let mut log = self.constant(0, DType::F32, &[count, 1, 1]);
        let mut sign = log.ones_like();
        for _ in 0..size {
            let chosen = rest.slice(2, ..1)?.abs()?.argmax(1)?.expand_dims(1)?;
            let row = rest.take_rows("slogdet", &chosen)?;
            let others = rest.positions_along(1).equal(&chosen)?.select(rest.slice(1, ..1), &rest)?.slice(1, 1..)?;
            let pivot = row.slice(2, ..1)?;
            // Below a pivot of zero there are only zeros.
            let factors = (others.slice(2, ..1)? / pivot.equal(0.0)?.select(1.0, &pivot))?;
            rest = (others.slice(2, 1..)? - factors * row.slice(2, 1..))?;
            sign = (sign * pivot.sign() * chosen.equal(0)?.select(1.0, -1.0)?)?;
            log = (log + pivot.abs()?.log())?;
        }
        let dtype = float_type(self.dtype);
        Ok((sign.reshape(batch)?.cast(dtype)?, log.reshape(batch)?.cast(dtype)?))
    }
}
