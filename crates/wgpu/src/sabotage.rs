//! Spoils shaders as a faulty driver might, to test the safeguards.

use crate::lower::{Form, Source};
use crate::self_test::{Case, Family};

/// Internal: which shaders to spoil, and how.
#[derive(Clone, Copy, Debug)]
pub struct Sabotage {
    /// The kernels to spoil.
    pub family: Family,
    /// This form is spoilt, and those before it.
    pub through: Form,
    /// If so, the shaders compile and add 1 to all that they store. If not, they do not compile.
    pub compiles: bool,
}

impl Sabotage {
    /// `cases` speak for the shader's step.
    pub(crate) fn spoil(&self, source: &mut Source, cases: &[Case]) {
        if !cases.iter().any(|case| case.subject.family() == self.family && case.form <= self.through) {
            return;
        }
        if !self.compiles {
            return source.wgsl.insert_str(0, "an_injected_mistake;\n");
        }
        let spoil = |line: &str| match line.starts_with("fn store") && line.contains("value:") {
            true => line.replacen("value:", "right:", 1).replacen('{', "{ let value = right + 1;", 1) + "\n",
            false => format!("{line}\n"),
        };
        source.wgsl = source.wgsl.lines().map(spoil).collect();
    }
}
