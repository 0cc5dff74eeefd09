//! What naga accepts and Vulkan runs, but Metal would refuse or get wrong.

use naga::valid::ModuleInfo;
use naga::{
    AddressSpace, Barrier, BinaryOperator, Binding, BuiltIn, CooperativeSize, Expression, GatherMode, Handle, Literal,
    MathFunction, Module, ScalarKind, Statement, TypeInner,
};

use super::ir::{self, Body};

const M1_WORKGROUP_BYTES: u32 = 32 << 10;
/// Metal rounds each workgroup variable up to a multiple of this.
const WORKGROUP_ROUNDING: u32 = 16;

type Rule = fn(Body) -> bool;

/// Each test says whether a function breaks the rule.
const EVERYWHERE: [(Rule, &str); 5] = [
    (calls_a_narrow_builtin, "calls a built-in tanh, pow or trigonometric function, which fast math gets wrong"),
    (tests_for_nan_by_arithmetic, "tests for NaN or infinity in a way that fast math may fold: test the bits"),
    (spells_out_a_special_value, "makes NaN or infinity from a constant, which fast math may take as undefined"),
    (assumes_a_subgroup, "uses subgroups without matrices, and so without a width that was measured"),
    (applies_an_operator_to_matrices, "applies an operator to a cooperative matrix, and Metal has none"),
];

/// Other GPUs are given shaders that break these.
const ON_M1: [(Rule, &str); 3] = [
    (stores_part_of_a_shared_vector, "stores part of a vector that threads share, which may undo another's store"),
    (has_large_matrices, "has 16×16 matrices, and Metal has only 8×8"),
    (points_matrices_at_vectors, "loads or stores a matrix through a pointer that is not to a scalar"),
];

/// Names every rule that the shader breaks. `as_m1` says that an Apple GPU would be given it.
pub fn check(module: &Module, info: &ModuleInfo, as_m1: bool) -> Result<(), String> {
    let mut broken = Vec::new();
    for body in ir::bodies(module, info) {
        let rules = EVERYWHERE.iter().chain(ON_M1.iter().filter(|_| as_m1));
        let name = body.function.name.as_deref().unwrap_or_default();
        broken.extend(rules.filter(|(breaks, _)| breaks(body)).map(|(_, what)| format!("`{name}` {what}")));
    }
    let bytes = workgroup_bytes(module, info);
    if as_m1 && bytes > M1_WORKGROUP_BYTES {
        broken.push(format!("it takes {bytes} bytes of workgroup memory, and an M1 has {M1_WORKGROUP_BYTES}"));
    }
    if broken.is_empty() { Ok(()) } else { Err(broken.join("; ")) }
}

fn workgroup_bytes(module: &Module, info: &ModuleInfo) -> u32 {
    let used = module.global_variables.iter().filter(|&(handle, variable)| {
        variable.space == AddressSpace::WorkGroup && !info.get_entry_point(0)[handle].is_empty()
    });
    let sizes = used.map(|(_, variable)| module.types[variable.ty].inner.size(module.to_ctx()));
    sizes.map(|size| size.next_multiple_of(WORKGROUP_ROUNDING)).sum()
}

fn any_expression(body: Body, test: impl Fn(&Expression) -> bool) -> bool {
    body.function.expressions.iter().any(|(_, expression)| test(expression))
}

/// `functions.wgsl` builds its own from `exp`, `log` and series, so no call needs to be told from a guarded one.
fn calls_a_narrow_builtin(body: Body) -> bool {
    use MathFunction::{Cos, Cosh, Pow, Sin, Sinh, Tan, Tanh};
    any_expression(body, |e| matches!(e, Expression::Math { fun: Tanh | Sinh | Cosh | Pow | Sin | Cos | Tan, .. }))
}

/// A float compared with itself, unless `ordered` has looked at its bits; or compared with the largest float.
fn tests_for_nan_by_arithmetic(body: Body) -> bool {
    use BinaryOperator::{Equal, Greater, GreaterEqual, Less, LessEqual, NotEqual};
    let is_guarded = |value| {
        body.any_statement(|statement| {
            matches!(statement, Statement::Call { function, arguments, .. }
                if body.module.functions[*function].name.as_deref() == Some("ordered")
                    && arguments.iter().all(|&argument| same(body, argument, value)))
        })
    };
    let is_largest = |value| matches!(body.constant(value), Some(Literal::F32(x)) if x.abs() >= 3.4e38);
    any_expression(body, |expression| match *expression {
        Expression::Binary { op: Equal | NotEqual | Less | LessEqual | Greater | GreaterEqual, left, right } => {
            body.type_of(left).scalar_kind() == Some(ScalarKind::Float)
                && (same(body, left, right) && !is_guarded(left) || is_largest(left) || is_largest(right))
        }
        _ => false,
    })
}

/// Whether two expressions spell the same value. One that `let` has named may be from before a store.
fn same(body: Body, a: Handle<Expression>, b: Handle<Expression>) -> bool {
    use Expression::{Access, AccessIndex, Load};
    match (body.expression(a), body.expression(b)) {
        _ if a == b => true,
        _ if [a, b].iter().any(|handle| body.function.named_expressions.contains_key(handle)) => false,
        (&Load { pointer: a }, &Load { pointer: b }) => same(body, a, b),
        (&Access { base: a, index: i }, &Access { base: b, index: j }) => same(body, a, b) && same(body, i, j),
        (&AccessIndex { base: a, index: i }, &AccessIndex { base: b, index: j }) => same(body, a, b) && i == j,
        (a, b) => a == b,
    }
}

fn spells_out_a_special_value(body: Body) -> bool {
    const EXPONENT: u32 = 0x7f80_0000;
    any_expression(body, |expression| match *expression {
        Expression::Bitcast { expr, ty } if body.module.types[ty].inner.scalar_kind() == Some(ScalarKind::Float) => {
            match body.constant(expr) {
                Some(Literal::U32(bits)) => bits & EXPONENT == EXPONENT,
                Some(Literal::I32(bits)) => bits.cast_unsigned() & EXPONENT == EXPONENT,
                _ => false,
            }
        }
        _ => false,
    })
}

fn stores_part_of_a_shared_vector(body: Body) -> bool {
    body.any_statement(|statement| {
        let Statement::Store { pointer, .. } = *statement else { return false };
        let (Expression::Access { base, .. } | Expression::AccessIndex { base, .. }) = *body.expression(pointer) else {
            return false;
        };
        matches!(body.type_of(base).pointer_space(), Some(AddressSpace::WorkGroup | AddressSpace::Storage { .. }))
            && matches!(body.target_of(base), TypeInner::Vector { .. })
    })
}

/// Metal does not say how wide a subgroup is. The self-test of the matrices measures it, and the self-tests of the
/// kernels that add up by `subgroupShuffleXor` confirm it.
fn assumes_a_subgroup(body: Body) -> bool {
    use BuiltIn::{NumSubgroups, SubgroupId, SubgroupInvocationId, SubgroupSize};
    let takes_one = body.function.arguments.iter().any(|argument| {
        matches!(
            argument.binding,
            Some(Binding::BuiltIn(NumSubgroups | SubgroupId | SubgroupInvocationId | SubgroupSize))
        )
    });
    let operates = body.any_statement(|statement| match statement {
        Statement::SubgroupGather { mode: GatherMode::ShuffleXor(_), .. } => false,
        Statement::SubgroupBallot { .. }
        | Statement::SubgroupBallotFindBit { .. }
        | Statement::SubgroupGather { .. }
        | Statement::SubgroupCollectiveOperation { .. } => true,
        Statement::ControlBarrier(barrier) | Statement::MemoryBarrier(barrier) => barrier.contains(Barrier::SUB_GROUP),
        _ => false,
    });
    (takes_one || operates) && !ir::uses_matrices(body.module)
}

fn applies_an_operator_to_matrices(body: Body) -> bool {
    let is_matrix = |handle| matches!(body.type_of(handle), TypeInner::CooperativeMatrix { .. });
    any_expression(
        body,
        |e| matches!(*e, Expression::Binary { left, right, .. } if is_matrix(left) || is_matrix(right)),
    )
}

fn has_large_matrices(body: Body) -> bool {
    body.function.expressions.iter().any(|(handle, _)| {
        matches!(body.type_of(handle), TypeInner::CooperativeMatrix { rows: CooperativeSize::Sixteen, .. })
    })
}

fn points_matrices_at_vectors(body: Body) -> bool {
    body.matrix_accesses().iter().any(|(data, _)| !matches!(body.target_of(data.pointer), TypeInner::Scalar(_)))
}

#[cfg(test)]
mod tests {
    use naga::valid::{Capabilities, ValidationFlags, Validator};

    use super::*;

    fn verdict(declarations: &str, body: &str, as_m1: bool) -> Result<(), String> {
        let wgsl = format!(
            "enable wgpu_cooperative_matrix;
            @group(0) @binding(0) var<storage, read_write> x: array<f32>;
            @group(0) @binding(1) var<storage, read_write> stored: array<vec4<f32>>;
            var<workgroup> scalars: array<f32, 256>;
            var<workgroup> vectors: array<vec4<f32>, 64>;
            fn ordered(a: f32, b: f32) -> bool {{ return max(bitcast<u32>(a), bitcast<u32>(b)) <= 0x7f800000u; }}
            {declarations}
            @compute @workgroup_size(64)
            fn main(@builtin(local_invocation_index) i: u32) {{ let a = x[0]; var v = stored[0]; {body} }}"
        );
        let module = naga::front::wgsl::parse_str(&wgsl).unwrap_or_else(|e| panic!("{}", e.emit_to_string(&wgsl)));
        check(&module, &Validator::new(ValidationFlags::all(), Capabilities::all()).validate(&module).unwrap(), as_m1)
    }

    /// Each of the `wrong` statements breaks the rule with these words, and the `right` ones break none.
    fn assert_rule(words: &str, wrong: &[&str], right: &[&str]) {
        for body in wrong {
            assert!(verdict("", body, true).is_err_and(|why| why.contains(words) && !why.contains(';')), "{body}");
        }
        right.iter().for_each(|body| assert_eq!(verdict("", body, true), Ok(()), "{body}"));
    }

    #[test]
    fn functions_that_fast_math_spoils_are_found() {
        assert_rule("tanh", &["x[i] = tanh(a);", "v = pow(v, v);", "x[i] = sin(a);"], &["x[i] = exp(-abs(a));"]);
    }

    #[test]
    fn tests_that_fast_math_folds_are_found() {
        assert_rule(
            "may fold",
            &[
                "if a != a {}",
                "if x[i] == x[i] {}",
                "if any(v != v) {}",
                "if v.x >= v.x {}",
                "if abs(a) > 3.4028e38 {}",
            ],
            &["if ordered(a, a) & (a == a) {}", "if x[i] == x[i + 1u] {}", "if v.x < v.y {}", "if i == i {}"],
        );
        assert_rule(
            "from a constant",
            &["x[i] = bitcast<f32>(0xff800000u);", "v = bitcast<vec4<f32>>(vec4(0x7fc00000i));"],
            &["x[i] = bitcast<f32>(0x3f800000u);", "x[i] = bitcast<f32>(i | 0x7f800000u);"],
        );
    }

    #[test]
    fn stores_to_part_of_a_shared_vector_are_found() {
        let wrong = ["vectors[i].x = a;", "stored[i / 4u][i % 4u] = a;", "if (i > 0u) { stored[i].w += a; }"];
        assert_rule("part of a vector", &wrong, &["v.x = a; vectors[i] = v;", "scalars[i] = stored[i].x;"]);
    }

    const LOAD: &str = "var m = coopLoadT<coop_mat8x8<f32, C>>(&scalars[0], 8u);";

    #[test]
    fn subgroups_are_allowed_only_beside_matrices() {
        let uses = ["x[i] = subgroupAdd(a);", "x[i] = subgroupShuffle(a, 31u);", "subgroupBarrier();"];
        assert_rule("subgroups", &uses, &[&format!("{LOAD} {}", uses.concat()), "x[i] = subgroupShuffleXor(a, 1u);"]);
        let entry = "@compute @workgroup_size(64) fn other(@builtin(subgroup_id) id: u32) { x[id] = 0.0; }";
        assert!(verdict(entry, "", false).is_err_and(|why| why.contains("`other` uses subgroups")));
    }

    #[test]
    fn matrices_that_metal_lacks_are_found() {
        let stored = |matrix| format!("{LOAD} coopStoreT({matrix}, &scalars[0], 8u);");
        assert_rule("operator", &[&stored("m + m"), &stored("m * a")], &[&stored("m")]);
        let large = "coopStoreT(coop_mat16x16<f32, C>(), &scalars[0], 16u);";
        let through_vectors = "let m = coopLoadT<coop_mat8x8<f32, C>>(&vectors[0], 2u);";
        assert_rule("16×16", &[large], &[]);
        assert_rule("not to a scalar", &[through_vectors], &[]);
        assert_eq!(verdict("", &[large, through_vectors].concat(), false), Ok(()));
    }

    #[test]
    fn workgroup_memory_is_counted_as_metal_rounds_it() {
        let with = |words: u32, as_m1| {
            let declarations = format!("var<workgroup> most: array<u32, {words}>; var<workgroup> flag: u32;");
            verdict(&declarations, "most[i] = flag;", as_m1)
        };
        assert_eq!(with(8188, true), Ok(()));
        // 32,760 bytes in all, before rounding.
        assert!(with(8189, true).is_err_and(|why| why.contains("32784 bytes")));
        assert_eq!(with(8189, false), Ok(()));
    }
}
