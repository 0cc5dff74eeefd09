//! Convolution. A case's gradients are the other two directions.

use rand::{RngExt, SeedableRng};
use tinsmith_tensor::Padding::{Causal, Explicit, Same, Valid};
use tinsmith_tensor::{Padding, Sliding};

use super::prelude::*;
use crate::verify::case::Case;

type Convolve = fn(&Tensor, &Tensor, &Sliding) -> Result<Tensor>;
/// What is special, the input's shape, the kernel's and the settings.
type Row = (&'static str, &'static [usize], &'static [usize], Sliding);

const CONV: (&str, Convolve) = ("conv", Tensor::conv);
const DEPTHWISE: (&str, Convolve) = ("conv depthwise", Tensor::depthwise_conv);
const TRANSPOSED: (&str, Convolve) = ("conv transposed", Tensor::conv_transpose);

fn padded(padding: Padding) -> Sliding {
    Sliding::new().padding(padding)
}

fn add<'a>(cases: &'a mut Cases, (kernel, convolve): (&str, Convolve), row: &Row, halves: bool) -> &'a mut Case {
    let (detail, x, filter, sliding) = row.clone();
    let inputs = [x, filter].map(|shape| normal(shape).of(if halves { F16 } else { F32 }));
    cases.add(format!("{kernel}: {detail}"), inputs, move |[x, filter]| convolve(x, filter, &sliding))
}

/// The first `everywhere` rows run in each of the GPU's configurations, and in halves too.
fn add_rows(cases: &mut Cases, kind: (&str, Convolve), everywhere: usize, rows: &[Row]) {
    for row in &rows[..everywhere] {
        add(cases, kind, row, false);
        add(cases, kind, row, true);
    }
    rows[everywhere..].iter().for_each(|row| _ = add(cases, kind, row, false).native_only());
}

pub fn cases(cases: &mut Cases) {
    dense(cases);
    depthwise(cases);
    transposed(cases);
    in_context(cases);
    random(cases);
}

fn dense(cases: &mut Cases) {
    let rows: [Row; _] = [
        ("same", &[3, 9, 10, 32], &[3, 3, 32, 48], padded(Same)),
        ("odd, strided", &[2, 11, 8, 5], &[3, 2, 5, 7], padded(Same).strides([2, 3])),
        ("one colour image", &[1, 30, 30, 3], &[3, 3, 3, 8], padded(Valid)),
        ("one channel in", &[9, 28, 28, 1], &[3, 3, 1, 32], padded(Valid)),
        ("one channel in, odd out", &[2, 9, 8, 1], &[3, 3, 1, 35], padded(Valid)),
        ("one channel out", &[2, 9, 9, 16], &[3, 3, 16, 1], padded(Same)),
        ("many pixels", &[16, 14, 14, 32], &[3, 3, 32, 64], padded(Valid)),
        ("a stem", &[2, 23, 23, 3], &[7, 7, 3, 64], padded(Explicit(vec![(3, 3); 2])).strides(2)),
        ("many channels", &[2, 4, 4, 200], &[3, 3, 200, 136], padded(Same)),
        ("borders of a batch", &[17, 7, 6, 40], &[3, 3, 40, 36], padded(Same).strides([1, 2])),
        ("pointwise", &[2, 5, 5, 12], &[1, 1, 12, 20], padded(Same)),
        ("pointwise, strided", &[2, 8, 7, 16], &[1, 1, 16, 24], padded(Valid).strides(2)),
        ("patches", &[2, 13, 12, 3], &[4, 4, 3, 16], padded(Valid).strides(4)),
        ("dilated", &[2, 9, 12, 8], &[3, 3, 8, 12], padded(Same).dilation_rate([2, 3])),
        ("strided and dilated", &[2, 17, 19, 4], &[3, 4, 4, 4], padded(Same).strides([2, 3]).dilation_rate(2)),
        ("taps that reach nothing", &[2, 2, 1, 4], &[7, 3, 4, 4], padded(Same)),
        ("outputs of only padding", &[2, 3, 4, 4], &[2, 2, 4, 3], padded(Explicit(vec![(4, 0), (1, 5)]))),
        ("groups", &[2, 7, 7, 16], &[3, 3, 4, 32], padded(Same).groups(4)),
        ("odd groups", &[2, 8, 7, 6], &[3, 3, 2, 15], padded(Same).strides(2).groups(3)),
        ("1-D, causal", &[3, 50, 8], &[3, 8, 12], padded(Causal).dilation_rate(4)),
        ("1-D, long", &[1, 5000, 2], &[9, 2, 3], padded(Valid).strides(2)),
        ("3-D", &[2, 5, 6, 7, 4], &[3, 2, 3, 4, 8], padded(Same).strides([2, 1, 2])),
        ("3-D, odd", &[1, 6, 4, 5, 3], &[2, 3, 1, 3, 5], padded(Valid).dilation_rate([3, 1, 1])),
        ("no images", &[0, 5, 5, 3], &[3, 3, 3, 4], padded(Same)),
        ("no channels", &[2, 5, 5, 0], &[3, 3, 0, 4], padded(Same)),
    ];
    add_rows(cases, CONV, 2, &rows);
    let large: [Row; _] = [
        ("large", &[128, 26, 26, 32], &[3, 3, 32, 64], padded(Valid)),
        ("large", &[32, 28, 28, 128], &[3, 3, 128, 128], padded(Same).strides(2)),
        ("many images", &[81_920, 3, 2], &[2, 2, 3], padded(Same)),
    ];
    large.iter().for_each(|row| _ = add(cases, CONV, row, false).long());
}

fn depthwise(cases: &mut Cases) {
    let rows: [Row; _] = [
        ("same", &[3, 17, 15, 32], &[3, 3, 32, 1], padded(Same)),
        ("strided", &[2, 12, 19, 40], &[5, 5, 40, 1], padded(Same).strides(2)),
        ("odd, strided", &[2, 11, 9, 5], &[5, 4, 5, 1], padded(Same).strides([2, 3])),
        ("strided, padded before", &[2, 9, 14, 8], &[3, 3, 8, 1], padded(Explicit(vec![(1, 0), (3, 1)])).strides(2)),
        ("strided, one tap", &[2, 6, 9, 4], &[1, 1, 4, 1], padded(Valid).strides(2)),
        ("seven taps", &[40, 14, 14, 72], &[7, 7, 72, 1], padded(Same)),
        ("more taps", &[2, 9, 12, 8], &[3, 9, 8, 1], padded(Same)),
        ("multiplier", &[2, 9, 9, 6], &[3, 3, 6, 2], padded(Valid).strides(2)),
        ("odd multiplier", &[2, 7, 7, 3], &[2, 3, 3, 3], padded(Same)),
        ("wide multiplier", &[2, 6, 7, 3], &[3, 3, 3, 100], padded(Same)),
        ("many channels", &[2, 5, 5, 600], &[3, 3, 600, 1], padded(Same)),
        ("many pixels", &[2, 130, 140, 4], &[3, 3, 4, 1], padded(Same)),
        ("strided and dilated", &[2, 21, 19, 4], &[3, 4, 4, 1], padded(Same).strides([4, 3]).dilation_rate([6, 2])),
        ("outputs of only padding", &[2, 3, 1, 4], &[2, 3, 4, 1], padded(Explicit(vec![(4, 0), (1, 5)]))),
        ("1-D, causal", &[3, 50, 8], &[4, 8, 1], padded(Causal).dilation_rate(3)),
        ("3-D", &[2, 5, 6, 7, 4], &[3, 2, 3, 4, 1], padded(Same).strides([2, 1, 2])),
    ];
    add_rows(cases, DEPTHWISE, 3, &rows);
}

fn transposed(cases: &mut Cases) {
    let rows: [Row; _] = [
        ("doubling", &[3, 7, 7, 32], &[4, 4, 16, 32], padded(Same).strides(2)),
        ("to one channel", &[2, 7, 7, 16], &[5, 5, 1, 16], padded(Same).strides(2)),
        ("odd", &[2, 4, 5, 5], &[3, 3, 3, 5], padded(Valid).strides([2, 3]).output_padding([1, 2])),
        ("gaps", &[2, 4, 3, 8], &[2, 1, 4, 8], padded(Valid).strides(3)),
        ("groups", &[2, 5, 4, 8], &[3, 3, 3, 8], padded(Explicit(vec![(1, 0), (2, 1)])).strides(2).groups(2)),
        ("1-D, dilated", &[2, 20, 4], &[3, 6, 4], padded(Same).dilation_rate(2)),
        ("3-D", &[1, 3, 4, 3, 4], &[2, 3, 4, 4, 4], padded(Same).strides(2)),
    ];
    add_rows(cases, TRANSPOSED, 1, &rows);
}

/// With an epilogue, on views, and differentiated twice.
fn in_context(cases: &mut Cases) {
    for ((kernel, convolve), filter, filters) in
        [(CONV, [3, 3, 8, 12], 12), (DEPTHWISE, [3, 3, 8, 1], 8), (TRANSPOSED, [3, 3, 4, 8], 4)]
    {
        let apply = move |x: &Tensor, filter: &Tensor| convolve(x, filter, &padded(Same).strides(2));
        let name = |detail: &str| format!("{kernel}: {detail}");
        for dtype in [F32, F16] {
            // Coarse operands and a bias between their steps keep every sum off the kink.
            let inputs = [coarse([2, 7, 6, 8]), coarse(filter), listed([filters], &[1.0 / 512.0, -3.0 / 512.0])];
            let layer = move |[x, filter, bias]: [&Tensor; 3]| (apply(x, filter)? + bias)?.relu();
            let case = cases.add(name("bias and ReLU"), inputs.map(|input| input.of(dtype)), layer).native_only();
            if dtype == F32 {
                case.also_unfused();
            }
        }
        let inputs = [uniform([2, 7, 6, 8], -0.5, 0.5), uniform(filter, -0.5, 0.5)];
        cases.add(name("tanh"), inputs, move |[x, filter]| apply(x, filter)?.tanh()).second_order().native_only();
        let permuted = move |[x, filter]: [&Tensor; 2]| apply(&x.permute([0, 2, 3, 1])?, filter)?.permute([0, 3, 1, 2]);
        let inputs = [normal([2, 8, 7, 6]), normal(filter).seen(View::Transposed)];
        cases.add(name("channels first"), inputs, permuted).native_only();
        // Packed, but from an address that no vector starts at.
        let unaligned = move |[x, weights]: [&Tensor; 2]| {
            apply(&x.slice(0, 1..)?.reshape([2, 7, 6, 8])?, &weights.slice(0, 7..)?.reshape(filter)?)
        };
        let inputs = [normal([2 * 7 * 6 * 8 + 1]), normal([filter.iter().product::<usize>() + 7])];
        cases.add(name("unaligned"), inputs, unaligned).native_only();
    }
}

/// Small shapes with every setting at once. Each would need shaders of its own, so GPUs take them only with `--long`.
fn random(cases: &mut Cases) {
    for seed in 0..60 {
        let mut generator = Generator::seed_from_u64(seed);
        let mut upto = |most: usize| generator.random_range(1..=most);
        let rank = upto(3);
        let [taps, strides, dilation] = [4, 3, 3].map(|most| (0..rank).map(|_| upto(most)).collect::<Vec<_>>());
        let widths: Vec<_> = (0..rank).map(|_| (upto(4) - 1, upto(4) - 1)).collect();
        let sizes: Vec<_> = (0..rank)
            .map(|axis| ((taps[axis] - 1) * dilation[axis]).saturating_sub(widths[axis].0 + widths[axis].1) + upto(6))
            .collect();
        let (groups, ins, outs) = (upto(3), [1, 1, 2, 4, 9][upto(5) - 1], [1, 2, 4, 17][upto(4) - 1]);
        let x = [&[upto(3)], &sizes[..], &[groups * ins]].concat();
        let filter = [&taps[..], &[ins, groups * outs]].concat();
        let detail = format!("conv: strides {strides:?} dilation {dilation:?} padding {widths:?}");
        let sliding = padded(Explicit(widths)).strides(&strides[..]).dilation_rate(&dilation[..]).groups(groups);
        let case = cases.add(detail, [normal(x), normal(filter)], move |[x, filter]| x.conv(filter, &sliding));
        case.measured(Measure::Typical(1.0)).for_the_planner();
    }
}
