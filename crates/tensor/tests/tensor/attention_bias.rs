//! Attention with a bias, against NumPy.

use tinsmith_tensor::{AttentionOptions, ErrorKind, Result, Tensor};

use crate::vector;

#[test]
fn a_bias_is_added_to_the_scaled_scores() -> Result<()> {
    // `softmax(x @ x.T / sqrt(2) + bias) @ x`, without the last key.
    let wanted = [-0.43772, -0.14458, -0.50682, -0.32401, -0.71608, -0.85247, -0.50010, -0.30080, -0.44308, -0.16425];
    let x = Tensor::arange(10)?.sin()?.reshape([1, 5, 1, 2])?;
    let options = AttentionOptions::new()
        .bias(&vector(&[0.0, f32::NEG_INFINITY, 1.5, -1.0, 0.25])?)
        .mask(&vector(&[true, true, true, true, false])?);
    for tiled in [true, false] {
        let got = x.attention(&x, &x, &options.clone().force_tiled(tiled))?.to_vec::<f32>()?;
        assert!(got.iter().zip(wanted).all(|(got, wanted)| (got - wanted).abs() < 1e-5), "{got:?}");
    }
    let refusal = |bias: Tensor| x.attention(&x, &x, &AttentionOptions::new().bias(&bias)).unwrap_err().kind();
    assert_eq!([refusal(Tensor::arange(5)?), refusal(Tensor::zeros([4])?)], [ErrorKind::DType, ErrorKind::Shape]);
    Ok(())
}
