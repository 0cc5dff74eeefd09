//! Wrong numbers: from fusion, from fast math, from random streams and from empty tensors.

use tinsmith_autograd::{grad, value_and_grad_of};
use tinsmith_reference::Reference;
use tinsmith_tensor::{AttentionOptions, Device, Random, Result, Tensor};

use crate::assert_close;

fn vector(values: &[f32]) -> Result<Tensor> {
    Tensor::from_vec(values.to_vec(), [values.len()])
}

pub fn a_fused_dense_layer_equals_the_reference(_: &Device) -> Result<()> {
    let mut random = Random::new(0);
    let x = random.normal([64, 2048], 0.0, 1.0)?;
    let (weight, bias) = (random.normal([2048, 1024], 0.0, 1.0)?, random.normal([1024], 0.0, 1.0)?);
    let dense = |x: &Tensor, weight: &Tensor, bias: &Tensor| (x.matmul(weight)? + bias)?.relu();
    let reference = Device::from_backend(Reference::default());
    let want = dense(&x.to_device(&reference)?, &weight.to_device(&reference)?, &bias.to_device(&reference)?)?;
    let got = dense(&x, &weight, &bias)?;
    // The sums are about 45 in size.
    assert_close(&got, &want.to_vec()?, 1e-3)?;
    assert!(got.to_vec::<f32>()?.iter().all(|&y| y >= 0.0));
    Ok(())
}

pub fn tanh_saturates(_: &Device) -> Result<()> {
    let x = vector(&[44.0, -44.0, 45.0, -45.0, 1e4, -1e4])?;
    assert_close(&x.tanh()?, &[1.0, -1.0, 1.0, -1.0, 1.0, -1.0], 0.0)?;
    assert_close(&grad(&x, |x| x.tanh()?.sum(..))?, &[0.0; 6], 0.0)
}

pub fn gelu_saturates(_: &Device) -> Result<()> {
    let x = vector(&[10.5, 100.0, -14.0, -100.0])?;
    assert_close(&x.gelu_tanh()?, &[10.5, 100.0, 0.0, 0.0], 0.0)?;
    assert_close(&grad(&x, |x| x.gelu_tanh()?.sum(..))?, &[1.0, 1.0, 0.0, 0.0], 0.0)
}

pub fn negative_numbers_and_zero_have_powers(_: &Device) -> Result<()> {
    assert_close(&vector(&[-2.0, -2.0, 0.0])?.pow(vector(&[2.0, 3.0, 0.0])?)?, &[4.0, -8.0, 1.0], 0.0)?;
    let x = vector(&[-2.0, 0.0])?;
    assert_close(&grad(&x, |x| x.pow(2)?.sum(..))?, &[-4.0, 0.0], 0.0)?;
    assert_close(&grad(&x, |x| x.pow(0)?.sum(..))?, &[0.0, 0.0], 0.0)
}

pub fn a_query_that_sees_no_key_gives_zeros(_: &Device) -> Result<()> {
    let mut random = Random::new(0);
    let mut operand = || random.normal([1, 3, 1, 4], 0.0, 1.0);
    let (query, key, value) = (operand()?, operand()?, operand()?);
    let options = AttentionOptions::new().mask(&Tensor::from_vec(vec![true, false, true], [1, 1, 3, 1])?);
    let result = query.attention(&key, &value, &options)?;
    assert_close(&result.index(1, 1)?, &[0.0; 4], 0.0)?;
    assert!(result.index(1, 0)?.not_equal(0.0)?.all(..)?.item::<bool>()?);
    let (_, gradients) = value_and_grad_of([&query, &key, &value], |[q, k, v]| q.attention(k, v, &options)?.sum(..))?;
    for gradient in gradients {
        assert!(gradient.to_vec::<f32>()?.iter().all(|x| x.is_finite()));
    }
    Ok(())
}

pub fn dropout_masks_differ_and_replay(_: &Device) -> Result<()> {
    let ones = vector(&[1.0; 1000])?.expand_dims(0)?;
    let four_masks = |seed| -> Result<Vec<Vec<f32>>> {
        let mut random = Random::new(seed);
        let mut masks = Vec::new();
        for _ in 0..4 {
            let mut dropped = ones.clone();
            let gradient = grad(&ones, |x| {
                dropped = x.dropout(0.5, &mut random)?;
                dropped.sum(..)
            })?;
            masks.push(dropped.to_vec()?);
            assert_close(&gradient, &masks[masks.len() - 1], 0.0)?;
        }
        Ok(masks)
    };
    let masks = four_masks(7)?;
    for (index, mask) in masks.iter().enumerate() {
        assert!(mask.iter().all(|&x| x == 0.0 || x == 2.0));
        // Independent masks agree in half their places, give or take 16.
        for other in &masks[..index] {
            assert!((420..580).contains(&mask.iter().zip(other).filter(|(a, b)| a == b).count()));
        }
    }
    assert_eq!(four_masks(7)?, masks);
    assert_ne!(four_masks(8)?, masks);
    Ok(())
}

pub fn three_hundred_million_normal_draws_are_finite(_: &Device) -> Result<()> {
    let mut random = Random::new(0);
    for _ in 0..10 {
        // A maximum passes NaN on. Among so many draws, some lie beyond five deviations.
        let largest = random.normal([30_000_000], 0.0, 1.0)?.abs()?.max(..)?.item::<f32>()?;
        assert!((5.0..7.0).contains(&largest), "the largest draw is {largest}");
    }
    Ok(())
}

pub fn an_empty_sum_is_zero(_: &Device) -> Result<()> {
    assert_close(&Tensor::from_vec(Vec::<f32>::new(), [0, 3])?.sum(0)?, &[0.0; 3], 0.0)
}
