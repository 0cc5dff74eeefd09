//! Writes a program's instructions as WGSL. Register `n` is the variable `rn`.

use tinsmith_graph::func::Func;
use tinsmith_graph::kernel::{Access, Expr, Program, Reg, Store, Walk};
use tinsmith_graph::op::Reducer;
use tinsmith_graph::{Class, DType, Encoding};

use super::address::{Addresses, Axes, addresses};
use super::binding::decode;
use super::shader::{ACCESS_WORK, Shader, scalar_type};

pub(super) const LANES: [&str; 4] = ["x", "y", "z", "w"];

/// The WGSL variables that say where in the domain a thread is.
#[derive(Clone, Copy)]
pub(super) enum Indices {
    /// One row-major index over the whole domain, which counts as group 0.
    Flat(&'static str),
    /// One for each group.
    Grouped([&'static str; 3]),
}

pub(super) struct Writer<'p> {
    program: &'p Program,
    indices: Indices,
    /// The group along which a thread takes four elements.
    wide_group: Option<usize>,
    /// For each register written so far, whether it is a `vec4`. One that is the same in all four lanes is not.
    pub wide: Vec<bool>,
}

impl<'p> Writer<'p> {
    pub fn new(program: &'p Program, indices: Indices, wide_group: Option<usize>) -> Self {
        Self { program, indices, wide_group, wide: vec![false; program.instrs.len()] }
    }

    /// Every instruction, and then every store.
    pub fn whole(&mut self, shader: &mut Shader<'_>) -> String {
        let mut out: String = (0..self.program.instrs.len()).map(|reg| self.define(shader, reg)).collect();
        out.extend(self.program.stores.iter().map(|store| self.store(shader, store)));
        out
    }

    pub fn define(&mut self, shader: &mut Shader<'_>, reg: Reg) -> String {
        format!("let r{reg} = {};\n", self.value(shader, reg))
    }

    pub fn type_of(&self, reg: Reg) -> String {
        let scalar = scalar_type(self.program.instrs[reg].class);
        if self.wide[reg] { format!("vec4<{scalar}>") } else { scalar.to_owned() }
    }

    /// One lane of a register.
    pub fn lane(&self, reg: Reg, lane: usize) -> String {
        if self.wide[reg] { format!("r{reg}.{}", LANES[lane]) } else { format!("r{reg}") }
    }

    /// The expression for a register whose operands are in scope.
    pub fn value(&mut self, shader: &mut Shader<'_>, reg: Reg) -> String {
        let instr = &self.program.instrs[reg];
        let (wide, value) = match &instr.expr {
            Expr::Arg(arg) => {
                (false, format!("bitcast<{}>({})", scalar_type(instr.class), shader.param_plus_arg(0, *arg)))
            }
            Expr::Load(Access { slot, dtype, walk }) => match self.addresses(shader, walk, instr.per_row) {
                Addresses::Vector(first) => (true, shader.load4(*slot, *dtype, &first)),
                at => lanes(at.differ(), |lane| shader.load(*slot, *dtype, &at.lane(lane))),
            },
            Expr::Position(walk) => {
                let at = self.addresses(shader, walk, instr.per_row);
                lanes(at.differ(), |lane| format!("bitcast<i32>({})", at.lane(lane)))
            }
            Expr::Gather { table, index, stride } => {
                let at = self.addresses(shader, &table.walk, instr.per_row);
                let step = shader.factor(*stride);
                let picked = |lane| format!("{} + u32({}) * {step}", at.lane(lane), self.lane(*index, lane));
                if matches!(at, Addresses::Vector(_)) && !self.wide[*index] && stride % 4 == 0 {
                    (true, shader.load4(table.slot, table.dtype, &picked(0)))
                } else {
                    lanes(at.differ() || self.wide[*index], |lane| shader.load(table.slot, table.dtype, &picked(lane)))
                }
            }
            Expr::Product => (self.wide_group.is_some(), "product".to_owned()),
            Expr::Apply(func, regs) => {
                match func {
                    Func::Check => shader.declare_check(),
                    Func::Commit => shader.declare_faulted(),
                    _ => {}
                }
                let class = self.program.instrs[regs[0]].class;
                let wide = instr.expr.operands().iter().any(|&operand| self.wide[operand]);
                let settle = instr.class == Class::Float && self.has_its_extreme_taken(reg);
                lanes(wide, |lane| {
                    let value = apply(*func, class, regs.map(|reg| self.lane(reg, lane)).each_ref().map(|s| &**s));
                    if settle { format!("settled({value})") } else { value }
                })
            }
            // The reducing kernel accumulates into the register itself.
            Expr::Reduce(..) => (self.wide[reg], format!("r{reg}")),
        };
        self.wide[reg] = wide;
        value
    }

    /// Such a value must be the same in every pass: less the row's maximum, it must not be above zero by the
    /// rounding that a fused multiply-add would skip.
    fn has_its_extreme_taken(&self, reg: Reg) -> bool {
        let mut exprs = self.program.instrs.iter().map(|instr| &instr.expr);
        exprs.any(|expr| matches!(expr, &Expr::Reduce(Reducer::Max | Reducer::Min, operand) if operand == reg))
    }

    pub fn store(&self, shader: &mut Shader<'_>, store: &Store) -> String {
        let Access { slot, dtype, ref walk } = store.to;
        match self.addresses(shader, walk, store.per_row) {
            Addresses::Same(at) => shader.store(slot, dtype, &at, &self.lane(store.value, 0)),
            Addresses::Vector(first) => shader.store4(slot, dtype, &first, &format!("vec4(r{})", store.value)),
            Addresses::Each(at) => {
                (0..4).map(|lane| shader.store(slot, dtype, &at[lane], &self.lane(store.value, lane))).collect()
            }
        }
    }

    fn addresses(&self, shader: &mut Shader<'_>, walk: &Walk, per_row: bool) -> Addresses {
        let domain = &self.program.domain;
        let groups = match self.indices {
            Indices::Flat(index) => {
                let shape: Vec<usize> = domain.iter().flatten().copied().collect();
                let strides: Vec<isize> = walk.strides.iter().flatten().copied().collect();
                vec![Axes::new(index, &shape, &strides)]
            }
            Indices::Grouped(indices) => (0..3)
                .map(|group| match group {
                    1 if per_row => Axes::new(indices[1], &[], &[]),
                    _ => Axes::new(indices[group], &domain[group], &walk.strides[group]),
                })
                .collect(),
        };
        addresses(shader, walk.offset, walk.shift, &groups, self.wide_group)
    }
}

impl Addresses {
    fn differ(&self) -> bool {
        !matches!(self, Self::Same(_))
    }

    fn lane(&self, lane: usize) -> String {
        match self {
            Self::Same(at) => at.clone(),
            Self::Vector(first) => format!("{first} + {lane}u"),
            Self::Each(at) => at[lane].clone(),
        }
    }
}

fn lanes(wide: bool, mut lane: impl FnMut(usize) -> String) -> (bool, String) {
    (wide, if wide { format!("vec4({})", [0, 1, 2, 3].map(lane).join(", ")) } else { lane(0) })
}

/// A rough cost of running the program over its domain, in floating-point operations.
pub(super) fn work(program: &Program) -> usize {
    let loads = program.instrs.iter().filter(|instr| matches!(instr.expr, Expr::Load(_) | Expr::Gather { .. })).count();
    let each = (loads + program.stores.len()) * ACCESS_WORK + 8 * program.instrs.len();
    program.sizes().iter().product::<usize>().saturating_mul(each)
}

/// About how many instructions one element of the program takes.
pub(super) fn length(program: &Program) -> usize {
    use Func::*;
    let each = program.instrs.iter().map(|instr| match instr.expr {
        Expr::Apply(Erf | Pow | Sin | Cos | Tanh | Expm1 | Log1p, _) => 30,
        Expr::Apply(Random | Sigmoid | Exp | Log | Div | Rem, _) => 12,
        Expr::Apply(Min | Max | Sqrt | Rsqrt | Eq | Ne | Lt | Le, _) | Expr::Gather { .. } => 4,
        Expr::Apply(..) | Expr::Load(_) | Expr::Position(_) | Expr::Reduce(..) => 1,
        Expr::Arg(_) | Expr::Product => 0,
    });
    each.sum()
}

/// `func` of scalars, the first of which is of `class`. The named functions are in `functions.wgsl`.
pub(super) fn apply(func: Func, class: Class, [a, b, c]: [&str; 3]) -> String {
    use Func::*;
    let float = class == Class::Float;
    let call = |name: &str| format!("{name}({})", [a, b, c][..func.arity()].join(", "));
    let by_class = |of_floats: &str, of_ints: &str| call(if float { of_floats } else { of_ints });
    let unsigned = class == Class::Uint;
    let compare = |sign: &str| match class {
        Class::Float => format!("(ordered({a}, {b}) & ({a} {sign} {b}))"),
        Class::Uint => format!("(bitcast<u32>({a}) {sign} bitcast<u32>({b}))"),
        Class::Int | Class::Bool => format!("({a} {sign} {b})"),
    };
    match func {
        Copy => a.to_owned(),
        Cast(to) => cast(class, to, a),
        Abs if unsigned => a.to_owned(),
        Sign if unsigned => format!("i32({a} != 0)"),
        Div if unsigned => call("uint_div"),
        Rem if unsigned => call("uint_rem"),
        Min if unsigned => call("uint_min"),
        Max if unsigned => call("uint_max"),
        ShiftRight if unsigned => call("uint_shift_right"),
        Neg => by_class("-", "int_neg"),
        Abs => by_class("abs", "int_abs"),
        Sign if float => call("float_sign"),
        Sign => format!("clamp({a}, -1, 1)"),
        Add => format!("({a} + {b})"),
        Sub => format!("({a} - {b})"),
        Mul => format!("({a} * {b})"),
        Div => by_class("float_div", "int_div"),
        Rem => by_class("float_rem", "int_rem"),
        Min => by_class("float_min", "min"),
        Max => by_class("float_max", "max"),
        Floor => call("floor"),
        Ceil => call("ceil"),
        Round => call("round"),
        Sqrt => call("float_sqrt"),
        Rsqrt => call("float_rsqrt"),
        Exp => call("float_exp"),
        Expm1 => call("float_expm1"),
        Log => call("float_log"),
        Log1p => call("float_log1p"),
        Sin => call("float_sin"),
        Cos => call("float_cos"),
        Tanh => call("float_tanh"),
        Sigmoid => call("float_sigmoid"),
        Erf => call("float_erf"),
        Pow => call("float_pow"),
        IsNan => format!("i32(is_nan({a}))"),
        IsFinite => format!("i32(is_finite({a}))"),
        Eq => format!("i32({})", compare("==")),
        Ne => format!("i32(!{})", compare("==")),
        Lt => format!("i32({})", compare("<")),
        Le => format!("i32({})", compare("<=")),
        Not => format!("i32({a} == 0)"),
        And => format!("({a} & {b})"),
        Or => format!("({a} | {b})"),
        Xor => format!("({a} ^ {b})"),
        ShiftLeft => call("shift_left"),
        ShiftRight => call("int_shift_right"),
        Select => format!("select({c}, {b}, {a} != 0)"),
        Random => call("random"),
        Check => call("check"),
        Commit => format!("select({a}, {b}, faulted())"),
    }
}

/// As [`DType::cast`].
fn cast(from: Class, to: DType, value: &str) -> String {
    let float = if from == Class::Uint { format!("f32(bitcast<u32>({value}))") } else { format!("f32({value})") };
    let (least, most) = to.range().into_inner();
    match (to.class(), from) {
        (Class::Float, _) => match to.encoding() {
            Encoding::Half => format!("round_to_half({float})"),
            Encoding::BFloat => format!("bitcast<f32>(bfloat_bits({float}) << 16u)"),
            _ => float,
        },
        (Class::Bool, Class::Float) => format!("i32(magnitude_bits({value}) != 0u)"),
        (Class::Bool, _) => format!("i32({value} != 0)"),
        (Class::Uint, Class::Float) => format!("float_to_uint({value})"),
        (Class::Int, Class::Float) if to.is_narrow() => format!("clamp(float_to_int({value}), {least}, {most})"),
        (Class::Int, Class::Float) => format!("float_to_int({value})"),
        _ if to.is_narrow() => decode(to.encoding(), &format!("bitcast<u32>({value})")),
        _ => format!("i32({value})"),
    }
}
