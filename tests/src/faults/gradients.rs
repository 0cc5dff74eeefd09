//! Gradients that go missing, or go wrong on a view.

use tinsmith_autograd::{grad, value_and_grad};
use tinsmith_optim::Adam;
use tinsmith_tensor::{Device, Keep, Param, Random, Result, Tensor};

use crate::assert_close;

fn normalized(x: &Tensor, axes: &[i32]) -> Result<Tensor> {
    (x - x.mean(Keep(axes)))? * (x.var(Keep(axes))? + 1e-3)?.rsqrt()
}

pub fn every_parameter_around_a_layer_norm_moves(_: &Device) -> Result<()> {
    let mut random = Random::new(0);
    let shapes: [&[usize]; 6] = [&[4, 8], &[8], &[8], &[8], &[8, 2], &[2]];
    let params = shapes.iter().map(|shape| Param::new(random.normal(shape, 0.0, 1.0)?)).collect::<Result<Vec<_>>>()?;
    let before = params.iter().map(|param| param.value().to_vec()).collect::<Result<Vec<Vec<f32>>>>()?;
    let (_, gradients) = value_and_grad(&params, || {
        let [w, b, scale, offset, out, out_bias] = std::array::from_fn(|index| params[index].value());
        let hidden = (random.normal([5, 4], 0.0, 1.0)?.matmul(&w)? + b)?;
        ((normalized(&hidden, &[-1])? * scale + offset)?.matmul(&out)? + out_bias)?.square()?.mean(..)
    })?;
    Adam::new(0.1).step(gradients)?;
    for (index, (param, before)) in params.iter().zip(before).enumerate() {
        let moved = param.value().to_vec::<f32>()?.iter().zip(before).all(|(new, old)| (new - old).abs() > 0.09);
        assert!(moved, "parameter {index}");
    }
    Ok(())
}

pub fn softmax_passes_its_gradient_on(_: &Device) -> Result<()> {
    let logits = Tensor::from_vec(vec![0.0, 3f32.ln()], [2])?;
    assert_close(&grad(&logits, |x| x.softmax(0)?.index(0, 0))?, &[0.1875, -0.1875], 1e-6)
}

pub fn a_transposed_parameter_is_trained(_: &Device) -> Result<()> {
    let weight = Param::new(Tensor::from_vec(vec![1.0, 2.0, 3.0, 4.0, 5.0, 6.0], [2, 3])?.transpose()?)?;
    Adam::new(0.1).step(value_and_grad(&weight, || weight.value().sum(..))?.1)?;
    assert_close(&weight.value(), &[0.9, 3.9, 1.9, 4.9, 2.9, 5.9], 1e-5)
}

pub fn batch_norm_of_a_view_is_that_of_a_copy(_: &Device) -> Result<()> {
    let mut random = Random::new(0);
    let view = random.normal([2, 3, 4, 5], 0.0, 1.0)?.permute([0, 2, 3, 1])?;
    let copy = Tensor::from_vec(view.to_vec::<f32>()?, view.shape())?;
    let weights = random.normal(view.shape(), 0.0, 1.0)?;
    let slope = |x| grad(x, |x| (normalized(x, &[0, 1, 2])? * &weights)?.sum(..));
    assert_close(&normalized(&view, &[0, 1, 2])?, &normalized(&copy, &[0, 1, 2])?.to_vec()?, 1e-5)?;
    assert_close(&slope(&view)?, &slope(&copy)?.to_vec()?, 1e-5)
}
