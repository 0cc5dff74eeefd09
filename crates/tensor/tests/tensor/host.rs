//! Tensors on the host: conversions, types, printing and random draws.

use tinsmith_tensor::ndarray::{array, s};
use tinsmith_tensor::{DType, Random, Result, Tensor, f16};

use crate::vector;

#[test]
fn arrays_and_their_views_go_there_and_back() -> Result<()> {
    let array = array![[1i64, 2, 3], [4, 5, 6]];
    for view in [array.view(), array.t(), array.slice(s![..;-1, 1..]), array.slice(s![..0, ..])] {
        assert_eq!(Tensor::from_array(&view)?.to_array::<i64>()?, view.into_dyn());
    }
    assert_eq!(Tensor::from_array(&array)?.slice(0, 1..)?.to_vec::<u8>()?, [4, 5, 6]);
    assert_eq!(vector(&[true, false])?.to_vec::<bool>()?, [true, false]);
    assert_eq!(Tensor::scalar(0.1)?.cast(DType::F16)?.item::<f32>()?, 0.099_975_586);
    Ok(())
}

#[test]
fn types_combine_as_in_keras() -> Result<()> {
    let (half, whole, truth) = (vector(&[f16::ONE])?, vector(&[1])?, vector(&[true])?);
    let halves = [&half * 2.5, &half + &whole, &half + &truth, half.mean(..), half.softmax(0), half.matmul(&half)];
    let singles = [&half + vector(&[1.0]), &whole * 2.5, &whole / &whole, whole.exp(), truth.mean(..)];
    let integers = [&whole * 2, &truth + &truth, &whole + true, truth.sum(..), half.argmax(0), truth.select(1, 0)];
    for (results, dtype) in [(halves.to_vec(), DType::F16), (singles.into(), DType::F32), (integers.into(), DType::I32)]
    {
        for (index, result) in results.into_iter().enumerate() {
            assert_eq!(result?.dtype(), dtype, "result {index}");
        }
    }
    Ok(())
}

#[test]
fn tensors_print_as_nested_rows() -> Result<()> {
    let x = Tensor::from_vec(vec![1.0, -2.5, 30.0, f32::NAN], [2, 2])?;
    assert_eq!(format!("{x:.1}"), "[[ 1.0, -2.5],\n [30.0,  NaN]]");
    assert_eq!(Tensor::arange(4)?.reshape([2, 1, 2])?.to_string(), "[[[0, 1]],\n\n [[2, 3]]]");
    assert_eq!(Tensor::arange(2000)?.to_string(), "[   0,    1,    2, ..., 1997, 1998, 1999]");
    assert_eq!(vector(&[true, false])?.to_string(), "[ true, false]");
    assert_eq!(Tensor::scalar(1.5e-9)?.to_string(), "1.5000e-9");
    assert_eq!(Tensor::zeros([2, 0])?.to_string(), "[]");
    assert_eq!(format!("{:?}", vector(&[7])?), format!("Tensor [1] i32 on {}: [7]", x.device()));
    assert!(x.gather(&vector(&[2])?, 0)?.to_string().starts_with("<gather: index 2 is outside"));
    Ok(())
}

#[test]
fn draws_have_their_distributions() -> Result<()> {
    // Each bound is about five standard errors.
    const COUNT: usize = 250_000;
    let mut random = Random::new(0);
    let near = |got: Result<Tensor>, want: f32, bound: f32| {
        let got = got.unwrap().item::<f32>().unwrap();
        assert!((got - want).abs() < bound, "{got} should be {want}");
    };
    let uniform = random.uniform([COUNT], -1.0, 3.0)?;
    near(uniform.mean(..), 1.0, 0.012);
    near(uniform.var(..), 16.0 / 12.0, 0.012);
    assert!((uniform.greater_equal(-1.0)? & uniform.less(3.0))?.all(..)?.item::<bool>()?);
    let normal = ((random.normal([COUNT], 1.0, 2.0)? - 1.0)? / 2.0)?;
    near(normal.mean(..), 0.0, 0.01);
    near(normal.var(..), 1.0, 0.015);
    near(normal.abs()?.greater(1.96)?.mean(..), 0.05, 0.0025);
    near((normal.slice(0, 1..)? * normal.slice(0, ..-1))?.mean(..), 0.0, 0.01);
    near((&normal * &uniform)?.mean(..), 0.0, 0.016);
    near(random.bernoulli([COUNT], 0.2)?.mean(..), 0.2, 0.004);
    assert!(random.bernoulli([COUNT], 1.0)?.all(..)?.item::<bool>()?);
    assert!(!random.bernoulli([COUNT], 0.0)?.any(..)?.item::<bool>()?);
    Ok(())
}

#[test]
fn a_constant_of_halves_is_rounded_as_a_stored_one_is() -> Result<()> {
    let tenths = (Tensor::ones([4, 3])?.cast(tinsmith_tensor::DType::F16)? * 0.1)?;
    assert_eq!(tenths.argmax(0)?.to_vec::<i32>()?, [0; 3]);
    Ok(())
}
