//! Sizes past what one dispatch, one buffer or one integer can hold.

use tinsmith_autograd::value_and_grad;
use tinsmith_optim::Adam;
use tinsmith_tensor::{Device, ErrorKind, INFER, Param, Random, Result, Tensor};

use crate::assert_close;

/// Asserts that an operation on 81,920 rows of four gives what `by_hand` gives for each.
fn assert_rows(
    operation: fn(&Tensor) -> Result<Tensor>,
    by_hand: fn([f32; 4]) -> [f32; 4],
    tolerance: f32,
) -> Result<()> {
    let rows: Vec<[f32; 4]> = (0..81_920).map(|row| [7, 11, 13, 17].map(|period| (row % period) as f32)).collect();
    let x = Tensor::from_vec(rows.as_flattened().to_vec(), [rows.len(), 4])?;
    assert_close(&operation(&x)?, &Vec::from_iter(rows.into_iter().flat_map(by_hand)), tolerance)
}

pub fn launches_of_81920_rows_are_right(_: &Device) -> Result<()> {
    assert_rows(|x| x + 1.0, |row| row.map(|x| x + 1.0), 0.0)?;
    assert_rows(|x| x.softmax(-1), |row| row.map(|x| x.exp() / row.iter().map(|x| x.exp()).sum::<f32>()), 1e-5)
}

pub fn a_product_of_81920_batches_is_right(_: &Device) -> Result<()> {
    let squared = |[a, b, c, d]: [f32; 4]| [a * a + b * c, a * b + b * d, c * a + d * c, c * b + d * d];
    assert_rows(|x| x.reshape([INFER, 2, 2])?.matmul(&x.reshape([INFER, 2, 2])?), squared, 0.0)
}

pub fn half_a_gigabyte_is_right_or_refused_with_both_sizes(device: &Device) -> Result<()> {
    let total = || (Tensor::from_vec(vec![1f32; 32_000 * 4096], [32_000, 4096])? + 1.0)?.sum(..)?.item::<f32>();
    match total() {
        Ok(total) => assert_eq!(total, 262_144_000.0),
        Err(error) => {
            let sizes: Vec<usize> = error.message().split(' ').filter_map(|word| word.parse().ok()).collect();
            assert!(device.is_gpu() && error.kind() == ErrorKind::Memory, "{error}");
            assert!(matches!(sizes[..], [524_288_000, allowed] if allowed < 524_288_000), "{error}");
        }
    }
    assert_close(&(Tensor::from_vec(vec![1.0], [1])? + 1.0)?, &[2.0], 0.0)
}

/// The table takes 147 MiB, and some adapters allow 128 in a binding.
pub fn a_tied_table_the_size_of_gpt2s_trains(_: &Device) -> Result<()> {
    let trained = || {
        let table = Param::new(Random::new(1).uniform([50_257, 768], -0.1, 0.1)?)?;
        // The second straddles the end of the first binding.
        let words = Tensor::from_vec(vec![5, 43_690, 50_256], [3])?;
        let loss = || {
            let logits = table.value().gather(&words, 0)?.matmul(&table.value().transpose()?)?;
            logits.sparse_cross_entropy(&words.flip(0)?)?.mean(..)
        };
        // Every row moves by more than the tolerance.
        Adam::new(1.0).epsilon(1e-4).step(value_and_grad(&table, loss)?.1)?;
        Result::<Tensor>::Ok(table.value())
    };
    assert_close(&trained()?, &Device::cpu().scope(trained)?.to_vec()?, 2e-5)
}

pub fn huge_shapes_are_refused_at_once(_: &Device) -> Result<()> {
    let (one, long) = (Tensor::from_vec(vec![1.0], [1])?, Tensor::ones([1 << 16, 1])?);
    let half = one.broadcast_to([1 << 30])?;
    let attempts = [
        Tensor::zeros([1 << 31]),
        Tensor::zeros([(1 << 32) + 1]),
        Tensor::zeros([1 << 32, 1 << 32]),
        Tensor::from_vec(Vec::<f32>::new(), [1 << 63, 2]),
        Tensor::arange(1 << 32),
        Tensor::eye(1 << 16),
        Random::new(0).normal([1 << 16, 1 << 16], 0.0, 1.0),
        one.broadcast_to([1 << 16, 1 << 16]),
        one.reshape([INFER, INFER]),
        one.reshape([usize::MAX - 1, usize::MAX - 1]),
        one.pad([(usize::MAX, 1)], 0.0),
        &long + long.transpose(),
        long.matmul(&long.transpose()?),
        long.transpose()?.gather(&Tensor::full([1 << 16], 0)?, 0),
        Tensor::arange(1 << 16)?.one_hot(1 << 16),
        Tensor::concat([&half; 4], 0),
    ];
    for (index, attempt) in attempts.into_iter().enumerate() {
        assert_eq!(attempt.err().map(|error| error.kind()), Some(ErrorKind::Shape), "attempt {index}");
    }
    Ok(())
}
