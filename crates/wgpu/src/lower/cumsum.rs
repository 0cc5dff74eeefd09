//! Running sums.

use tinsmith_graph::DType;
use tinsmith_graph::kernel::View;
use tinsmith_graph::layout::Layout;
use tinsmith_shaders::CUMSUM;

use super::address::address;
use super::shader::{ACCESS_WORK, scalar_type};
use super::{Lowered, THREADS};

/// The elements that one thread walks: few where there are not enough columns to fill the GPU.
const SHORT_SPAN: usize = 128;
const LONG_SPAN: usize = 1024;

enum Stage<'v> {
    Totals,
    /// With the running totals of the chunks, if there are several.
    Scan(Option<&'v View>),
}

pub(super) fn lower(lowered: &mut Lowered<'_>, input: &View, output: &View) {
    let [outer, extent, inner] = [0, 1, 2].map(|axis| input.layout.shape[axis]);
    let span = if outer * inner >= lowered.target.tuning.busy_threads() { LONG_SPAN } else { SHORT_SPAN };
    let chunks = extent.div_ceil(span);
    if chunks == 1 {
        return launch(lowered, input, output, span, Stage::Scan(None));
    }
    let dtype = if input.dtype.is_float() { DType::F32 } else { DType::I32 };
    let layout = Layout::packed(&[outer, chunks, inner]);
    let [totals, running] =
        [(); 2].map(|()| View { slot: lowered.scratch(layout.elements()), dtype, layout: layout.clone(), shift: None });
    launch(lowered, input, &totals, span, Stage::Totals);
    lower(lowered, &totals, &running);
    launch(lowered, input, output, span, Stage::Scan(Some(&running)));
}

fn launch(lowered: &mut Lowered<'_>, input: &View, output: &View, span: usize, stage: Stage<'_>) {
    let [outer, extent, inner] = [0, 1, 2].map(|axis| input.layout.shape[axis]);
    let chunks = extent.div_ceil(span);
    let count = outer * chunks * inner;
    let mut shader = lowered.shader();
    let start = address(&mut shader, input.layout.offset, input.shift, &[]);
    let value = shader.load(input.slot, input.dtype, &format!("{start} + at"));
    let [mut before, mut each, mut after] = [const { String::new() }; 3];
    let variant = match stage {
        Stage::Totals => {
            after = shader.store(output.slot, output.dtype, "id", "sum");
            "cumsum.totals"
        }
        Stage::Scan(running) => {
            if let Some(running) = running {
                let earlier = shader.load(running.slot, running.dtype, "id - inner");
                before = format!("if (chunk > 0u) {{ sum = {earlier}; }}");
            }
            each = shader.store(output.slot, output.dtype, "at", "sum");
            "cumsum"
        }
    };
    let sizes = [count, inner, extent, chunks, span].map(|size| shader.param(size));
    shader.kernel(
        variant,
        count.div_ceil(THREADS),
        2 * ACCESS_WORK * input.layout.elements(),
        CUMSUM,
        &[
            ("count", &sizes[0]),
            ("inner", &sizes[1]),
            ("extent", &sizes[2]),
            ("chunks", &sizes[3]),
            ("span", &sizes[4]),
            ("type", &scalar_type(input.dtype.class())),
            ("value", &value),
            ("before", &before),
            ("each", &each),
            ("after", &after),
        ],
    );
    lowered.push(shader);
}
