//! The normalization behind batch, layer, RMS, group and instance norms.

use super::prelude::*;

/// The input's shape, the axes, the shape of the scale and the shift, and whether it is centered.
type Form = (&'static [usize], &'static [usize], &'static [usize], bool);

type Activation = fn(&Tensor) -> Result<Tensor>;

const FORMS: [(&str, Form); 5] = [
    ("batch", (&[6, 9, 7, 12], &[0, 1, 2], &[12], true)),
    ("layer", (&[3, 7, 200], &[2], &[200], true)),
    ("RMS", (&[3, 7, 33], &[2], &[33], false)),
    ("group", (&[3, 30, 4, 6], &[1, 3], &[4, 6], true)),
    ("instance", (&[3, 9, 7, 5], &[1, 2], &[5], true)),
];

pub fn cases(cases: &mut Cases) {
    for (form, (shape, axes, factors, centered)) in FORMS {
        let norm = move |[x, scale, shift]: [&Tensor; 3]| x.normalized(axes, scale, shift, 1e-3, centered);
        let with = |x: Input| [x, normal(factors), normal(factors)];
        let name = |detail: &str| format!("norm: {form}{detail}");
        // A mean of normal values is far smaller than its terms.
        let terms = Measure::Typical(0.5);
        cases.add(name(""), with(normal(shape)), norm).measured(terms).second_order().also_unfused();
        cases.add(name(""), with(normal(shape).of(F16)), norm).measured(terms).native_only();
        let permuted = cases.add(name(""), with(normal(shape).seen(View::Transposed)), norm).measured(terms);
        if form == "batch" {
            permuted.native_only()
        } else {
            permuted.for_the_planner()
        };

        // A mean near 1e4 is itself rounded by 5e-4, which the output inherits. The variance need not: the mean of
        // the squares, less the square of the mean, would be wrong in its first digit.
        let moments = move |inputs: [&Tensor; 3]| norm(inputs).map(|[_, mean, variance]| [mean, variance]);
        let input = with(uniform(shape, 1e4 - 2.0, 1e4 + 2.0));
        cases.add(name(", a large mean"), input, moments).values_only().native_only();
    }
    let activations: [(&str, Activation); 3] =
        [("ReLU", Tensor::relu), ("SiLU", Tensor::silu), ("hard SiLU", Tensor::hard_silu)];
    for (name, activation) in activations {
        let block = move |[x, scale, shift]: [&Tensor; 3]| {
            let [y, ..] = x.normalized([0, 1], scale, shift, 1e-3, true)?;
            activation(&y)
        };
        // Three values in each channel, none of which comes near a kink.
        let inputs = [listed([6, 5, 4], &[-1.0, 0.5, 2.5]), uniform([4], 0.8, 1.2), uniform([4], -0.02, 0.02)];
        let case = cases.add(format!("norm: batch, {name}"), inputs, block).measured(Measure::Typical(0.5));
        case.second_order().also_unfused().native_only();
    }
    // A card splits these sums among workgroups.
    let large = |[x, scale, shift]: [&Tensor; 3]| x.normalized(0, scale, shift, 1e-3, true)?[0].silu();
    let inputs = [normal([30_004, 72]), normal([72]), normal([72])];
    cases.add("norm: batch, large", inputs, large).measured(Measure::Typical(0.5)).native_only();
    let outlier = |[x, scale, shift]: [&Tensor; 3]| {
        let x = x.slice_update(0, 3000, &(x.slice(0, ..1)? + 1e4)?)?;
        x.normalized(0, scale, shift, 1e-3, true).map(|[_, mean, variance]| [mean, variance])
    };
    let inputs = [normal([6000, 4]), normal([4]), normal([4])];
    cases.add("norm: batch, an outlier in the middle", inputs, outlier).values_only().native_only();
    let channels_first = |[x, scale, shift]: [&Tensor; 3]| {
        x.permute([0, 2, 3, 1])?.normalized([0, 1, 2], scale, shift, 1e-3, true)?[0].tanh()
    };
    let inputs = [normal([4, 3, 30, 30]), normal([3]), normal([3])];
    cases.add("norm: batch, channels first", inputs, channels_first).native_only();
    let level = |[x, scale, shift]: [&Tensor; 3]| x.normalized(-1, scale, shift, 1e-3, true);
    cases.add("norm: nothing varies", [listed([3, 8], &[2.5]), normal([8]), normal([8])], level).native_only();
}
