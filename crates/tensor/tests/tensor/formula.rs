//! Formulas, against the same arithmetic on tensors.

use tinsmith_tensor::{DType, ErrorKind, Result, Tensor, formula};

use crate::vector;

fn by_formula(a: &Tensor, b: &Tensor, rate: &Tensor) -> Result<[Tensor; 3]> {
    formula([a, b, rate], |[a, b, rate]| {
        let (scale, mean) = ((-rate).expm1(), a + (b - a) * 0.1);
        [mean.maximum(b) * scale / ((b * b).sqrt() + 1e-3), mean, scale]
    })
}

fn by_tensors(a: &Tensor, b: &Tensor, rate: &Tensor) -> Result<[Tensor; 3]> {
    let (scale, mean) = ((-rate)?.expm1()?, (a + (b - a)? * 0.1)?);
    Ok([((mean.maximum(b)? * &scale)? / (b.square()?.sqrt()? + 1e-3))?, mean, scale])
}

#[test]
fn a_formula_gives_what_tensors_give() -> Result<()> {
    let a = Tensor::from_vec(vec![1.0, -2.0, 3.5, 0.0, 9.0, -0.25], [2, 3])?;
    let (b, rate) = ((&a * &a)?.flip(1)?, Tensor::from_vec(vec![0.3], [])?);
    let cases = [
        [a.clone(), b.clone(), rate.clone()],
        [a.slice(0, 1..)?, b.slice(0, ..1)?, rate.clone()],
        [a.clone(), b.clone(), Tensor::scalar(0.3)?],
        [Tensor::ones([2, 3])?, b.clone(), rate.clone()],
        [a.clone(), vector(&[4, 5, 6])?, rate.clone()],
        [rate.clone(), rate.exp()?, rate.clone()],
        [a.slice(0, ..0)?, b.slice(0, ..0)?, rate.clone()],
    ];
    for [a, b, rate] in &cases {
        for (found, expected) in by_formula(a, b, rate)?.iter().zip(by_tensors(a, b, rate)?) {
            assert_eq!((found.shape(), found.dtype()), (expected.shape(), DType::F32));
            assert_eq!(found.to_vec::<f32>()?, expected.to_vec::<f32>()?);
        }
    }
    assert_eq!(by_formula(&a, &vector(&[1.0, 2.0])?, &rate).unwrap_err().kind(), ErrorKind::Shape);
    Ok(())
}

#[test]
fn a_bad_index_spoils_what_a_formula_makes_of_it() -> Result<()> {
    let (a, rate) = (vector(&[1.0, 2.0])?, Tensor::from_vec(vec![0.3], [])?);
    let [quotient, mean, scale] = by_formula(&a, &a.gather(&vector(&[0, 2])?, 0)?, &rate)?;
    for spoiled in [quotient, mean] {
        assert_eq!(spoiled.to_vec::<f32>().unwrap_err().kind(), ErrorKind::Index);
    }
    assert!((scale.item::<f32>()? - (-0.3f32).exp_m1()).abs() < 1e-6);
    Ok(())
}
