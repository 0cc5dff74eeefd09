//! Internal: the shaders that an Apple M1 would be given, written with no device, so that any machine can check them.

use std::sync::Arc;

use tinsmith_graph::graph::Graph;
use tinsmith_graph::plan::{Options, Plan};

use crate::lower::{Form, Launch, Lowered, Source, Target, service};
use crate::matrices::{self, Matrices, MatrixUnits};
use crate::rounding::{self, Rounding};
use crate::self_test::{Case, Subject, Test};
use crate::tuning::{APPLE, all_tiles};

/// Every self-test is taken to have passed.
pub(crate) fn target() -> Target {
    Target {
        tuning: &APPLE,
        planner: Options {
            fuse: true,
            max_bindings: 27,
            max_side_by_side: 16,
            places_gradients: true,
            half_bytes: 2,
            binding_bytes: 1 << 32,
        },
        max_bindings: 28,
        immediate_bytes: 256,
        workgroup_bytes: 32 << 10,
        max_threads: 1024,
        max_groups: 65535,
        max_iterations: None,
        matrix_units: Arc::new(MatrixUnits::assumed(Matrices { size: 8, subgroup: 32 })),
        subgroup_barriers: true,
        rounding: Arc::new(Rounding::assumed()),
        vulkan: false,
        subgroup: Some(32),
        form: Form::Fastest,
        forced_tile: None,
        forced_samples: None,
        always_pads: false,
        sabotage: None,
        plant_fault: false,
    }
}

fn named(launches: Vec<(Source, Launch)>) -> impl Iterator<Item = (String, String)> {
    launches.into_iter().map(|(source, _)| (source.name, source.wgsl))
}

/// The name and the WGSL of each of a graph's shaders, if a binding held at most `binding_bytes`.
pub fn shaders_of(graph: &Graph, binding_bytes: Option<usize>) -> Vec<(String, String)> {
    let mut target = target();
    target.planner.binding_bytes = binding_bytes.unwrap_or(target.planner.binding_bytes);
    named(Lowered::new(&Plan::new(graph, &target.planner), |_| &target).launches).collect()
}

/// The shaders that belong to no graph: the back end's own, its probes, and its self-tests in every tile and form.
pub fn other_shaders() -> Vec<(String, String)> {
    let m1 = target();
    let mut all: Vec<_> = named(service::kernels(&m1)).collect();
    all.extend(matrices::INPUTS.map(|dtype| ("probe.matrices".to_owned(), matrices::test_shader(dtype, 8))));
    all.push(("probe.rounding".to_owned(), rounding::test_shader()));
    all.push(("probe.occupancy".to_owned(), crate::tuning::probe::shader()));
    // No Mac gets these barriers today, but `tune` tries the tiles of other GPUs on it.
    let devices = [Target { subgroup_barriers: false, ..m1.clone() }, m1];
    for (device, subject) in
        Subject::assortment(&all_tiles()).into_iter().flat_map(|it| devices.each_ref().map(|on| (on, it)))
    {
        for (dtype, form) in subject.types().flat_map(|dtype| Form::ALL.map(|form| (dtype, form))) {
            all.extend(named(Test::new(Case { subject, dtype, form }, device).launches));
        }
    }
    all
}
