//! Tinsmith's WGSL shaders, as templates that `tinsmith-wgpu` fills in.
//!
//! **Every item here is internal**, and may change in any release.
//!
//! A template marks each hole as `{{name}}`. Sizes and strides arrive as fields of `params`, so a hole for one
//! holds a name and not a number, and one shader serves many shapes.
//!
//! ```
//! let source = tinsmith_shaders::fill("let n = {{count}};", &[("count", &"params.w2")]);
//! assert_eq!(source, "let n = params.w2;");
//! ```

use std::fmt::{Display, Write};

macro_rules! templates {
    ($($name:ident = $file:literal;)*) => {
        $(
            #[doc = concat!("Internal: the text of `", $file, "`.")]
            #[doc(hidden)]
            pub const $name: &str = include_str!(concat!("../", $file));
        )*
        /// Internal: each template's file and text.
        #[doc(hidden)]
        pub const ALL: &[(&str, &str)] = &[$(($file, $name)),*];
    };
}

templates! {
    ATTENTION = "attention.wgsl";
    ATTENTION_BIAS = "attention_bias.wgsl";
    ATTENTION_FORWARD = "attention_forward.wgsl";
    ATTENTION_JOB = "attention_job.wgsl";
    ATTENTION_KEYS = "attention_keys.wgsl";
    ATTENTION_MATRICES = "attention_matrices.wgsl";
    ATTENTION_MATRICES_FORWARD = "attention_matrices_forward.wgsl";
    ATTENTION_MATRICES_KEYS = "attention_matrices_keys.wgsl";
    ATTENTION_MATRICES_OWN = "attention_matrices_own.wgsl";
    ATTENTION_MATRICES_PIECE = "attention_matrices_piece.wgsl";
    ATTENTION_MATRICES_QUERIES = "attention_matrices_queries.wgsl";
    ATTENTION_MATRICES_SUMS = "attention_matrices_sums.wgsl";
    ATTENTION_MEET_SUBGROUP = "attention_meet_subgroup.wgsl";
    ATTENTION_MEET_WORKGROUP = "attention_meet_workgroup.wgsl";
    ATTENTION_MERGE = "attention_merge.wgsl";
    ATTENTION_OPERAND = "attention_operand.wgsl";
    ATTENTION_PRODUCTS = "attention_products.wgsl";
    ATTENTION_QUERIES = "attention_queries.wgsl";
    ATTENTION_RESULT = "attention_result.wgsl";
    ATTENTION_SHALLOW = "attention_shallow.wgsl";
    ATTENTION_SHALLOW_FORWARD = "attention_shallow_forward.wgsl";
    ATTENTION_SHALLOW_KEYS = "attention_shallow_keys.wgsl";
    ATTENTION_SHALLOW_QUERIES = "attention_shallow_queries.wgsl";
    ATTENTION_SHALLOW_ROUND = "attention_shallow_round.wgsl";
    ATTENTION_SINGLE = "attention_single.wgsl";
    ATTENTION_SINGLE_SUM = "attention_single_sum.wgsl";
    ATTENTION_SLOPES = "attention_slopes.wgsl";
    ATTENTION_SUMS = "attention_sums.wgsl";
    ATTENTION_TILE = "attention_tile.wgsl";
    CHECK = "check.wgsl";
    CONV = "conv.wgsl";
    CONV_FILTER = "conv_filter.wgsl";
    CONV_OPERAND = "conv_operand.wgsl";
    CUMSUM = "cumsum.wgsl";
    DEPTHWISE_FILTER = "depthwise_filter.wgsl";
    DEPTHWISE_LANES = "depthwise_lanes.wgsl";
    DEPTHWISE_SLICES = "depthwise_slices.wgsl";
    DEPTHWISE_STRIPS = "depthwise_strips.wgsl";
    DEPTHWISE_STRIPS_FILTER = "depthwise_strips_filter.wgsl";
    DEPTHWISE_TOTAL = "depthwise_total.wgsl";
    DEQUANTIZE = "dequantize.wgsl";
    FOLD = "fold.wgsl";
    FOLD_SUBGROUPS = "fold_subgroups.wgsl";
    FRAME = "frame.wgsl";
    FUNCTIONS = "functions.wgsl";
    MAP = "map.wgsl";
    MATH_TEST = "math_test.wgsl";
    MATMUL = "matmul.wgsl";
    MATMUL_BATCHES = "matmul_batches.wgsl";
    MATMUL_COMBINE = "matmul_combine.wgsl";
    MATMUL_DIRECT = "matmul_direct.wgsl";
    MATMUL_FINISH = "matmul_finish.wgsl";
    MATMUL_LOAD = "matmul_load.wgsl";
    MATMUL_MATRICES = "matmul_matrices.wgsl";
    MATMUL_OPERAND = "matmul_operand.wgsl";
    MATMUL_REGISTERS = "matmul_registers.wgsl";
    MATMUL_ROUND = "matmul_round.wgsl";
    MATMUL_ROUND_AHEAD = "matmul_round_ahead.wgsl";
    MATMUL_SLICES = "matmul_slices.wgsl";
    MATMUL_SLICES_SUBGROUPS = "matmul_slices_subgroups.wgsl";
    MATMUL_TURNS = "matmul_turns.wgsl";
    MATRIX_TEST = "matrix_test.wgsl";
    MATVEC = "matvec.wgsl";
    MATVEC_FLOATS = "matvec_floats.wgsl";
    MATVEC_QUANTIZED = "matvec_quantized.wgsl";
    OCCUPANCY = "occupancy.wgsl";
    PAD = "pad.wgsl";
    POISON_CHECK = "poison_check.wgsl";
    POISON_FILL = "poison_fill.wgsl";
    QUANTIZED = "quantized.wgsl";
    QUANTIZED_SCALES = "quantized_scales.wgsl";
    RECURRENCE = "recurrence.wgsl";
    RECURRENCE_BACKWARD = "recurrence_backward.wgsl";
    RECURRENCE_CELLS = "recurrence_cells.wgsl";
    RECURRENCE_FORWARD = "recurrence_forward.wgsl";
    RECURRENCE_LARGE = "recurrence_large.wgsl";
    RECURRENCE_MEMORY = "recurrence_memory.wgsl";
    RECURRENCE_ROUND = "recurrence_round.wgsl";
    REDUCE = "reduce.wgsl";
    ROUNDING_TEST = "rounding_test.wgsl";
    SCATTER_ELEMENTS = "scatter_elements.wgsl";
    SCATTER_ROWS = "scatter_rows.wgsl";
    SCATTER_SORTED = "scatter_sorted.wgsl";
    SCATTER_SORTED_BLOCK = "scatter_sorted_block.wgsl";
    SCATTER_SORTED_RUN = "scatter_sorted_run.wgsl";
    SORT_MERGE = "sort_merge.wgsl";
    SORT_TILES = "sort_tiles.wgsl";
    TICK = "tick.wgsl";
    WINDOW = "window.wgsl";
    WINDOW_PIXELS = "window_pixels.wgsl";
    WINDOW_ROUND = "window_round.wgsl";
    ZEROS = "zeros.wgsl";
}

/// Replaces each `{{name}}` in `template` by its value. A value of several lines keeps the hole's indentation.
///
/// A hole with no value stays as it is, which the shader compiler then reports.
pub fn fill(template: &str, values: &[(&str, &dyn Display)]) -> String {
    let mut out = String::with_capacity(template.len() * 2);
    let mut rest = template;
    while let Some((before, after)) = rest.split_once("{{")
        && let Some((name, after)) = after.split_once("}}")
    {
        out.push_str(before);
        match values.iter().find(|(key, _)| *key == name) {
            Some((_, value)) => {
                let line = &out[out.rfind('\n').map_or(0, |at| at + 1)..];
                let new_line = format!("\n{}", &line[..line.len() - line.trim_start().len()]);
                out.push_str(&value.to_string().trim_end().replace('\n', &new_line));
            }
            None => _ = write!(out, "{{{{{name}}}}}"),
        }
        rest = after;
    }
    out + rest
}

#[cfg(test)]
mod tests {
    use super::fill;

    #[test]
    fn lines_keep_the_indentation_of_their_hole() {
        assert_eq!(fill("{\n    {{body}}\n}", &[("body", &"a;\nb;\n")]), "{\n    a;\n    b;\n}");
    }

    #[test]
    fn a_hole_with_no_value_is_left_for_the_compiler_to_report() {
        assert_eq!(fill("{{a}} {{b}} {{a}}", &[("a", &1)]), "1 {{b}} 1");
    }
}
