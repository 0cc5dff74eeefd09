//! The planner's decisions, on the graphs that tensor operations record.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use tinsmith_graph::Result;
use tinsmith_graph::backend::{Backend, Buffer, Counters, Description, Download, Executable, HostData};
use tinsmith_graph::graph::Graph;
use tinsmith_graph::kernel::Kernel;
use tinsmith_graph::plan::{Options, Plan};
use tinsmith_reference::Reference;
use tinsmith_tensor::record::{GatedCell, RecurrentPass};
use tinsmith_tensor::{DType, Device, Keep, Param, Tensor};

const METAL: Options = Options {
    fuse: true,
    max_bindings: 28,
    max_side_by_side: 16,
    places_gradients: true,
    half_bytes: 2,
    binding_bytes: usize::MAX,
};

/// The reference back end, keeping the last graph that it was given.
#[derive(Default)]
struct Spy(Reference, Mutex<Graph>);

impl Backend for Spy {
    fn description(&self) -> &Description {
        self.0.description()
    }

    fn upload(&self, data: HostData) -> Result<Buffer> {
        self.0.upload(data)
    }

    fn download(&self, parts: &[Download<'_>]) -> Result<Vec<HostData>> {
        self.0.download(parts)
    }

    fn compile(&self, graph: &Graph) -> Result<Box<dyn Executable>> {
        *self.1.lock().unwrap() = graph.clone();
        self.0.compile(graph)
    }

    fn wait(&self) -> Result<()> {
        Ok(())
    }

    fn counters(&self) -> Counters {
        Counters::default()
    }
}

/// The graph of `work`, in which only what it returns is held.
fn graph_of<T>(work: impl FnOnce() -> Result<T>) -> Graph {
    let spy = Arc::new(Spy::default());
    let device = Device::from_backend(spy.clone());
    let _held = device.scope(work).unwrap();
    device.flush().unwrap();
    std::mem::take(&mut spy.1.lock().unwrap())
}

fn plan_of<T>(work: impl FnOnce() -> Result<T>) -> Plan {
    Plan::new(&graph_of(work), &METAL)
}

fn input(shape: &[usize]) -> Tensor {
    Tensor::from_vec(vec![1.0; shape.iter().product()], shape).unwrap()
}

/// The kinds of kernel, with `+` between those side by side.
fn outline(plan: &Plan) -> String {
    let kind = |kernel: &Kernel| match kernel {
        Kernel::Map(_) => "map",
        Kernel::Reduce(_) => "reduce",
        Kernel::Product { .. } => "product",
        Kernel::Fixed { .. } => "fixed",
    };
    Vec::from_iter(plan.steps.iter().map(|step| Vec::from_iter(step.kernels.iter().map(kind)).join("+"))).join(" ")
}

fn adam(shape: &[usize]) -> Result<[Param; 3]> {
    let [weight, mean, square] = [(); 3].map(|()| Param::new(input(shape)).unwrap());
    let gradient = input(shape);
    mean.assign(&(mean.value() + (&gradient - mean.value())? * 0.1)?)?;
    square.assign(&(square.value() + (gradient.square()? - square.value())? * 0.001)?)?;
    weight.assign(&(weight.value() - (mean.value() * 0.01)? / (square.value().sqrt()? + 1e-7))?)?;
    Ok([weight, mean, square])
}

#[test]
fn a_dense_layer_is_one_kernel_unless_fusion_is_off() {
    let graph = graph_of(|| (input(&[32, 784]).matmul(&input(&[128, 784]).transpose()?)? + input(&[128]))?.relu());
    let plan = Plan::new(&graph, &METAL);
    assert_eq!((outline(&plan).as_str(), &plan.slots[plan.inputs..]), ("product", &[32 * 128 * 4][..]));
    assert_eq!(outline(&Plan::new(&graph, &Options { fuse: false, ..METAL })), "product map map");
}

#[test]
fn softmax_layer_norm_and_cross_entropy_are_one_kernel_each() {
    assert_eq!(outline(&plan_of(|| input(&[32, 10]).softmax(-1))), "reduce");
    let layer_norm = plan_of(|| {
        let x = input(&[4, 8, 768]);
        (&x - x.mean(Keep(-1))) * (x.var(Keep(-1))? + 1e-3)?.rsqrt()? * input(&[768]) + input(&[768])
    });
    assert_eq!(outline(&layer_norm), "reduce");
    let loss = plan_of(|| input(&[32, 1000]).sparse_cross_entropy(&Tensor::from_vec(vec![0; 32], [32])?));
    assert_eq!(outline(&loss), "reduce");
    assert!(loss.slots[loss.inputs..].iter().all(|&bytes| bytes <= 32 * 4), "the probabilities are stored");
}

#[test]
fn a_few_long_rows_are_not_revisited_so_that_workers_can_share_them() {
    let plan = plan_of(|| input(&[2, 50_000]).softmax(-1));
    assert!(plan.steps.iter().flat_map(|step| &step.kernels).all(|kernel| !kernel.program().unwrap().revisits_rows()));
}

#[test]
fn adam_updates_every_weight_in_place_in_one_step() {
    let plan = plan_of(|| Ok([adam(&[784, 128])?, adam(&[128])?, adam(&[128, 10])?, adam(&[10])?]));
    assert_eq!(outline(&plan), "map+map+map+map");
    assert_eq!((plan.slots.len(), plan.outputs.len()), (plan.inputs, 12));
}

#[test]
fn an_input_is_overwritten_only_if_it_is_dropped_and_read_in_order() {
    let is_in_place = |plan: Plan| plan.outputs[0] < plan.inputs;
    assert!(is_in_place(plan_of(|| input(&[8, 8]).exp())));
    assert!(!is_in_place(plan_of(|| input(&[8, 8]).transpose()?.exp())));
    assert!(!is_in_place(plan_of(|| {
        let x = input(&[8, 8]);
        Ok((x.exp()?, x))
    })));
}

#[test]
fn a_long_chain_of_products_takes_turns_in_two_slots() {
    let plan = plan_of(|| {
        let weight = input(&[16, 16]);
        (0..20).try_fold(input(&[8, 16]), |x, _| x.matmul(&weight)?.tanh())
    });
    assert_eq!((plan.steps.len(), plan.slots.len() - plan.inputs), (20, 2));
}

#[test]
fn a_small_result_does_not_keep_a_large_slot() {
    let plan = plan_of(|| input(&[64, 64]).matmul(&input(&[64, 64]))?.cumsum(0)?.cumsum(1)?.sum(..));
    assert_eq!(plan.slots[plan.outputs[0]], 4);
}

#[test]
fn work_that_nothing_holds_is_left_out() {
    let plan = plan_of(|| {
        let x = input(&[8, 8]);
        x.matmul(&x)?.softmax(0)?;
        x.exp()
    });
    assert_eq!(outline(&plan), "map");
}

#[test]
fn the_parts_of_a_concatenation_are_written_straight_to_their_places() {
    let plan = plan_of(|| Tensor::concat([input(&[8, 4]).matmul(&input(&[4, 6]))?.relu()?, input(&[8, 3]).exp()?], 1));
    assert_eq!((plan.steps.len(), &plan.slots[plan.inputs..]), (2, &[8 * 9 * 4][..]));
}

#[test]
fn no_step_passes_the_limits() {
    let graph = graph_of(|| {
        let sum = (0..50).try_fold(input(&[8, 8]).matmul(&input(&[8, 8]))?, |sum, _| sum + input(&[8, 8]))?;
        let picked = sum.gather(&Tensor::from_vec(vec![0, 1], [2])?, 0)?;
        let held: Result<Vec<_>> = (0..40).map(|factor| &picked * factor).collect();
        Ok((held?, (1..20).map(|size| adam(&[size])).collect::<Result<Vec<_>>>()?))
    });
    for (max_bindings, max_side_by_side) in [(6, 16), (7, 16), (28, 16), (63, 3)] {
        let plan = Plan::new(&graph, &Options { max_bindings, max_side_by_side, ..METAL });
        let bindings = plan.steps.iter().map(|step| {
            let slots: BTreeSet<_> = step.kernels.iter().flat_map(|k| k.reads().chain(k.writes())).collect();
            slots.len() + usize::from(step.kernels.iter().flat_map(Kernel::program).any(|program| program.uses_fault()))
        });
        assert!((max_bindings / 2..=max_bindings).contains(&bindings.max().unwrap()), "with {max_bindings} bindings");
        assert!(plan.steps.iter().all(|step| step.kernels.len() <= max_side_by_side));
    }
}

#[test]
fn two_recurrences_share_a_step_unless_one_needs_the_other() {
    let sizes = |is_stacked: bool| {
        let plan = plan_of(|| {
            let layer = |x: &Tensor, reverse: bool| {
                let pass = RecurrentPass { cell: GatedCell::Gru, reverse, mask: None, dropout: None };
                let sums = x.matmul(&Tensor::ones([8, 32])?)?;
                let [outputs, _] = pass.run([&sums, &Tensor::ones([8, 24])?, &Tensor::zeros([1, 2, 8])?])?;
                outputs.matmul(&Tensor::ones([8, 8])?)
            };
            let x = Tensor::ones([2, 5, 8])?;
            let first = layer(&x, false)?;
            Ok([layer(if is_stacked { &first } else { &x }, true)?, first])
        });
        let fixed = plan.steps.iter().filter(|step| matches!(step.kernels[0], Kernel::Fixed { .. }));
        Vec::from_iter(fixed.map(|step| step.kernels.len()))
    };
    assert_eq!([sizes(false), sizes(true)], [vec![2], vec![1, 1]]);
}

#[test]
fn the_casts_of_weights_share_a_step() {
    let plan = plan_of(|| {
        let first = input(&[4, 8]).cast(DType::F16)?;
        (0..5).try_fold(first, |x, _| x.matmul(&input(&[8, 8]).cast(DType::F16)?))
    });
    assert_eq!(Vec::from_iter(plan.steps.iter().map(|step| step.kernels.len())), [6, 1, 1, 1, 1, 1]);
}

#[test]
fn a_batch_norm_reads_its_input_once_for_both_moments() {
    let plan = plan_of(|| input(&[64, 9, 8]).normalized([0, 1], &input(&[8]), &input(&[8]), 1e-3, true));
    let kernels = Vec::from_iter(plan.steps.iter().flat_map(|step| &step.kernels));
    assert!(matches!(kernels[..], [Kernel::Reduce(_), Kernel::Map(_)]), "{kernels:?}");
}

#[test]
fn tiny_maps_that_wait_for_nothing_share_the_first_ones_step() {
    let plan = plan_of(|| (0..3).try_fold(input(&[8, 8]), |x, _| x.matmul(&input(&[8, 8]).exp()?)));
    assert_eq!(outline(&plan), "map+map+map product product product");
    let plan = plan_of(|| (0..3).try_fold(input(&[8, 8]), |x, _| x.matmul(&x.sum(Keep(0))?.broadcast_to([8, 8])?)));
    assert_eq!(outline(&plan), "reduce product reduce product reduce product");
}

#[test]
fn the_map_that_reads_a_tensor_also_copies_it_into_a_concatenation() {
    let plan = plan_of(|| {
        let grown = |x: Tensor| Tensor::concat([&x, &x.exp()?.matmul(&input(&[x.dim(1)?, 32]))?], 1);
        grown(grown(input(&[8192, 64]).matmul(&input(&[64, 64]))?)?)
    });
    assert_eq!(outline(&plan), "product product map product");
}
