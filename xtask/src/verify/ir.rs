//! Questions about naga's form of a shader, which the checks of shaders share.

use naga::valid::{FunctionInfo, ModuleInfo};
use naga::{CooperativeData, Expression, Function, Handle, Module, Statement, TypeInner};

/// A function, with the types of its expressions.
#[derive(Clone, Copy)]
pub struct Body<'m> {
    pub module: &'m Module,
    pub function: &'m Function,
    info: &'m FunctionInfo,
}

/// Every function and entry point.
pub fn bodies<'m>(module: &'m Module, info: &'m ModuleInfo) -> impl Iterator<Item = Body<'m>> {
    let functions = module.functions.iter().map(|(handle, function)| (function, &info[handle]));
    let entries = module.entry_points.iter().enumerate().map(|(at, point)| (&point.function, info.get_entry_point(at)));
    functions.chain(entries).map(move |(function, info)| Body { module, function, info })
}

pub fn uses_matrices(module: &Module) -> bool {
    module.types.iter().any(|(_, ty)| matches!(ty.inner, TypeInner::CooperativeMatrix { .. }))
}

impl<'m> Body<'m> {
    pub fn expression(self, handle: Handle<Expression>) -> &'m Expression {
        &self.function.expressions[handle]
    }

    pub fn type_of(self, handle: Handle<Expression>) -> &'m TypeInner {
        self.info[handle].ty.inner_with(&self.module.types)
    }

    /// The type that an expression points at, or else its own.
    pub fn target_of(self, handle: Handle<Expression>) -> TypeInner {
        let ty = self.type_of(handle);
        ty.pointer_base_type().map_or_else(|| ty.clone(), |base| base.inner_with(&self.module.types).clone())
    }

    /// The value of a constant scalar.
    pub fn constant(self, handle: Handle<Expression>) -> Option<naga::Literal> {
        let expression = match *self.expression(handle) {
            Expression::Constant(constant) => &self.module.global_expressions[self.module.constants[constant].init],
            Expression::Splat { value, .. } => return self.constant(value),
            ref other => other,
        };
        if let Expression::Literal(literal) = *expression { Some(literal) } else { None }
    }

    pub fn any_statement(self, mut test: impl FnMut(&Statement) -> bool) -> bool {
        naga::proc::any_statement(&self.function.body, &mut test)
    }

    /// Each load and store of a cooperative matrix, with the matrix's rows.
    pub fn matrix_accesses(self) -> Vec<(CooperativeData, u32)> {
        let mut accesses = Vec::new();
        for (_, expression) in self.function.expressions.iter() {
            if let Expression::CooperativeLoad { data, rows, .. } = *expression {
                accesses.push((data, rows as u32));
            }
        }
        self.any_statement(|statement| {
            if let Statement::CooperativeStore { target, data } = *statement
                && let TypeInner::CooperativeMatrix { rows, .. } = *self.type_of(target)
            {
                accesses.push((data, rows as u32));
            }
            false
        });
        accesses
    }
}
