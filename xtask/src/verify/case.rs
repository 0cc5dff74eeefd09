//! A case: some inputs, and a function of them that every device must agree on.

use tinsmith_tensor::{DType, Result, Tensor};

use super::compare::Measure;
use super::input::{Input, View};

pub type Function = dyn Fn(&[Tensor]) -> Result<Vec<Tensor>> + Send + Sync;

pub struct Case {
    /// Its row in the table.
    pub kernel: String,
    detail: String,
    pub inputs: Vec<Input>,
    pub function: Box<Function>,
    /// The highest order of gradient to check.
    pub order: usize,
    pub differences: bool,
    pub measure: Measure,
    pub reach: Reach,
    pub in_windows: bool,
    pub long: bool,
}

/// How many of the GPU's configurations run a case without `--long`. Each includes the one before.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Reach {
    None,
    Native,
    Profiles,
    Unfused,
}

/// What a case's closure returns: a tensor, or several.
pub trait Outputs {
    fn into_vec(self) -> Vec<Tensor>;
}

impl Outputs for Tensor {
    fn into_vec(self) -> Vec<Tensor> {
        vec![self]
    }
}

impl Outputs for Vec<Tensor> {
    fn into_vec(self) -> Vec<Tensor> {
        self
    }
}

impl<const N: usize> Outputs for [Tensor; N] {
    fn into_vec(self) -> Vec<Tensor> {
        self.into()
    }
}

/// The least precise float type among the inputs, or `F32`.
pub fn coarsest_float(inputs: &[Input]) -> DType {
    let floats = inputs.iter().map(|input| input.dtype).filter(|dtype| dtype.is_float());
    floats.max_by(|a, b| a.epsilon().total_cmp(&b.epsilon())).unwrap_or(DType::F32)
}

#[derive(Default)]
pub struct Cases(pub Vec<Case>);

impl Cases {
    /// Adds a case that checks values and first gradients. `name` is the kernel, or `kernel: what is special here`.
    pub fn add<const N: usize, O: Outputs>(
        &mut self,
        name: impl AsRef<str>,
        inputs: [Input; N],
        function: impl Fn([&Tensor; N]) -> Result<O> + Send + Sync + 'static,
    ) -> &mut Case {
        let function = move |inputs: &[Tensor]| function(std::array::from_fn(|index| &inputs[index])).map(O::into_vec);
        self.add_many(name.as_ref(), inputs.into(), Box::new(function))
    }

    /// As [`add`](Self::add), for any number of inputs.
    pub fn add_many(&mut self, name: &str, inputs: Vec<Input>, function: Box<Function>) -> &mut Case {
        let (kernel, detail) = name.split_once(": ").unwrap_or((name, ""));
        // Narrow floats have tolerances of their own, and so rows of their own.
        let coarsest = coarsest_float(&inputs);
        self.0.push_mut(Case {
            kernel: if coarsest.is_narrow() { format!("{kernel} {coarsest}") } else { kernel.into() },
            detail: detail.into(),
            inputs,
            function,
            order: 1,
            // A cast to a narrow float rounds a small step away.
            differences: !coarsest.is_narrow(),
            measure: Measure::Typical(0.0),
            reach: Reach::Profiles,
            in_windows: false,
            long: false,
        })
    }
}

impl Case {
    /// Checks no gradient.
    pub fn values_only(&mut self) -> &mut Self {
        self.order = 0;
        self
    }

    /// Checks the gradient of the gradient too.
    pub fn second_order(&mut self) -> &mut Self {
        self.order = 2;
        self
    }

    /// The inputs sit on a kink, where the gradient is a convention and finite differences say nothing.
    pub fn at_kinks(&mut self) -> &mut Self {
        self.differences = false;
        self
    }

    /// How the values' errors are measured. Gradients are always measured against their typical size.
    pub fn measured(&mut self, measure: Measure) -> &mut Self {
        self.measure = measure;
        self
    }

    /// The values must be exactly the reference's.
    pub fn exact(&mut self) -> &mut Self {
        self.measured(Measure::Exact)
    }

    /// A GPU's limits and features make no difference to it that other cases do not show.
    pub fn native_only(&mut self) -> &mut Self {
        self.reach = Reach::Native;
        self
    }

    /// It is there for the planner, which the CPU shows as well, so the GPU runs it only with `--long`.
    pub fn for_the_planner(&mut self) -> &mut Self {
        self.reach = Reach::None;
        self
    }

    /// Runs it on the GPU with fusion off too.
    pub fn also_unfused(&mut self) -> &mut Self {
        self.reach = Reach::Unfused;
        self
    }

    /// Runs it on a GPU whose bindings are smaller than its tensors, and on no other without `--long`.
    pub fn in_windows(&mut self) -> &mut Self {
        self.in_windows = true;
        self.for_the_planner()
    }

    /// Runs it only with `--long`.
    pub fn long(&mut self) -> &mut Self {
        self.long = true;
        self
    }

    pub fn name(&self) -> String {
        let describe = |input: &Input| match input.view {
            View::Packed => format!(" {}{:?}", input.dtype, input.shape),
            view => format!(" {}{:?} {view:?}", input.dtype, input.shape).to_lowercase(),
        };
        let gap = if self.detail.is_empty() { "" } else { " " };
        format!("{}:{gap}{}{}", self.kernel, self.detail, self.inputs.iter().take(4).map(describe).collect::<String>())
    }

    pub fn elements(&self) -> usize {
        self.inputs.iter().map(|input| input.shape.iter().product::<usize>()).sum()
    }
}
