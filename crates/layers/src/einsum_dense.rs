//! A dense layer for any contraction.

use tinsmith_formats::configured;
use tinsmith_tensor::{Error, ErrorKind, Param, Random, Result, Tensor, einsum_labels, impl_module, watch};

use crate::layer::built;
use crate::options::{known_sizes, options, require};
use crate::regularizer::{WeightOptions, regularizer_options};
use crate::spec::impl_spec;
use crate::{Activation, Context, Initializer, Layer, Setup, next_seed};

/// `activation(einsum(equation, x, kernel) + bias)`. As in Keras, it does not pass a mask on.
///
/// ```
/// use tinsmith_layers::tensor::Module;
/// use tinsmith_layers::{ANY, EinsumDense, Layer};
///
/// let heads = EinsumDense::new("abc,cde->abde", [ANY, 4, 8]).bias_axes("de").build_for([10, 32])?;
/// assert_eq!(heads.params()[0].value().shape(), [32, 4, 8]);
/// # Ok::<(), tinsmith_layers::tensor::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct EinsumDense {
    equation: String,
    output_shape: Vec<Option<usize>>,
    bias_axes: Option<String>,
    activation: Activation,
    kernel_initializer: Initializer,
    bias_initializer: Initializer,
    kernel_rules: WeightOptions,
    bias_rules: WeightOptions,
    kernel: Option<Param>,
    bias: Option<Param>,
}

impl_module!(EinsumDense { kernel, bias });

impl EinsumDense {
    /// `output_shape` leaves out the batch axis and those that `...` stands for. A size that follows the input's may be
    /// [`ANY`](crate::ANY).
    pub fn new(equation: impl Into<String>, output_shape: impl AsRef<[usize]>) -> Self {
        Self {
            equation: equation.into(),
            output_shape: known_sizes(output_shape.as_ref()),
            bias_axes: None,
            activation: Activation::Linear,
            kernel_initializer: Initializer::GlorotUniform,
            bias_initializer: Initializer::Zeros,
            kernel_rules: WeightOptions::default(),
            bias_rules: WeightOptions::default(),
            kernel: None,
            bias: None,
        }
    }

    /// The output's letters along which there is a bias. By default there is none.
    #[must_use]
    pub fn bias_axes(self, letters: impl Into<String>) -> Self {
        Self { bias_axes: Some(letters.into()), ..self }
    }

    options! {
        /// What to apply to the output. By default, nothing.
        activation: Activation => activation;
        /// How the kernel starts. By default, [`Initializer::GlorotUniform`].
        kernel_initializer: Initializer => kernel_initializer;
        /// How the bias starts. By default, as zeros.
        bias_initializer: Initializer => bias_initializer;
    }
    regularizer_options! {
        "the kernel": kernel_regularizer, kernel_constraint => kernel_rules;
        "the bias": bias_regularizer, bias_constraint => bias_rules;
    }

    fn create(&mut self, setup: &mut Setup) -> Result<()> {
        let equation = self.equation.as_str();
        let bad = |option: &str, rule: &str| Error::new(ErrorKind::Argument, option, format!("`{equation}`: {rule}"));
        let terms = equation.split_once("->").and_then(|(left, output)| Some((left.split_once(',')?, output)));
        let ((input, kernel), output) = terms.ok_or_else(|| bad("equation", "it must be `input,kernel->output`"))?;
        let rank = setup.input_shape().len() + 1;
        let letters = labels(input, 0).ok_or_else(|| bad("equation", "each term must be letters that differ"))?;
        let elided = rank.saturating_sub(letters.len());
        let input = labels(input, elided).filter(|labels| labels.len() == rank);
        let input = input.ok_or_else(|| bad("equation", &format!("its first term does not fit {rank} axes")))?;
        let (kernel, output) = (labels(kernel, 0).zip(labels(output, elided)))
            .ok_or_else(|| bad("equation", "each term must be letters that differ"))?;

        let given: Vec<_> = output.iter().skip(1).filter(|&&label| label >= 0).collect();
        let rule = format_args!("it must have {} sizes for `{equation}`", given.len());
        require(given.len() == self.output_shape.len(), "output_shape", rule)?;
        let sample = setup.input_shape().to_vec();
        let size = |label: &i32| {
            let asked = given.iter().position(|other| *other == label).and_then(|at| self.output_shape[at]);
            match (asked, input[1..].iter().position(|other| other == label).map(|axis| sample[axis])) {
                (Some(asked), Some(found)) if asked != found => Err(bad("output_shape", "it does not fit the input")),
                (asked, found) => asked.or(found).ok_or_else(|| bad("output_shape", "a weight's axis has no size")),
            }
        };
        output.iter().skip(1).try_for_each(|label| size(label).map(drop))?;
        let shape = kernel.iter().map(size).collect::<Result<Vec<_>>>()?;
        // Drawn as the matrix that it stands for, or the initializer would take the first axes for a window.
        let (outputs, inputs): (Vec<_>, Vec<_>) = kernel.iter().partition(|label| output.contains(label));
        let count = |labels: &[i32]| {
            Result::<_>::Ok(Tensor::zeros(labels.iter().map(size).collect::<Result<Vec<_>>>()?)?.size())
        };
        let matrix =
            self.kernel_initializer.sample([count(&inputs)?, count(&outputs)?], &mut Random::new(next_seed()))?;
        let kernel = self.kernel_rules.on(Param::new(matrix.reshape(shape)?)?)?;

        if let Some(letters) = &self.bias_axes {
            let axes = labels(letters, 0).filter(|axes| axes.iter().all(|axis| output.contains(axis)));
            let axes = axes.ok_or_else(|| bad("bias_axes", "they must be letters of the output"))?;
            let spanned = output.iter().skip_while(|label| !axes.contains(label));
            let shape = spanned.map(|label| if axes.contains(label) { size(label) } else { Ok(1) });
            let bias = setup.weight(shape.collect::<Result<Vec<_>>>()?, self.bias_initializer)?;
            self.bias = Some(self.bias_rules.on(bias)?);
        }
        self.kernel = Some(kernel);
        Ok(())
    }
}

/// The labels of a term in which `...` stands for `elided` axes, unless it is malformed or repeats a letter.
fn labels(term: &str, elided: usize) -> Option<Vec<i32>> {
    einsum_labels(term, elided).filter(|labels| (0..labels.len()).all(|at| !labels[..at].contains(&labels[at])))
}

configured! {
    EinsumDense as "keras.layers.EinsumDense", from Self::new("", [0]);
    required { equation, output_shape }
    optional {
        bias_axes, activation, kernel_initializer, bias_initializer,
        kernel_regularizer: kernel_rules.regularizer, kernel_constraint: kernel_rules.constraint,
        bias_regularizer: bias_rules.regularizer, bias_constraint: bias_rules.constraint,
    }
    only { quantization_config: null }
}

impl Layer for EinsumDense {
    impl_spec!();

    fn set_up(&mut self, setup: &mut Setup) -> Result<()> {
        if self.kernel.is_none() { self.create(setup) } else { Ok(()) }
    }

    #[track_caller]
    fn forward(&self, x: &Tensor, context: &mut Context) -> Result<Tensor> {
        let _line = watch::at_caller();
        let y = Tensor::einsum(&self.equation, [context.cast(x)?, context.weight(built(&self.kernel, "kernel")?)?])?;
        self.activation.apply(&self.bias.iter().try_fold(y, |y, bias| y + context.weight(bias))?)
    }
}
