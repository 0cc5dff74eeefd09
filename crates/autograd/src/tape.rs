//! The record of a forward pass, and the walk back along it.

use std::borrow::Borrow;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::collections::hash_map::Entry;
use std::rc::{Rc, Weak};

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;
use tinsmith_tensor::record::Call;
use tinsmith_tensor::watch::{self, Level, Line, Origin, Watcher, watching};
use tinsmith_tensor::{Branches, Result, Tensor};

use crate::norm::{Activation, Norm};
use crate::rules::{self, Rule, product_like};

/// Gradients so far, by the ids of their tensors.
pub(crate) type GradientsById = FxHashMap<u64, Tensor>;

/// A weight that this many products use, as in a recurrent loop, gets one long product for its gradient.
const MIN_SHARED_USES: usize = 4;
/// Only if each is this short, though: a taller one is efficient alone, and costly to keep.
const MAX_SHARED_ROWS: usize = 1024;
/// About what dense layers take.
const NODES_PER_SOURCE: usize = 3;
const FEW_GRADIENTS: usize = 7;

/// A tape that is being recorded.
#[derive(Default)]
pub(crate) struct OpenTape {
    /// The tensors that depend on a source.
    pub tracked: RefCell<FxHashSet<u64>>,
    pub nodes: RefCell<Vec<Node>>,
    pub is_paused: Cell<bool>,
    /// The level norms that no activation has followed yet, by the ids of their results.
    norms: RefCell<FxHashMap<u64, (Weak<Norm>, Inputs)>>,
}

pub(crate) type Shape = SmallVec<[usize; 4]>;
/// The id and shape of each input that is tracked.
pub(crate) type Inputs = SmallVec<[Option<(u64, Shape)>; 2]>;

fn shape_of(x: &Tensor) -> Shape {
    let mut shape = Shape::new();
    x.shape().iter().for_each(|&size| shape.push(size));
    shape
}

/// One call on the tape.
pub(crate) struct Node {
    pub inputs: Inputs,
    pub outputs: SmallVec<[u64; 1]>,
    pub rule: Rule,
    /// Only under a profile or the check for NaN.
    pub origin: Option<Box<Origin>>,
}

impl Watcher for OpenTape {
    fn call(&self, call: Call<'_>, inputs: &[&Tensor], outputs: &[Tensor], line: Line) {
        let mut tracked = self.tracked.borrow_mut();
        if !outputs.iter().any(|y| y.dtype().is_float()) || !inputs.iter().any(|x| tracked.contains(&x.id())) {
            return;
        }
        let Some(mut rule) = rules::rule(call, inputs, outputs).filter(|_| !self.is_paused.get()) else { return };
        if let Some(branches) = Branches::current() {
            rule = rule.within(branches);
        } else if let Some(activation) = Activation::of(call)
            && let Some((norm, inputs)) = self.norms.borrow_mut().remove(&inputs[0].id())
            && let Some(norm) = norm.upgrade()
        {
            rule = Rule::AfterNorm(Box::new((activation, norm, inputs)));
        }
        let mut nodes = self.nodes.borrow_mut();
        let origin = watch::gradient_origin(&call, line);
        let node = nodes.push_mut(Node { inputs: SmallVec::new(), outputs: SmallVec::new(), rule, origin });
        for x in inputs {
            node.inputs.push(tracked.contains(&x.id()).then(|| (x.id(), shape_of(x))));
        }
        if let Rule::Norm(norm) = &node.rule
            && norm.is_level()
        {
            self.norms.borrow_mut().insert(outputs[0].id(), (Rc::downgrade(norm), node.inputs.clone()));
        }
        for y in outputs {
            node.outputs.push(y.id());
            if y.dtype().is_float() {
                tracked.insert(y.id());
            }
        }
    }
}

/// What a closure did to its sources.
pub(crate) struct Tape(Vec<Node>);

impl Tape {
    pub fn record<T>(sources: &[Tensor], work: impl FnOnce() -> Result<T>) -> Result<(T, Self)> {
        // Room for a small model, whose step would otherwise spend much of its time growing these.
        let room = NODES_PER_SOURCE * (sources.len() + 1);
        let mut tracked = FxHashSet::with_capacity_and_hasher(sources.len() + room, Default::default());
        tracked.extend(sources.iter().map(Tensor::id));
        let nodes = Vec::with_capacity(room).into();
        let tape = Rc::new(OpenTape { tracked: tracked.into(), nodes, ..OpenTape::default() });
        let result = watching(Level::Calls, tape.clone(), work)?;
        Ok((result, Self(tape.nodes.take())))
    }

    /// Carries the gradients of some results back to the sources. Each node's saved tensors go as it is passed.
    pub fn backward(self, seeds: impl IntoIterator<Item = (u64, Tensor)>) -> Result<GradientsById> {
        backward(self.0, seeds, |_| false)
    }
}

/// As [`Tape::backward`], for nodes that are owned or lent. It also gives the gradients of the results that are `kept`.
pub(crate) fn backward(
    mut nodes: Vec<impl Borrow<Node>>,
    seeds: impl IntoIterator<Item = (u64, Tensor)>,
    kept: impl Fn(u64) -> bool,
) -> Result<GradientsById> {
    let mut by_id = GradientsById::with_capacity_and_hasher(nodes.len().min(FEW_GRADIENTS), Default::default());
    for (id, gradient) in seeds {
        accumulate(&mut by_id, id, gradient)?;
    }
    let mut shared = SharedWeights::among(&nodes);
    while let Some(node) = nodes.pop() {
        let Node { inputs, outputs, rule, origin } = node.borrow();
        let mut gradients = SmallVec::<[_; 1]>::new();
        for id in outputs {
            if !shared.0.is_empty() {
                shared.settle(*id, &mut by_id)?;
            }
            gradients.push(if kept(*id) { by_id.get(id).cloned() } else { by_id.remove(id) });
        }
        if gradients.iter().all(Option::is_none) {
            continue;
        }
        let _scope = origin.as_deref().map(watch::resume);
        let wanted = inputs.iter().enumerate().filter_map(|(index, input)| Some((index, input.as_ref()?)));
        // Elementwise rules answer in the result's shape; undoing the broadcast is the same for all.
        match rule {
            Rule::Each(rule) => {
                let Some(gradient) = &gradients[0] else { continue };
                for (index, (id, shape)) in wanted {
                    accumulate(&mut by_id, *id, summed_to(rule(gradient, index)?, shape)?)?;
                }
            }
            Rule::Dense(factors) => {
                let [x, weight] = &**factors;
                let Some(gradient) = &gradients[0] else { continue };
                for (index, &(id, _)) in wanted {
                    if index == 0 {
                        accumulate(&mut by_id, id, product_like(x, gradient, &weight.transpose()?)?)?;
                    } else if let Some((pairs, first)) =
                        shared.0.get_mut(&id).filter(|_| x.shape()[0] <= MAX_SHARED_ROWS)
                    {
                        first.clone_from(origin);
                        pairs.push([x.clone(), gradient.clone()]);
                    } else {
                        accumulate(&mut by_id, id, product_like(weight, &x.transpose()?, gradient)?)?;
                    }
                }
            }
            Rule::Joint(rule) => accumulate_each(&mut by_id, inputs, |wanted| rule(&gradients, wanted))?,
            Rule::Norm(norm) => {
                let gradients = [0, 1, 2].map(|index| gradients[index].as_ref());
                accumulate_each(&mut by_id, inputs, |wanted| norm.backward(gradients, None, wanted))?;
            }
            Rule::AfterNorm(parts) => {
                let ((activation, norm, of_norm), Some(gradient)) = (&**parts, &gradients[0]) else { continue };
                match inputs[0] {
                    Some((id, _)) if kept(id) => {
                        accumulate(&mut by_id, id, activation.backward(norm.result()?, gradient)?)?;
                    }
                    _ => accumulate_each(&mut by_id, of_norm, |wanted| {
                        norm.backward([Some(gradient), None, None], Some(activation), wanted)
                    })?,
                }
            }
        }
    }
    while let Some(&id) = shared.0.keys().next() {
        shared.settle(id, &mut by_id)?;
    }
    Ok(by_id)
}

/// For each much-used weight, by id, the input and the result's gradient of each product passed so far, and where
/// the first of them came from.
struct SharedWeights(BTreeMap<u64, Products>);

type Products = (Vec<[Tensor; 2]>, Option<Box<Origin>>);

impl SharedWeights {
    fn among(nodes: &[impl Borrow<Node>]) -> Self {
        let mut uses = FxHashMap::<u64, usize>::default();
        for node in nodes {
            if let Rule::Dense(factors) = &node.borrow().rule {
                *uses.entry(factors[1].id()).or_default() += 1;
            }
        }
        Self(
            uses.into_iter()
                .filter(|&(_, count)| count >= MIN_SHARED_USES)
                .map(|(id, _)| (id, Products::default()))
                .collect(),
        )
    }

    fn settle(&mut self, id: u64, by_id: &mut GradientsById) -> Result<()> {
        let Some((pairs, origin)) = self.0.remove(&id).filter(|(pairs, _)| !pairs.is_empty()) else { return Ok(()) };
        let _scope = origin.as_deref().map(watch::resume);
        let joined = |side: usize| Tensor::concat(pairs.iter().map(|pair| &pair[side]), 0);
        accumulate(by_id, id, joined(0)?.transpose()?.matmul(&joined(1)?)?)
    }
}

#[inline]
fn summed_to(gradient: Tensor, shape: &[usize]) -> Result<Tensor> {
    if gradient.shape().iter().eq(shape) { Ok(gradient) } else { gradient.sum_to(shape) }
}

/// Adds what `rule` gives for those of `inputs` that are wanted.
fn accumulate_each(
    by_id: &mut GradientsById,
    inputs: &Inputs,
    rule: impl FnOnce(&[bool]) -> Result<Vec<Option<Tensor>>>,
) -> Result<()> {
    let results = rule(&inputs.iter().map(Option::is_some).collect::<Vec<_>>())?;
    for (input, gradient) in inputs.iter().zip(results) {
        if let (Some((id, shape)), Some(gradient)) = (input, gradient) {
            accumulate(by_id, *id, summed_to(gradient, shape)?)?;
        }
    }
    Ok(())
}

fn accumulate(by_id: &mut GradientsById, id: u64, gradient: Tensor) -> Result<()> {
    match by_id.entry(id) {
        Entry::Occupied(mut earlier) => *earlier.get_mut() = (earlier.get() + gradient)?,
        Entry::Vacant(place) => _ = place.insert(gradient),
    }
    Ok(())
}
