//! Where an operation comes from: its layer, its source line and its part of the step.
//!
//! A graph model opens a [`Scope`] for each of its layers. A struct of layers opens none, so there the weights tell:
//! reading one starts its layer, which lasts until an operation comes from another of the user's lines. What lies
//! between two such layers belongs to the module that holds them both.

use std::cell::RefCell;
use std::fmt;
use std::panic::Location;
use std::sync::{Arc, OnceLock, Weak};

use rustc_hash::FxHashMap;

use super::whose::{Whose, whose};
use super::{checks, is_on};
use crate::record::Call;
use crate::runtime::Value;
use crate::tensor::Data;
use crate::{Module, Param, Tensor};

/// What stands for the layer while a data set makes a batch.
pub const DATA: &str = "(data)";

type Line = &'static Location<'static>;
/// A path that is not known yet.
type Later = Arc<OnceLock<Arc<str>>>;

/// A part of a training step.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Phase {
    #[default]
    Forward,
    Backward,
    Update,
}

#[derive(Clone, Debug)]
pub struct Origin {
    scope: Arc<str>,
    layer: Path,
    pub line: Line,
    pub phase: Phase,
    /// The operation whose gradient this is a part of.
    pub(crate) gradient_of: Option<&'static str>,
    /// Whether it is part of a scaled loss's gradient, which may overflow.
    pub(crate) may_overflow: bool,
}

#[derive(Clone, Debug, Default)]
struct Path {
    known: Arc<str>,
    /// A better one, once the next weight has been read.
    later: Option<Later>,
}

/// What a [`Scope`] changes.
#[derive(Default)]
struct Place {
    scope: Arc<str>,
    /// The last of the user's lines to have asked for anything here.
    line: Option<Line>,
    phase: Phase,
    gradient_of: Option<&'static str>,
    /// The layer whose gradient or update this is.
    layer: Option<Path>,
    /// The layer whose weight was read last, and the user's line that is running it.
    reading: Option<(Arc<str>, Option<Line>)>,
    /// The layer before, and the path of what has come since.
    gap: Option<(Arc<str>, Later)>,
}

#[derive(Default)]
struct State {
    place: Place,
    /// The parameters read since the last run, by the address of their values, which no other value can then take.
    weights: FxHashMap<usize, (Weak<Value>, Arc<str>)>,
    /// A loss that has been scaled in this step. Holding it has it checked.
    scaled: Option<Tensor>,
}

thread_local!(static STATE: RefCell<State> = RefCell::default());

impl Origin {
    /// Such as `encoder/blocks/0/up`. Empty outside any layer.
    pub fn layer(&self) -> &Arc<str> {
        self.layer.later.as_ref().and_then(|later| later.get()).unwrap_or(&self.layer.known)
    }

    pub(crate) fn is_data(&self) -> bool {
        self.scope.ends_with(DATA)
    }
}

/// Such as ``in the gradient of `sqrt`, in the backward pass of layer `dense` ``.
impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(operation) = self.gradient_of {
            write!(f, "in the gradient of `{operation}`, ")?;
        }
        f.write_str(match self.phase {
            Phase::Forward => "in the forward pass",
            Phase::Backward => "in the backward pass",
            Phase::Update => "in the optimizer's update",
        })?;
        if self.layer().is_empty() { Ok(()) } else { write!(f, " of layer `{}`", self.layer()) }
    }
}

impl Place {
    fn arrive_at(&mut self, caller: Line) {
        let whose = whose(caller);
        let has_left = |(_, line): &mut (Arc<str>, Option<Line>)| match whose {
            Whose::User => {
                let line = line.get_or_insert(caller);
                (line.line(), line.file()) != (caller.line(), caller.file())
            }
            Whose::Driver => true,
            Whose::Layer | Whose::Operation => false,
        };
        if let Some((layer, _)) = self.reading.take_if(has_left) {
            self.gap = Some((layer, Arc::default()));
        }
        if whose == Whose::User {
            self.line = Some(caller);
        }
    }
}

impl State {
    fn origin(&self, line: Line) -> Origin {
        let place = &self.place;
        let layer = match (&place.reading, &place.layer) {
            (Some((layer, _)), _) => Path { known: layer.clone(), later: None },
            (None, Some(layer)) => layer.clone(),
            (None, None) => Path { known: place.scope.clone(), later: place.gap.as_ref().map(|gap| gap.1.clone()) },
        };
        let (scope, phase, gradient_of) = (place.scope.clone(), place.phase, place.gradient_of);
        Origin {
            scope,
            layer,
            line,
            phase,
            gradient_of,
            may_overflow: phase == Phase::Backward && self.scaled.is_some(),
        }
    }
}

/// Lasts until it is dropped.
#[must_use]
pub struct Scope(Option<Box<Place>>);

impl Scope {
    #[inline]
    fn new(inner: impl FnOnce(&Place) -> Place) -> Self {
        #[cold]
        fn enter(inner: impl FnOnce(&Place) -> Place) -> Box<Place> {
            STATE.with_borrow_mut(|state| {
                let inner = inner(&state.place);
                Box::new(std::mem::replace(&mut state.place, inner))
            })
        }
        Self(is_on().then(|| enter(inner)))
    }
}

impl Drop for Scope {
    #[inline]
    fn drop(&mut self) {
        #[cold]
        fn leave(outer: Place) {
            STATE.with_borrow_mut(|state| state.place = Place { reading: None, gap: None, ..outer });
        }
        if let Some(outer) = self.0.take() {
            leave(*outer);
        }
    }
}

/// Operations belong to this layer, within the present one, or to that if it has no name. `line` stands in for the lines of stock layers.
#[inline]
pub fn layer(name: &str, line: Line) -> Scope {
    Scope::new(|outer| Place {
        scope: format!("{}/{name}", outer.scope).trim_matches('/').into(),
        line: Some(line).filter(|line| whose(line) == Whose::User).or(outer.line),
        phase: outer.phase,
        ..Place::default()
    })
}

/// Operations are the gradient of the one that [`gradient_origin`] was asked about.
#[inline]
pub fn resume(origin: &Origin) -> Scope {
    Scope::new(|_| Place {
        scope: origin.scope.clone(),
        line: Some(origin.line),
        phase: Phase::Backward,
        gradient_of: origin.gradient_of,
        layer: Some(origin.layer.clone()),
        ..Place::default()
    })
}

/// Operations are an optimizer's step, which was asked for on this line.
#[inline]
pub fn update(line: Line) -> Scope {
    Scope::new(|outer| Place {
        line: Some(line).filter(|it| whose(it) == Whose::User).or(outer.line),
        phase: Phase::Update,
        ..Place::default()
    })
}

/// Within [`update`], operations are for this weight.
#[inline]
pub fn update_of(weight: &Param) -> Scope {
    Scope::new(|outer| Place {
        line: outer.line,
        phase: Phase::Update,
        layer: weight.name().map(|name| Path { known: holder(&name).into(), later: None }),
        ..Place::default()
    })
}

/// The origin of an operation that a recorder has just been shown, for its gradient.
#[inline]
pub fn gradient_origin(call: &Call<'_>) -> Option<Box<Origin>> {
    #[cold]
    fn find(call: &Call<'_>) -> Box<Origin> {
        STATE.with_borrow(|state| {
            let line = state.place.line.unwrap_or(Location::caller());
            Box::new(Origin { gradient_of: call.name(), ..state.origin(line) })
        })
    }
    is_on().then(|| find(call))
}

/// Lets each of a model's parameters know its path.
#[inline]
pub fn name_params<M: Module + ?Sized>(model: &M) {
    if is_on() {
        model.named_params().into_iter().for_each(|(path, param)| param.set_name(&path));
    }
}

/// The gradients of this step may overflow, and the optimizer will then skip it.
#[inline]
pub fn loss_is_scaled(loss: &Tensor) {
    if is_on() && checks() {
        STATE.with_borrow_mut(|state| state.scaled = Some(loss.clone()));
    }
}

pub(super) fn end_step() {
    let _loss = STATE.with_borrow_mut(|state| {
        (state.place.reading, state.place.gap) = (None, None);
        state.scaled.take()
    });
}

/// The origin of an operation that is being recorded.
#[cold]
pub(crate) fn of_operation(caller: Line) -> Origin {
    STATE.with_borrow_mut(|state| {
        state.place.arrive_at(caller);
        state.origin(state.place.line.unwrap_or(caller))
    })
}

/// A composite is asked for on this line. The operations that it is made of will come from lines of our own.
#[inline]
pub(crate) fn composite(caller: Line) {
    #[cold]
    fn arrive(caller: Line) {
        STATE.with_borrow_mut(|state| state.place.arrive_at(caller));
    }
    if is_on() {
        arrive(caller);
    }
}

#[cold]
pub(crate) fn read_weight(weight: &Param, value: &Tensor, caller: Line) {
    STATE.with_borrow_mut(|state| {
        let (name, place) = (weight.name(), &mut state.place);
        if let Data::Stored(value) = &value.data {
            let slot = || Some(format!("{} (optimizer)", place.layer.as_ref()?.known).into());
            let known = name.clone().or_else(|| slot().filter(|_| place.phase == Phase::Update));
            state.weights.extend(known.map(|name| (Arc::as_ptr(value).addr(), (Arc::downgrade(value), name))));
        }
        let whose = whose(caller);
        let Some(name) = name.filter(|_| place.phase != Phase::Update && matches!(whose, Whose::User | Whose::Layer))
        else {
            return;
        };
        let mut layer = holder(&name);
        if whose == Whose::User {
            place.line = Some(caller);
        }
        if !place.scope.is_empty() {
            // A graph model's names hold, but it may be a part of a struct, or have one for a layer.
            let Some(start) = format!("/{layer}/").find(&format!("/{}/", place.scope)) else { return };
            if whose == Whose::Layer {
                layer = &layer[..start + place.scope.len()];
            }
        }
        if let Some((before, between)) = place.gap.take() {
            between.get_or_init(|| shared_start(&before, layer).into());
        }
        let same = place.reading.take().filter(|(known, _)| **known == *layer);
        let (layer, line) = same.unwrap_or_else(|| (layer.into(), None));
        place.reading = Some((layer, if whose == Whose::User { Some(caller) } else { line }));
    });
}

pub(crate) fn weight_name(value: &Arc<Value>) -> Option<Arc<str>> {
    STATE.with_borrow(|state| state.weights.get(&Arc::as_ptr(value).addr()).map(|(_, name)| name.clone()))
}

/// The queue has run, and needs its inputs' names no more.
pub(crate) fn ran() {
    STATE.with_borrow_mut(|state| state.weights.clear());
}

/// The path of the layer that holds a weight.
fn holder(weight: &str) -> &str {
    weight.rsplit_once('/').map_or("", |(layer, _)| layer)
}

fn shared_start(a: &str, b: &str) -> String {
    Vec::from_iter(a.split('/').zip(b.split('/')).take_while(|(a, b)| a == b).map(|(a, _)| a)).join("/")
}
