//! Faults that users have met in other frameworks, each as a test of the right result.
//!
//! `cargo test` runs the quick ones on every device. `cargo xtask verify --long` runs them all, each in a process of
//! its own, so that the operating system's count of memory is the test's alone.

mod budget;
mod gradients;
mod limits;
mod memory;
mod numbers;
mod silence;

use tinsmith_tensor::{Device, Result};

/// A test, which panics or gives an error if the fault is there.
pub struct Fault {
    /// The right result, in words.
    pub name: &'static str,
    /// To be run with its device as the current one; see [`Processor::test`](crate::Processor::test).
    pub test: fn(&Device) -> Result<()>,
    /// Whether the fault can exist on a CPU.
    pub on_cpu: bool,
}

macro_rules! faults {
    (quick { $($topic:ident::$quick:ident $(only on a $gpu:ident)?,)* } slow { $($others:ident::$slow:ident $(only on a $slow_gpu:ident)?,)* }) => {
        /// Every test, the slow ones first.
        pub const ALL: &[Fault] = &[
            $(Fault { name: stringify!($slow), test: $others::$slow, on_cpu: faults!(@on_cpu $($slow_gpu)?) },)*
            $(Fault { name: stringify!($quick), test: $topic::$quick, on_cpu: faults!(@on_cpu $($gpu)?) },)*
        ];

        #[cfg(test)]
        mod on_cpu {
            $(faults!(@cpu_test $topic $quick $($gpu)?);)*
        }

        #[cfg(test)]
        mod on_gpu {
            $(faults!(@test Gpu $topic $quick);)*
        }
    };
    (@on_cpu) => { true };
    (@on_cpu GPU) => { false };
    (@cpu_test $topic:ident $name:ident) => { faults!(@test Cpu $topic $name); };
    (@cpu_test $topic:ident $name:ident GPU) => {};
    (@test $processor:ident $topic:ident $name:ident) => {
        #[test]
        fn $name() {
            crate::Processor::$processor.test(super::$topic::$name);
        }
    };
}

faults! {
    quick {
        numbers::a_fused_dense_layer_equals_the_reference,
        numbers::tanh_saturates,
        numbers::gelu_saturates,
        numbers::negative_numbers_and_zero_have_powers,
        numbers::a_query_that_sees_no_key_gives_zeros,
        numbers::dropout_masks_differ_and_replay,
        numbers::an_empty_sum_is_zero,
        gradients::every_parameter_around_a_layer_norm_moves,
        gradients::softmax_passes_its_gradient_on,
        gradients::a_transposed_parameter_is_trained,
        gradients::batch_norm_of_a_view_is_that_of_a_copy,
        limits::launches_of_81920_rows_are_right,
        limits::huge_shapes_are_refused_at_once,
        memory::new_bounds_and_rates_need_no_new_plan,
        budget::a_step_that_does_not_fit_is_refused_and_leaves_no_trace,
        budget::a_fit_that_is_refused_can_go_on_with_smaller_batches,
        budget::a_step_with_no_room_for_the_optimizer_changes_no_state,
        budget::caches_make_way_and_the_peak_stays_under_the_limit,
        budget::a_data_set_is_on_the_device_only_while_there_is_room,
        silence::five_thousand_additions_all_run,
        silence::a_lost_submission_is_an_error only on a GPU,
        silence::a_bad_label_is_named_and_spares_the_weights,
        silence::a_bad_index_is_named_and_spares_the_table,
    }
    slow {
        memory::memory_is_flat_over_200000_training_steps,
        memory::memory_is_flat_over_200000_replayed_steps,
        memory::memory_is_flat_over_200000_unread_steps,
        memory::memory_is_flat_over_100000_matmuls,
        memory::memory_is_flat_over_10000_bounds,
        memory::memory_is_flat_over_50_epochs_with_validation,
        memory::memory_is_flat_over_2000_sequence_lengths,
        memory::new_batch_sizes_need_no_more_memory_or_shaders,
        budget::resident_memory_stays_under_a_limit,
        limits::a_product_of_81920_batches_is_right,
        limits::half_a_gigabyte_is_right_or_refused_with_both_sizes,
        limits::a_tied_table_the_size_of_gpt2s_trains only on a GPU,
        numbers::three_hundred_million_normal_draws_are_finite,
        silence::a_long_step_is_split_into_short_submissions only on a GPU,
    }
}
