//! Convolution and pooling, as sums and choices over every pair of an output and a tap.

use ndarray::linalg::general_mat_mul;
use ndarray::{Array3, ArrayD, indices, s};
use tinsmith_graph::window::{Conv, Direction, Pool, Window};

use crate::ops::cube;

/// `(output, tap, input)`, each flat, wherever a tap falls inside the input.
fn overlaps(window: &Window) -> Vec<(usize, usize, usize)> {
    let mut found = Vec::new();
    for (output, at) in indices(&window.output[..]).into_iter().enumerate() {
        for (tap, offset) in indices(&window.taps[..]).into_iter().enumerate() {
            let input = (0..3).try_fold(0, |flat, axis| {
                let padded = at[axis] * window.stride[axis] + offset[axis] * window.dilation[axis];
                let position =
                    padded.checked_sub(window.before[axis]).filter(|&position| position < window.input[axis])?;
                Some(flat * window.input[axis] + position)
            });
            found.extend(input.map(|input| (output, tap, input)));
        }
    }
    found
}

pub fn conv(direction: Direction, conv: &Conv, a: &ArrayD<f64>, b: &ArrayD<f64>) -> ArrayD<f64> {
    let (ins, outs) = (conv.in_channels / conv.groups, conv.out_channels / conv.groups);
    let image = [conv.batch, conv.window.inputs(), conv.in_channels];
    let filter = [conv.window.tap_count(), ins, conv.out_channels];
    let response = [conv.batch, conv.window.outputs(), conv.out_channels];
    let (a, b, mut result) = match direction {
        Direction::Response => (cube(a, image), cube(b, filter), Array3::zeros(response)),
        Direction::Image => (cube(a, response), cube(b, filter), Array3::zeros(image)),
        Direction::Filter => (cube(a, image), cube(b, response), Array3::zeros(filter)),
    };
    for (output, tap, input) in overlaps(&conv.window) {
        for group in 0..conv.groups {
            let image = s![.., input, group * ins..(group + 1) * ins];
            let filter = s![tap, .., group * outs..(group + 1) * outs];
            let response = s![.., output, group * outs..(group + 1) * outs];
            let (left, right, mut sum) = match direction {
                Direction::Response => (a.slice(image), b.slice(filter), result.slice_mut(response)),
                Direction::Image => (a.slice(response), b.slice(filter).reversed_axes(), result.slice_mut(image)),
                Direction::Filter => (a.slice(image).reversed_axes(), b.slice(response), result.slice_mut(filter)),
            };
            general_mat_mul(1.0, &left, &right, 1.0, &mut sum);
        }
    }
    result.into_dyn()
}

pub fn max_pool(pool: &Pool, image: &ArrayD<f64>) -> Vec<ArrayD<f64>> {
    let image = cube(image, [pool.batch, pool.window.inputs(), pool.channels]);
    let mut best: Array3<Option<(f64, usize)>> = Array3::default([pool.batch, pool.window.outputs(), pool.channels]);
    for (output, _, input) in overlaps(&pool.window) {
        for (item, channel) in indices((pool.batch, pool.channels)) {
            let (value, best) = (image[[item, input, channel]], &mut best[[item, output, channel]]);
            if best.is_none_or(|(most, _)| value > most || (value.is_nan() && !most.is_nan())) {
                *best = Some((value, input));
            }
        }
    }
    let best = best.mapv(|best| best.expect("every window touches the image")).into_dyn();
    vec![best.mapv(|(value, _)| value), best.mapv(|(_, place)| place as f64)]
}

pub fn unpool(pool: &Pool, values: &ArrayD<f64>, places: &ArrayD<f64>) -> ArrayD<f64> {
    let [values, places] =
        [values, places].map(|array| cube(array, [pool.batch, pool.window.outputs(), pool.channels]));
    let mut image = Array3::zeros([pool.batch, pool.window.inputs(), pool.channels]);
    for ((item, output, channel), value) in values.indexed_iter() {
        image[[item, places[[item, output, channel]] as usize, channel]] += value;
    }
    image.into_dyn()
}
