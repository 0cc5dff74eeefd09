//! What defines each random layer in training, where Keras draws other numbers.

use std::collections::BTreeSet;

use tinsmith_layers::*;
use tinsmith_tensor::{DType, Device, Keep, Result, Tensor};
use tinsmith_tests::assert_close;

use crate::normal;

on_every_device!(each_image_is_shifted_by_a_draw_of_its_own);

fn trained(layer: impl Layer, x: &Tensor) -> Result<Tensor> {
    layer.forward(x, &mut Context::training(7))
}

#[track_caller]
fn assert_moments(y: &Tensor, mean: f32, variance: f32) -> Result<()> {
    let found = [y.mean(..)?.item::<f32>()?, y.var(..)?.item()?];
    assert!((found[0] - mean).abs() < 0.02 && (found[1] / variance - 1.0).abs() < 0.04, "{found:?}");
    Ok(())
}

/// Copies of one image whose pixels count up from 0.
fn ramps(count: usize, height: usize, width: usize) -> Result<Tensor> {
    let image = Tensor::arange(height * width)?.cast(DType::F32)?.reshape([height, width, 1])?;
    image.broadcast_to([count, height, width, 1])
}

fn distinct(rows: &Tensor) -> Result<BTreeSet<Vec<i32>>> {
    Ok(rows.to_vec::<i32>()?.chunks(rows.size() / rows.dim(0)?).map(<[_]>::to_vec).collect())
}

#[test]
fn noise_has_its_mean_and_variance() -> Result<()> {
    let twos = Tensor::full([400, 100], 2.0)?;
    assert_moments(&trained(GaussianNoise::new(0.5), &twos)?, 2.0, 0.25)?;
    assert_moments(&trained(GaussianDropout::new(0.2), &twos)?, 2.0, 1.0)?;
    let y = trained(AlphaDropout::new(0.3), &normal([400, 100], 0)?)?;
    assert_moments(&y, 0.0, 1.0)?;
    // What is dropped goes to SELU's floor, scaled and shifted.
    assert_moments(&(&y + 1.059_52)?.abs()?.less(1e-4)?.cast(DType::F32)?, 0.3, 0.21)
}

#[test]
fn whole_channels_are_dropped_together() -> Result<()> {
    let x = Tensor::ones([200, 2, 3, 100])?;
    for y in [trained(SpatialDropout2D::new(0.2), &x)?, trained(Dropout::new(0.2).noise_shape([ANY, 1, 1, 100]), &x)?] {
        assert!(y.equal(y.max(Keep([1, 2])))?.all(..)?.item::<bool>()?);
        assert!(y.var(0)?.min(..)?.item::<f32>()? > 0.0 && y.var(3)?.min(..)?.item::<f32>()? > 0.0);
        assert_moments(&y, 1.0, 0.25)?;
    }
    assert!(trained(Dropout::new(0.2).noise_shape([ANY, 3, 1, 1]), &x).unwrap_err().message().contains("noise_shape"));
    Ok(())
}

#[test]
fn flips_give_each_mirror_image_and_nothing_else() -> Result<()> {
    let flipped = |layer| distinct(&trained(layer, &ramps(64, 2, 2)?)?.cast(DType::I32)?);
    let [same, across, over, both] = [[0, 1, 2, 3], [1, 0, 3, 2], [2, 3, 0, 1], [3, 2, 1, 0]].map(Vec::from);
    assert_eq!(flipped(RandomFlip::horizontal())?, [same.clone(), across.clone()].into());
    assert_eq!(flipped(RandomFlip::vertical())?, [same.clone(), over.clone()].into());
    assert_eq!(flipped(RandomFlip::horizontal_and_vertical())?, [same, across, over, both].into());
    Ok(())
}

#[test]
fn crops_reach_every_place() -> Result<()> {
    let (x, mut context, mut found) = (ramps(2, 3, 4)?, Context::training(0), BTreeSet::new());
    for _ in 0..60 {
        found.extend(distinct(&RandomCrop::new(2, 2).forward(&x, &mut context)?.cast(DType::I32)?)?);
    }
    assert_eq!(found, [0, 1, 2, 4, 5, 6].map(|corner| vec![corner, corner + 1, corner + 4, corner + 5]).into());
    Ok(())
}

/// On a ramp, the middle pixel tells how far it came.
fn each_image_is_shifted_by_a_draw_of_its_own(_: &Device) -> Result<()> {
    let y = trained(RandomTranslation::new(0.0, (-0.1, 0.3)), &ramps(20_000, 1, 10)?)?;
    let shifts = (5.0 - y.index(2, 5)?)?;
    assert_close(&Tensor::stack([shifts.min(..)?, shifts.max(..)?], 0)?, &[-1.0, 3.0], 0.01)?;
    assert_moments(&shifts, 1.0, 16.0 / 12.0)
}

#[test]
fn one_factor_is_a_range_around_no_change() -> Result<()> {
    let x = ramps(20_000, 1, 9)?;
    // The pixel one step right of the middle, which holds 4.
    let moved = |y: Tensor| y.index(2, 5)? - 4.0;
    assert_moments(&moved(trained(RandomZoom::new(0.6), &x)?)?, 1.0, 1.2 * 1.2 / 12.0)?;
    assert_moments(&moved(trained(RandomBrightness::new(0.01).value_range(-50.0, 50.0), &x)?)?, 1.0, 4.0 / 12.0)?;
    assert_moments(&moved(trained(RandomContrast::new(0.6), &x)?)?, 1.3, 0.6 * 0.6 / 12.0)?;
    // The cosine of any angle.
    assert_moments(&moved(trained(RandomRotation::new(0.5), &x)?)?, 0.0, 0.5)
}
