//! Activation checkpointing: trading a second forward pass for the memory that the first would keep.

use std::cell::RefCell;
use std::collections::HashSet;
use std::panic::Location;
use std::rc::Rc;
use std::sync::Arc;

use tinsmith_tensor::record::{Call, Pure, Snapshot, composite_many, paused};
use tinsmith_tensor::watch::{self, Level, Line, Watcher, watching};
use tinsmith_tensor::{Error, ErrorKind, Module, Result, Tensor, Visitor};

use crate::model::{Arguments, Signature};
use crate::{Context, Input, Layer, Masked, OutputActivation, Setup};

/// Runs `function`, keeping nothing that it computes on the way: a backward pass runs it again.
///
/// Gradients reach every weight that it reads and every tensor that it captures. The second run draws the same
/// random numbers, sees the same weights and state, and writes no state. To save memory, wrap each of a deep model's
/// blocks, not the whole model.
///
/// ```
/// use tinsmith_layers::tensor::Tensor;
/// use tinsmith_layers::{Context, Dense, Layer, recompute};
///
/// let (dense, x) = (Dense::new(8).build_for([8])?, Tensor::ones([4, 8])?);
/// let y = recompute(&mut Context::training(0), move |context| &x + dense.forward(&x, context)?.gelu())?;
/// assert_eq!(y.shape(), [4, 8]);
/// # Ok::<(), tinsmith_layers::tensor::Error>(())
/// ```
#[doc(alias = "checkpoint", alias = "remat")]
#[track_caller]
pub fn recompute(context: &mut Context, function: impl Fn(&mut Context) -> Result<Tensor> + 'static) -> Result<Tensor> {
    let function = move |context: &mut Context| {
        let _scope = watch::user_code();
        function(context)
    };
    let (start, weights, inputs) = (context.replay(), Snapshot::default(), Rc::new(Inputs::default()));
    let (y, loss) = context.atomically(|context| {
        let earlier = context.loss.take();
        let y = paused(|| watching(Level::Calls, inputs.clone(), || weights.scope(|| function(context))));
        let loss = std::mem::replace(&mut context.loss, earlier);
        Ok((y?, loss))
    })?;
    let _line = watch::at_caller();
    // What it adds to the loss is a second result.
    let (result, activation) = before_activation(&y);
    let results: Vec<_> = [result.clone()].into_iter().chain(loss).collect();
    inputs.add(&Vec::from_iter(&results));

    let again: Pure = Rc::new(move |_| {
        let mut context = start.replay();
        let y = weights.scope(|| function(&mut context))?;
        Ok([before_activation(&y).0.clone()].into_iter().chain(context.loss).collect())
    });
    let inputs = inputs.found.take();
    let result = composite_many(Call::Recomputed(&again), &Vec::from_iter(&inputs), || Ok(results))?;
    result[1..].iter().try_for_each(|loss| context.add_loss(loss))?;
    Ok(activation.map_or(Ok(result[0].clone()), |activation| activation.apply(&result[0]))?.with_mask(y.mask()))
}

/// A last softmax or sigmoid is left outside, so that a cross-entropy can still reach its logits.
fn before_activation(y: &Tensor) -> (&Tensor, Option<OutputActivation>) {
    let mut kinds = [OutputActivation::Softmax, OutputActivation::Sigmoid].into_iter();
    kinds.find_map(|activation| Some((activation.logits_of(y)?, Some(activation)))).unwrap_or((y, None))
}

/// Finds the floats that a function uses but did not compute.
#[derive(Default)]
struct Inputs {
    known: RefCell<HashSet<u64>>,
    found: RefCell<Vec<Tensor>>,
}

impl Inputs {
    fn add(&self, inputs: &[&Tensor]) {
        let mut known = self.known.borrow_mut();
        let new = inputs.iter().filter(|x| x.dtype().is_float() && known.insert(x.id()));
        self.found.borrow_mut().extend(new.copied().cloned());
    }
}

impl Watcher for Inputs {
    fn call(&self, _: Call<'_>, inputs: &[&Tensor], outputs: &[Tensor], _: Line) {
        self.add(inputs);
        self.known.borrow_mut().extend(outputs.iter().map(Tensor::id));
    }
}

/// A layer or a block of them, run under [`recompute`]. It may have several inputs, but only one output.
/// Its weights keep their paths.
#[derive(Debug)]
#[doc(alias = "checkpoint", alias = "remat")]
pub struct Recomputed<L>(Arc<L>);

impl<L: Layer + 'static> Recomputed<L> {
    /// Wraps a layer, built or not.
    pub fn new(layer: L) -> Self {
        Self(Arc::new(layer))
    }

    #[track_caller]
    fn run(
        &self,
        context: &mut Context,
        call: impl Fn(&L, &mut Context) -> Result<Tensor> + 'static,
    ) -> Result<Tensor> {
        let (layer, line) = (self.0.clone(), watch::line(Location::caller()));
        recompute(context, move |context| {
            let _line = watch::at(line);
            let _scope = layer.user_scope();
            call(&layer, context)
        })
    }

    fn unshared(&mut self) -> Result<&mut L> {
        let reason = "a backward pass is still waiting for this layer";
        Arc::get_mut(&mut self.0).ok_or_else(|| Error::new(ErrorKind::Argument, "build", reason))
    }
}

impl<L: Clone> Clone for Recomputed<L> {
    fn clone(&self) -> Self {
        Self(Arc::new(L::clone(&self.0)))
    }
}

impl<L: Module> Module for Recomputed<L> {
    fn visit(&self, visitor: &mut Visitor) {
        self.0.visit(visitor);
    }
}

impl<L: Layer + 'static> Layer for Recomputed<L> {
    fn set_up(&mut self, setup: &mut Setup) -> Result<()> {
        self.unshared()?.set_up(setup)
    }

    #[track_caller]
    fn forward(&self, x: &Tensor, context: &mut Context) -> Result<Tensor> {
        let x = x.clone();
        self.run(context, move |layer, context| layer.forward(&x, context))
    }

    #[track_caller]
    fn forward_all(&self, inputs: &[Tensor], context: &mut Context) -> Result<Vec<Tensor>> {
        let inputs = inputs.to_vec();
        Ok(vec![self.run(context, move |layer, context| only_output(layer.forward_all(&inputs, context)?))?])
    }

    fn input_names(&self) -> Vec<String> {
        self.0.input_names()
    }

    fn output_names(&self) -> Vec<String> {
        self.0.output_names()
    }

    fn inputs(&self) -> Vec<Input> {
        self.0.inputs()
    }

    /// Keras gets the layer alone, which gives the same numbers.
    fn spec(&self) -> Result<tinsmith_formats::Spec> {
        self.0.spec()
    }

    fn signature(&self, inputs: usize) -> Signature {
        self.0.signature(inputs)
    }

    fn set_up_for(&mut self, arguments: Arguments<'_>) -> Result<()> {
        self.unshared()?.set_up_for(arguments)
    }

    fn call(&self, arguments: Arguments<'_>, context: &mut Context) -> Result<Vec<Tensor>> {
        let (signature, tensors) = (arguments.signature.clone(), arguments.tensors.to_vec());
        let call = move |layer: &L, context: &mut Context| {
            only_output(layer.call(Arguments { signature: &signature, tensors: &tensors }, context)?)
        };
        Ok(vec![self.run(context, call)?])
    }

    fn consumes_masks(&self) -> bool {
        self.0.consumes_masks()
    }

    fn variables(&self) -> Vec<(String, tinsmith_tensor::Param)> {
        self.0.variables()
    }

    fn kind(&self) -> String {
        self.0.kind()
    }

    fn blame(&self, error: Error, line: Line) -> Error {
        self.0.blame(error, line)
    }
}

fn only_output(outputs: Vec<Tensor>) -> Result<Tensor> {
    let count = outputs.len();
    let [y] = outputs.try_into().map_err(|_| {
        Error::new(ErrorKind::Argument, "outputs", format!("a recomputed layer must have one, not {count}"))
    })?;
    Ok(y)
}
