//! Where an operation comes from: its layer, its source line and its part of the step.
//!
//! **The line** is the operation's caller. Library code that records operations on a user's behalf, such as a stock
//! layer, fixes the line to that of its own caller with [`at_caller`]. Where it calls the user back, [`user_code`]
//! frees the line again.
//!
//! **The layer** is named by a graph model, which opens a [`Scope`] for each of its layers. A struct of layers opens
//! none, so there the weights tell: reading one starts its layer, which lasts until an operation comes from another
//! line. What lies between two such layers belongs to the module that holds them both.

use std::fmt;
use std::panic::Location;
use std::sync::{Arc, OnceLock, Weak};

use rustc_hash::FxHashMap;

use super::{Level, Line, THREAD, checks_results, is_watching_any, watches_runs};
use crate::record::Call;
use crate::runtime::Value;
use crate::tensor::Data;
use crate::{Module, Param, Tensor};

/// What stands for the layer while a data set makes a batch.
pub const DATA: &str = "(data)";

/// A path that is not known yet.
type PendingPath = Arc<OnceLock<Arc<str>>>;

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
    /// The names of the open scopes, joined by slashes.
    pub scope: Arc<str>,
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
    later: Option<PendingPath>,
}

/// What a [`Scope`] changes.
#[derive(Clone, Default)]
struct Place {
    scope: Arc<str>,
    /// If it is set, it stands in for each operation's own caller.
    line: Option<Line>,
    /// Whether the scope's layer is the user's own, whose weights may then name layers within it.
    is_users: bool,
    phase: Phase,
    gradient_of: Option<&'static str>,
    /// The layer whose gradient or update this is.
    layer: Option<Path>,
    /// The layer whose weight was read last, and the line that read it.
    reading: Option<(Arc<str>, Line)>,
    /// The layer before, and the path of what has come since.
    gap: Option<(Arc<str>, PendingPath)>,
}

#[derive(Default)]
pub(super) struct State {
    place: Place,
    /// The parameters read since the last run, by the address of their values, which no other value can then take.
    weights: FxHashMap<usize, (Weak<Value>, Arc<str>)>,
    /// A loss that has been scaled in this step. Holding it has it checked.
    scaled: Option<Tensor>,
}

/// Whether anyone asks where operations come from.
#[inline(always)]
fn is_wanted() -> bool {
    is_watching_any(&[Level::Parts, Level::Runs, Level::Results])
}

#[cold]
fn with_state<T>(work: impl FnOnce(&mut State) -> T) -> T {
    THREAD.with(|thread| work(&mut thread.origins.borrow_mut()))
}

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

impl State {
    fn origin(&self, caller: Line) -> Origin {
        let (place, line) = (&self.place, self.place.line.unwrap_or(caller));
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
        let enter = |state: &mut State| {
            let inner = inner(&state.place);
            Box::new(std::mem::replace(&mut state.place, inner))
        };
        Self(is_wanted().then(|| with_state(enter)))
    }
}

impl Drop for Scope {
    #[inline]
    fn drop(&mut self) {
        if let Some(outer) = self.0.take() {
            with_state(|state| state.place = Place { reading: None, gap: None, ..*outer });
        }
    }
}

/// Frees the line when it is dropped, if it was the one to fix it.
#[must_use]
pub struct FixedLine(bool);

impl Drop for FixedLine {
    #[inline]
    fn drop(&mut self) {
        if self.0 {
            with_state(|state| state.place.line = None);
        }
    }
}

/// Operations come from this line, unless a caller has fixed one already.
#[inline]
pub fn at(line: Line) -> FixedLine {
    let fix = |state: &mut State| {
        let was_free = state.place.line.is_none();
        state.place.line.get_or_insert(line);
        was_free
    };
    FixedLine(is_wanted() && with_state(fix))
}

/// Operations come from the line that called this `#[track_caller]` function, even those that its closures record.
#[inline]
#[track_caller]
pub fn at_caller() -> FixedLine {
    at(Location::caller())
}

/// The line that an operation would come from, if this were its caller.
#[inline]
pub fn line(caller: Line) -> Line {
    if is_wanted() { with_state(|state| state.place.line.unwrap_or(caller)) } else { caller }
}

/// Operations come from the user's own code, and so each from its own line.
#[inline]
pub fn user_code() -> Scope {
    Scope::new(|outer| Place { line: None, is_users: true, ..outer.clone() })
}

/// Operations belong to the layer of this name within the present one, or to the present one if the name is empty.
/// They come from `line`, if one is given.
#[inline]
pub fn layer(name: &str, line: impl Into<Option<Line>>) -> Scope {
    Scope::new(|outer| Place {
        scope: format!("{}/{name}", outer.scope).trim_matches('/').into(),
        line: line.into().or(outer.line),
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
    Scope::new(|outer| Place { line: outer.line.or(Some(line)), phase: Phase::Update, ..Place::default() })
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

/// The origin of the call that a watcher is being shown.
pub fn origin(line: Line) -> Origin {
    with_state(|state| state.origin(line))
}

/// As [`origin`], for the call's gradient. It is `None` unless the thread is being profiled or checked.
#[inline]
pub fn gradient_origin(call: &Call<'_>, line: Line) -> Option<Box<Origin>> {
    watches_runs().then(|| with_state(|state| Box::new(Origin { gradient_of: call.name(), ..state.origin(line) })))
}

/// Lets each of a model's parameters know its path.
#[inline]
pub fn name_params<M: Module + ?Sized>(model: &M) {
    if watches_runs() {
        model.named_params().into_iter().for_each(|(path, param)| param.set_name(&path));
    }
}

/// The gradients of this step may overflow, and the optimizer will then skip it.
#[inline]
pub fn loss_is_scaled(loss: &Tensor) {
    if checks_results() {
        with_state(|state| state.scaled = Some(loss.clone()));
    }
}

pub(super) fn end_step() {
    let _loss = with_state(|state| {
        (state.place.reading, state.place.gap) = (None, None);
        state.scaled.take()
    });
}

/// The origin of an operation that is being queued.
#[cold]
pub(crate) fn of_operation(caller: Line) -> Origin {
    with_state(|state| {
        let (place, row) = (&mut state.place, |line: Line| (line.file(), line.line()));
        let line = place.line.unwrap_or(caller);
        if let Some((layer, _)) = place.reading.take_if(|(_, read_at)| row(read_at) != row(line)) {
            place.gap = Some((layer, Arc::default()));
        }
        state.origin(caller)
    })
}

#[cold]
pub(crate) fn read_weight(weight: &Param, value: &Tensor, caller: Line) {
    with_state(|state| {
        let (name, place) = (weight.name(), &mut state.place);
        if let Data::Stored(value) = &value.data {
            let slot = || Some(format!("{} (optimizer)", place.layer.as_ref()?.known).into());
            let known = name.clone().or_else(|| slot().filter(|_| place.phase == Phase::Update));
            state.weights.extend(known.map(|name| (Arc::as_ptr(value).addr(), (Arc::downgrade(value), name))));
        }
        let Some(name) = name.filter(|_| place.phase != Phase::Update) else { return };
        let mut layer = holder(&name);
        if !place.scope.is_empty() {
            // A graph model's names hold, but it may be a part of a struct, or have one for a layer.
            let Some(start) = format!("/{layer}/").find(&format!("/{}/", place.scope)) else { return };
            if !place.is_users {
                layer = &layer[..start + place.scope.len()];
            }
        }
        if let Some((before, between)) = place.gap.take() {
            between.get_or_init(|| shared_start(&before, layer).into());
        }
        place.reading = Some((layer.into(), place.line.unwrap_or(caller)));
    });
}

pub(super) fn weight_name(value: &Arc<Value>) -> Option<Arc<str>> {
    with_state(|state| state.weights.get(&Arc::as_ptr(value).addr()).map(|(_, name)| name.clone()))
}

/// The queue has run, and needs its inputs' names no more.
pub(super) fn forget_weights() {
    with_state(|state| state.weights.clear());
}

/// The path of the layer that holds a weight.
fn holder(weight: &str) -> &str {
    weight.rsplit_once('/').map_or("", |(layer, _)| layer)
}

fn shared_start(a: &str, b: &str) -> String {
    Vec::from_iter(a.split('/').zip(b.split('/')).take_while(|(a, b)| a == b).map(|(a, _)| a)).join("/")
}
