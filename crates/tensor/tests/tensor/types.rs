//! The element types: integers against NumPy, and the ways in and out.

use tinsmith_tensor::DType::{self, BF16, Bool, F32, I8, I16, I32, U8, U32};
use tinsmith_tensor::{ErrorKind, Result, Tensor, bf16};

fn named(name: &str) -> DType {
    DType::all().find(|dtype| dtype.numpy_name() == name).unwrap()
}

#[test]
fn integers_behave_as_numpys() -> Result<()> {
    let mut x = Tensor::scalar(0)?;
    for line in include_str!("integer_results.txt").lines() {
        let words: Vec<_> = line.split(' ').collect();
        let wanted: Vec<i64> = words[2..].iter().map(|word| word.parse().unwrap()).collect();
        if words[1] == "x" {
            x = Tensor::from_vec_as(wanted.clone(), [wanted.len()], named(words[0]))?;
        }
        let column = x.expand_dims(1)?;
        let got = match words[1] {
            "x" => Ok(x.clone()),
            "negative" => -&x,
            "abs" => x.abs(),
            "invert" => x.bitwise_invert(),
            "argsort" => x.argsort(0),
            "mean_of_two" => (&x + x.flip(0))?.floor_divide(2),
            "sum" => x.sum(0),
            "add" => column + &x,
            "subtract" => column - &x,
            "multiply" => column * &x,
            "floor_divide" => column.floor_divide(&x),
            "remainder" => column % &x,
            "maximum" => column.maximum(&x),
            "less" => column.less(&x)?.cast(I32),
            "bitwise_and" => column.bitwise_and(&x),
            "bitwise_or" => column.bitwise_or(&x),
            "bitwise_xor" => column.bitwise_xor(&x),
            "left_shift" => column.left_shift(&x),
            "right_shift" => column.right_shift(&x),
            to => x.cast(named(to)),
        };
        assert_eq!(got?.to_vec::<i64>()?, wanted, "{} {}", words[0], words[1]);
    }
    Ok(())
}

#[test]
fn constants_wrap_as_stored_elements_do() -> Result<()> {
    let byte = Tensor::scalar(200)?.cast(U8)?;
    assert_eq!((&byte + &byte)?.item::<i32>()?, 144);
    assert_eq!(Tensor::scalar(-1)?.cast(U32)?.floor_divide(2)?.item::<u32>()?, u32::MAX / 2);
    assert_eq!(Tensor::scalar(300.7)?.cast(U8)?.item::<u8>()?, 255);
    Ok(())
}

#[test]
fn a_plain_integer_takes_the_tensors_type_where_it_fits() -> Result<()> {
    let bytes = Tensor::from_vec_as(vec![1u8, 255], [2], U8)?;
    assert_eq!(
        [(&bytes + 1)?, (&bytes + 256)?, (&bytes + -1)?, (&bytes / 255)?].map(|y| y.dtype()),
        [U8, I32, I32, F32]
    );
    assert_eq!(bytes.equal(-1)?.to_vec::<bool>()?, [false, false]);
    assert_eq!((&bytes + bytes.cast(I8))?.dtype(), I16);
    assert_eq!(bytes.to_string(), "[  1, 255]");
    Ok(())
}

#[test]
fn only_a_named_type_keeps_a_narrow_element_narrow() -> Result<()> {
    let values = [1.0, -3e38, 0.1].map(bf16::from_f32).to_vec();
    assert_eq!(Tensor::from_vec(values.clone(), [3])?.dtype(), F32);
    assert_eq!(Tensor::from_vec(vec![1u8], [1])?.dtype(), I32);
    let narrow = Tensor::from_vec_as(vec![1.0, -3e38, 0.1], [3], BF16)?;
    assert_eq!((narrow.dtype(), narrow.to_vec::<bf16>()?), (BF16, values));
    Ok(())
}

#[test]
fn bytes_go_there_and_back() -> Result<()> {
    for dtype in DType::all() {
        let x = Tensor::from_vec_as(vec![0, 1, 1, 0, 1], [5], dtype)?.slice(0, 1..)?;
        let again = Tensor::from_bytes(&x.to_bytes()?, [2, 2], dtype)?;
        assert_eq!(again.cast(I32)?.to_vec::<i32>()?, [1, 1, 0, 1], "{dtype}");
    }
    assert_eq!(Tensor::from_bytes(&(-2i16).to_ne_bytes(), [], I16)?.item::<i32>()?, -2);
    assert_eq!(Tensor::from_bytes(&[0, 7], [2], Bool)?.to_bytes()?, [0, 1]);
    Ok(())
}

#[test]
fn what_does_not_fit_is_refused() -> Result<()> {
    for (value, dtype) in [(256.0, U8), (-1.0, U32), (0.5, I8), (f64::NAN, I32), (2.0, Bool)] {
        assert_eq!(Tensor::from_vec_as(vec![value], [1], dtype).unwrap_err().kind(), ErrorKind::DType);
    }
    assert_eq!(Tensor::from_bytes(&[0; 3], [2], BF16).unwrap_err().kind(), ErrorKind::Shape);
    let large = Tensor::from_vec_as(vec![u32::MAX], [1], U32)?;
    assert_eq!(large.to_vec::<i32>().unwrap_err().kind(), ErrorKind::DType);
    assert_eq!(large.bitwise_and(1.0).unwrap_err().kind(), ErrorKind::DType);
    Ok(())
}
