//! Internal: what `tinsmith doctor` says of an adapter, and the experiments behind it.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tinsmith_graph::backend::{Backend, FAULT_WORDS, HostData};
use tinsmith_graph::func::Func;
use tinsmith_graph::graph::{Graph, Node, Operand, Source, Value};
use tinsmith_graph::layout::Layout;
use tinsmith_graph::op::Op;
use tinsmith_graph::timing::{Clock, Lap, Timer};
use tinsmith_graph::{DType, Result};
use tinsmith_shaders::{MATH_TEST, fill};
use wgpu::CooperativeScalarType::{F16, F32};

use crate::rounding::Halving;
use crate::tuning::MEASURED;
use crate::{Adapter, Gpu};

/// What an adapter says of itself.
pub struct Offer {
    pub name: String,
    pub api: String,
    pub kind: String,
    pub vendor_id: u32,
    pub device_id: u32,
    pub driver: String,
    pub subgroup_sizes: [u32; 2],
    pub limits: Vec<(&'static str, u64)>,
    pub features: Vec<&'static str>,
}

/// What an open device makes of that.
pub struct Setup {
    /// The row of the tuning table, and its file if `tune` measured it.
    pub tuning: &'static str,
    pub tuning_file: Option<PathBuf>,
    pub cores: usize,
    /// `reported`, `counted` or `assumed`.
    pub cores_are: &'static str,
    /// How long the probe took.
    pub probing: Duration,
    pub features: Vec<&'static str>,
    pub bindings: usize,
    /// Whether kernels leave rounding to halves to the hardware.
    pub hardware_rounding: bool,
    pub subgroups: bool,
    /// Whether `dxcompiler.dll` may be all that keeps it from having halves.
    pub lacks_dxc: bool,
}

/// One shape and type of cooperative matrices.
pub struct MatrixVerdict {
    /// Such as `8×8×8 f16 into f32`.
    pub shape: String,
    /// The width of a subgroup if it passed, or why it failed. `None` if no kernel could use it, so it was not tested.
    pub outcome: Option<Result<usize>>,
    pub in_use: bool,
}

/// An expression, what the device made of it, and what IEEE 754 and C make of it.
pub struct Probe {
    pub expression: String,
    pub got: f32,
    pub standard: f32,
}

const NAN: f32 = f32::NAN;
const INFINITY: f32 = f32::INFINITY;

/// WGSL in `A` and `B`, their values, and the standard result.
const EXPRESSIONS: &[(&str, f32, f32, f32)] = &[
    ("f32(A != A)", NAN, 0.0, 1.0),
    ("f32(A < B)", NAN, 1.0, 0.0),
    ("f32(!(A >= B))", NAN, 1.0, 1.0),
    ("A * 0.0", NAN, 0.0, NAN),
    ("A + B", NAN, 1.0, NAN),
    ("max(A, B)", NAN, 1.0, 1.0),
    ("A - A", INFINITY, 0.0, NAN),
    ("A * B", 1e30, 1e30, INFINITY),
    ("A / B", 1.0, 0.0, INFINITY),
    ("A / B", 21.0, 7.0, 3.0),
    ("(A + B) - B", 1.0, 1e9, 0.0),
    ("A * A - B", 4097.0, 16_785_408.0, 0.0),
    ("A * B", 1e-40, 1e10, 1e-40 * 1e10),
    ("A * B", 1e-20, 1e-20, 1e-20 * 1e-20),
    ("tanh(A)", 44.0, 0.0, 1.0),
    ("tanh(A)", 45.0, 0.0, 1.0),
    ("tanh(A)", -1e4, 0.0, -1.0),
    ("pow(A, B)", -2.0, 2.0, 4.0),
    ("pow(A, B)", -2.0, 3.0, -8.0),
    ("pow(A, B)", 0.0, 0.0, 1.0),
    ("exp(A)", 89.0, 0.0, INFINITY),
    ("exp(A)", -INFINITY, 0.0, 0.0),
    ("exp(A)", NAN, 0.0, NAN),
    ("log(A)", 0.0, 0.0, -INFINITY),
    ("log(A)", -1.0, 0.0, NAN),
    ("sqrt(A)", -1.0, 0.0, NAN),
    ("round(A)", 2.5, 0.0, 2.0),
];

fn math_shader() -> String {
    let statement = |(index, (wgsl, ..)): (usize, &(&str, _, _, _))| {
        let (a, b, result) = (2 * index, 2 * index + 1, 2 * EXPRESSIONS.len() + index);
        format!("{{ let A = data[{a}]; let B = data[{b}]; data[{result}] = {wgsl}; }}\n")
    };
    fill(MATH_TEST, &[("expressions", &EXPRESSIONS.iter().enumerate().map(statement).collect::<String>())])
}

impl Probe {
    /// Whether the result is exactly the standard one.
    pub fn is_standard(&self) -> bool {
        self.got.to_bits() == self.standard.to_bits() || self.got.is_nan() && self.standard.is_nan()
    }
}

impl Adapter {
    /// It opens nothing.
    pub fn offer(&self) -> Offer {
        let (info, limits) = (&self.info, self.raw.limits());
        macro_rules! named {
            ($($limit:ident),*) => { vec![$((stringify!($limit), limits.$limit.into())),*] };
        }
        Offer {
            name: info.name.clone(),
            api: self.api(),
            kind: format!("{:?}", info.device_type),
            vendor_id: info.vendor,
            device_id: info.device,
            driver: format!("{} {}", info.driver, info.driver_info).trim().to_owned(),
            subgroup_sizes: [info.subgroup_min_size, info.subgroup_max_size],
            limits: named![
                max_buffer_size,
                max_storage_buffer_binding_size,
                max_storage_buffers_per_shader_stage,
                min_storage_buffer_offset_alignment,
                max_compute_workgroup_storage_size,
                max_compute_invocations_per_workgroup,
                max_compute_workgroups_per_dimension,
                max_immediate_size
            ],
            features: names(self.raw.features()),
        }
    }
}

fn names(features: wgpu::Features) -> Vec<&'static str> {
    features.iter_names().map(|(name, _)| name).collect()
}

#[doc(hidden)]
impl Gpu {
    pub fn setup(&self) -> Setup {
        let target = self.target();
        Setup {
            tuning: target.tuning.name,
            tuning_file: self.opened.tunings.table_path().filter(|_| target.tuning.name == MEASURED),
            cores: target.tuning.cores,
            cores_are: self.opened.tunings.cores_are,
            probing: self.opened.tunings.probing,
            features: names(self.opened.device.features()),
            bindings: target.planner.max_bindings + 1,
            hardware_rounding: target.halving() != Halving::Bits,
            subgroups: target.subgroup.is_some(),
            // Without that library wgpu takes an older compiler, which has neither halves nor subgroups.
            lacks_dxc: self.description().api == "DX12" && !target.has_halves(),
        }
    }

    /// The time that all its shaders took to compile, and the slowest.
    pub fn compile_times(&self) -> [Duration; 2] {
        self.engine.pipelines.times()
    }

    /// Tests each kind of cooperative matrix that `adapter`, which must be this device's, offers.
    pub fn test_matrices(&self, adapter: &Adapter) -> Vec<MatrixVerdict> {
        let (units, enabled) =
            (self.target().matrix_units, self.opened.device.features().contains(crate::matrices::FEATURES));
        let verdict = |kind: wgpu::CooperativeMatrixProperties| {
            let [rows, columns, depth] = [kind.m_size, kind.n_size, kind.k_size].map(|size| size as usize);
            let dtype = [(F16, DType::F16), (F32, DType::F32)].into_iter().find(|&(input, _)| input == kind.ab_type);
            let usable = enabled && [columns, depth] == [rows; 2] && kind.cr_type == F32;
            let dtype = dtype.map(|(_, dtype)| dtype).filter(|_| usable);
            MatrixVerdict {
                shape: format!("{rows}×{columns}×{depth} {:?} into {:?}", kind.ab_type, kind.cr_type).to_lowercase(),
                outcome: dtype.map(|dtype| units.test(dtype, rows).map(|matrices| matrices.subgroup)),
                in_use: dtype.and_then(|dtype| units.get(dtype)).is_some_and(|matrices| matrices.size == rows),
            }
        };
        adapter.raw.cooperative_matrix_properties().into_iter().map(verdict).collect()
    }

    /// What the compiler's own arithmetic does at the edges. Kernels must be right whatever this shows.
    pub fn probe_math(&self) -> Result<Vec<Probe>> {
        let operands: Vec<f32> = EXPRESSIONS.iter().flat_map(|&(_, a, b, _)| [a, b]).collect();
        let results = self.opened.tester.run(&math_shader(), &operands, EXPRESSIONS.len())?;
        let probe = |(&(wgsl, a, b, standard), got): (&(&str, f32, f32, f32), f32)| {
            let expression = wgsl.replace('A', &format!("{a:?}")).replace('B', &format!("{b:?}"));
            Probe { expression, got, standard }
        };
        Ok(EXPRESSIONS.iter().zip(results).map(probe).collect())
    }

    /// How the hardware rounds to halves, if it has them.
    pub fn probe_rounding(&self) -> Result<Vec<Probe>> {
        let target = self.target();
        if target.has_halves() { target.rounding.probe() } else { Ok(Vec::new()) }
    }

    /// The clock that a profile would use here, and what it gave for filling 4 MiB.
    pub fn probe_clock(&self) -> Result<Option<(Clock, Duration)>> {
        struct Last(Mutex<Option<(Clock, Duration)>>);
        impl Timer for Last {
            fn lap(&self, lap: Lap<'_>) {
                *self.0.lock() = Some((lap.clock, lap.length));
            }
        }
        let (dtype, elements) = (DType::I32, 1 << 20);
        let layout = Layout::packed(&[elements]);
        let graph = Graph {
            values: vec![Value { dtype, elements, is_input: false, held: true }],
            nodes: vec![Node { op: Op::Map(Func::Copy), operands: 0..1, results: 0..1, shape: layout.shape.clone() }],
            operands: vec![Operand { source: Source::Position, dtype, layout, shift: None }],
        };
        let (fill, fault) = (self.compile(&graph)?, self.upload(HostData::I32(vec![0; FAULT_WORDS]))?);
        let last = Arc::new(Last(Mutex::default()));
        for _ in 0..2 {
            fill.run_timed(&[], &[], &fault, last.clone())?;
            self.wait()?;
        }
        Ok(*last.0.lock())
    }
}
