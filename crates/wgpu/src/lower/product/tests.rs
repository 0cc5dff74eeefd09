//! The products and the attention that an Apple GPU would run, which no adapter here need be able to.

use naga::back::msl;
use naga::valid::{ValidationFlags, Validator};
use tinsmith_graph::DType::{F16, F32};
use tinsmith_graph::attention::Scalars;
use tinsmith_graph::func::Func;
use tinsmith_graph::graph::Operand;
use tinsmith_graph::layout::Layout;
use tinsmith_graph::op::{Fixed, Op, Reducer};
use tinsmith_graph::plan::Plan;
use tinsmith_graph::window::Direction;

use crate::Tile;
use crate::build::{Build, broadcast, square_conv, transposed};
use crate::lower::{Launch, Lowered, Source, Target};
use crate::tuning::APPLE;

fn launches_on_apple(build: &Build) -> Vec<(Source, Launch)> {
    let target = crate::m1::target();
    Lowered::new(&Plan::new(&build.graph, &target.planner), |_| &target).launches
}

fn on_apple(build: &Build) -> Vec<Source> {
    launches_on_apple(build).into_iter().map(|(source, _)| source).collect()
}

fn to_metal(wgsl: &str) -> String {
    let module = naga::front::wgsl::parse_str(wgsl).unwrap_or_else(|error| panic!("{}", error.emit_to_string(wgsl)));
    let info = Validator::new(ValidationFlags::all(), msl::supported_capabilities()).validate(&module);
    let info = info.unwrap_or_else(|error| panic!("{}", error.emit_to_string(wgsl)));
    let options = msl::Options { lang_version: (2, 3), ..Default::default() };
    msl::write_string(&module, &info, &options, &Default::default()).unwrap().0
}

#[test]
fn matrices_of_either_type_translate_to_metal() {
    for dtype in [F16, F32] {
        let mut build = Build::default();
        let [a, b] = [(); 2].map(|()| build.random(dtype, &[512, 512]));
        let conv = square_conv([8, 32, 64, 64], 3, 2);
        let mut results = vec![build.matmul(&a, &b), build.matmul(&transposed(&a), &transposed(&b))];
        results
            .extend([Direction::Response, Direction::Image, Direction::Filter].map(|to| build.conv(dtype, to, &conv)));
        results.iter().for_each(|result| build.hold(result, true));

        let products: Vec<_> =
            on_apple(&build).into_iter().filter(|source| !source.name.ends_with("combine")).collect();
        assert_eq!(products.len(), 5);
        for Source { name, wgsl, .. } in products {
            let metal = to_metal(&wgsl);
            assert!(metal.contains("simdgroup_multiply_accumulate") && !metal.contains("16x16"), "{name}");
            assert_eq!(metal.contains("simdgroup_half8x8"), dtype == F16, "{name}");
            assert!(!wgsl.contains("const SPAN = 8u"), "{name}");
            assert!(metal.contains("simdgroup_barrier"), "{name} must finish without the other subgroups");
            assert!(wgsl.contains(&format!("a_staged: array<{dtype},")), "{name} must stage scalars");
        }
    }
}

#[test]
fn convolutions_of_other_shapes_share_the_shader_of_a_tile() {
    for direction in [Direction::Response, Direction::Image, Direction::Filter] {
        let shapes = [square_conv([8, 42, 40, 120], 3, 2), square_conv([9, 43, 56, 104], 5, 3)];
        let [first, second] = shapes.map(|conv| {
            let mut build = Build::default();
            let result = build.conv(F16, direction, &conv);
            build.hold(&result, true);
            let target = Target { forced_tile: Some((Tile::matrices([64, 64, 16], 128), 1)), ..crate::m1::target() };
            Lowered::new(&Plan::new(&build.graph, &target.planner), |_| &target).launches.swap_remove(0).0
        });
        assert!(first == second, "{} and {}", first.name, second.name);
    }
}

#[test]
fn no_product_is_too_long_for_the_watchdog() {
    // Operands of up to 4 GiB: a large result, long sums, and both.
    for [rows, depth, columns] in [[16_384; 3], [256, 1 << 22, 256], [1, 1 << 26, 8], [2048, 1 << 19, 2048]] {
        let mut build = Build::default();
        let [a, b] = [[rows, depth], [depth, columns]].map(|shape| build.value(F32, &shape, true));
        let product = build.matmul(&a, &b);
        build.hold(&product, true);
        for (source, launch) in launches_on_apple(&build) {
            let widest = launch.dispatches().map(|groups| groups.len()).max().unwrap();
            let work = widest.max(APPLE.cores) * launch.group_work;
            assert!(work <= 3 * APPLE.submission_work, "{} of depth {depth} takes {work} at once", source.name);
        }
    }
}

#[test]
fn odd_operands_are_padded_only_where_they_are_used_often() {
    for (rows, copies) in [(1001, 2), (100, 1), (8, 0)] {
        let mut build = Build::default();
        let [a, b] = [[rows, 3001], [3001, 1001]].map(|shape| build.value(F16, &shape, true));
        let product = build.matmul(&a, &b);
        build.hold(&product, true);
        assert_eq!(on_apple(&build).iter().filter(|source| source.name == "pad").count(), copies, "{rows} rows");
    }
}

#[test]
fn a_product_of_one_row_makes_that_row_unless_it_takes_the_place_of_its_input() {
    for (keeps_input, dispatches) in [(true, 1), (false, 2)] {
        let mut build = Build::default();
        let [x, weight] = [[1, 512], [512, 256]].map(|shape| build.value(F16, &shape, true));
        let most = build.reduce(Reducer::Max, &x, 1);
        let row = build.map(Func::Sub, &[&x, &broadcast(&most, &[1, 512])]);
        let product = build.matmul(&row, &weight);
        build.hold(&product, true);
        build.hold(&x, keeps_input);
        let sources = on_apple(&build);
        assert_eq!(sources.len(), dispatches);
        assert!(to_metal(&sources[0].wgsl).contains("threadgroup_barrier"));
    }
}

#[test]
fn attention_on_matrices_translates_to_metal() {
    let (mut build, shape) = (Build::default(), [2, 70, 2, 24]);
    let [query, key, value, gradient] = [(); 4].map(|()| build.random(F16, &shape));
    let statistics = build.random(F32, &[2, 70, 2, 3]);
    let scalars = Scalars::TYPES.map(|dtype| build.scalar(dtype, 0, &[]));
    for (op, inputs, outputs) in [
        (Fixed::Attention { dropout: true }, vec![&query, &key, &value], vec![(F16, shape), (F32, [2, 70, 2, 2])]),
        (
            Fixed::AttentionGradients { dropout: true },
            vec![&query, &key, &value, &gradient, &statistics],
            vec![(F16, shape); 3],
        ),
    ] {
        let operands: Vec<_> = inputs.into_iter().chain(&scalars).collect();
        build.fixed(op, &operands, &Vec::from_iter(outputs.iter().map(|(dtype, shape)| (*dtype, &shape[..]))));
    }
    let sources = on_apple(&build);
    assert_eq!(sources.len(), 3);
    for Source { name, wgsl, .. } in sources {
        let metal = to_metal(&wgsl);
        assert!(metal.contains("simdgroup_multiply_accumulate"), "{name}");
        assert!(metal.contains("simdgroup_barrier(metal::mem_flags::mem_threadgroup)"), "{name}");
    }
}

#[test]
fn a_split_product_is_added_up_beside_the_next_map_that_does_not_need_it() {
    let names = |is_needed: bool| {
        let mut build = Build::default();
        let [a, b, other] = [[32, 20_000], [20_000, 32], [600, 1024]].map(|shape| build.random(F32, &shape));
        let product = build.matmul(&a, &b);
        let first = Operand { layout: Layout::repeated(&[600, 1024]), ..product.clone() };
        let sum = build.map(Func::Add, &[&other, if is_needed { &first } else { &other }]);
        [product, sum].iter().for_each(|result| build.hold(result, true));
        Vec::from_iter(on_apple(&build).into_iter().skip(1).map(|source| source.name))
    };
    assert_eq!(names(false), ["matmul.combine + map.vec4"]);
    assert_eq!(names(true), ["matmul.combine", "map.vec4"]);
}

#[test]
fn the_gradients_of_attention_are_joined_with_no_copy_unless_one_is_needed_by_itself() {
    let dispatches = |is_held: bool| {
        let (mut build, shape) = (Build::default(), [2, 70, 2, 24]);
        let mut operands = Vec::from([(); 4].map(|()| build.random(F32, &shape)));
        operands.push(build.random(F32, &[2, 70, 2, 3]));
        operands.extend(Scalars::TYPES.map(|dtype| build.scalar(dtype, 0, &[])));
        let op = Fixed::AttentionGradients { dropout: false };
        let parts = build.fixed(op, &Vec::from_iter(&operands), &[(F32, &shape[..]); 3]);
        parts.iter().zip([false, is_held, false]).for_each(|(part, is_held)| build.hold(part, is_held));
        let joined = build.node(Op::Concat { axis: 2 }, &Vec::from_iter(&parts), F32, &[2, 70, 6, 24]);
        build.hold(&joined, true);
        on_apple(&build).len()
    };
    assert_eq!([dispatches(false), dispatches(true)], [2, 3]);
}
