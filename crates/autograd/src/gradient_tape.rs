//! A tape that is started and stopped by hand, for a language whose blocks are not closures.

use std::rc::Rc;

use rustc_hash::FxHashSet;
use tinsmith_tensor::watch::{Level, Watching};
use tinsmith_tensor::{Error, ErrorKind, Result, Tensor};

use crate::rules::Rule;
use crate::tape::{Node, OpenTape, backward};

/// Internal: records what is done to the tensors that it watches, which it knows by their [ids](Tensor::id).
#[derive(Clone, Default)]
pub struct GradientTape(Rc<OpenTape>);

impl GradientTape {
    /// Records until the result is dropped.
    pub fn start(&self) -> Watching {
        Watching::start(Level::Calls, self.0.clone())
    }

    /// Whether operations are left out for now.
    pub fn set_paused(&self, is_paused: bool) {
        self.0.is_paused.set(is_paused);
    }

    /// Makes a tensor a source.
    pub fn watch(&self, id: u64) {
        self.0.tracked.borrow_mut().insert(id);
    }

    /// Whether a tensor is a source, or depends on one.
    pub fn tracks(&self, id: u64) -> bool {
        self.0.tracked.borrow().contains(&id)
    }

    /// How many operations it holds.
    pub fn position(&self) -> usize {
        self.0.nodes.borrow().len()
    }

    /// From the gradients of some results to those of `sources`, which may be results themselves.
    ///
    /// A tape that is `persistent` can be asked again, and records this pass too if it is running. Any other lets go
    /// of each saved tensor as the pass goes by.
    pub fn gradients(
        &self,
        seeds: Vec<(u64, Tensor)>,
        sources: &[u64],
        persistent: bool,
    ) -> Result<Vec<Option<Tensor>>> {
        let (mut nodes, wanted) = (self.0.nodes.take(), FxHashSet::from_iter(sources.iter().copied()));
        let kept = |id| wanted.contains(&id);
        let by_id = if persistent {
            let by_id = backward(Vec::from_iter(&nodes), seeds, kept);
            nodes.extend(self.0.nodes.take());
            self.0.nodes.replace(nodes);
            by_id?
        } else {
            self.0.tracked.take();
            backward(nodes, seeds, kept)?
        };
        Ok(sources.iter().map(|id| by_id.get(id).cloned()).collect())
    }

    /// Lets go of what the operations from `position` on have saved. The backward pass calls `again` to repeat them.
    pub fn recompute_from(&self, position: usize, again: impl Fn() -> Result<()> + 'static) {
        let mut nodes = self.0.nodes.borrow_mut();
        let Some(block) = nodes.get(position..).filter(|block| !block.is_empty()) else { return };
        let outputs = outputs_of(block);
        let mut seen = FxHashSet::from_iter(outputs.iter().copied());
        let from_outside =
            block.iter().flat_map(|node| node.inputs.iter().flatten()).filter(|(id, _)| seen.insert(*id));
        let inputs = Vec::from_iter(from_outside.cloned());
        let sources = Vec::from_iter(inputs.iter().map(|(id, _)| *id));
        // Any value in the block may have escaped it, so all are outputs, which the second run matches by position.
        let rule = Rule::Joint(Box::new(move |gradients, _| {
            let tape = Self::default();
            sources.iter().for_each(|&id| tape.watch(id));
            let watching = tape.start();
            again()?;
            drop(watching);
            let outputs = outputs_of(&tape.0.nodes.borrow());
            if outputs.len() != gradients.len() {
                let reason = "the function did other operations when it was called again for its gradient";
                return Err(Error::new(ErrorKind::Gradient, "remat", reason));
            }
            let seeds = outputs.into_iter().zip(gradients).filter_map(|(id, gradient)| Some((id, gradient.clone()?)));
            tape.gradients(seeds.collect(), &sources, false)
        }));
        nodes.truncate(position);
        nodes.push(Node {
            inputs: inputs.into_iter().map(Some).collect(),
            outputs: outputs.into(),
            rule,
            origin: None,
        });
    }
}

fn outputs_of(nodes: &[Node]) -> Vec<u64> {
    nodes.iter().flat_map(|node| node.outputs.iter().copied()).collect()
}
