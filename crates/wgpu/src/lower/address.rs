//! Address arithmetic. A shader knows only the form of a walk: which strides are 0, 1 or something else.

use rustc_hash::FxHashMap;
use tinsmith_graph::graph::Arg;
use tinsmith_graph::layout::{Dims, Layout};

use super::shader::Shader;

/// Stands for the index in a remembered expression.
const INDEX: &str = "#";

/// Lets equal walks in one kernel share their parameters, and so their arithmetic.
#[derive(Default)]
pub(super) struct Memo {
    offsets: FxHashMap<(usize, Option<Arg>), String>,
    walks: FxHashMap<(&'static str, Layout), String>,
    strides: FxHashMap<isize, String>,
}

/// A walk over some axes, by one row-major index.
pub(super) struct Axes {
    /// The WGSL variable that holds the index.
    pub index: &'static str,
    /// With as few axes as possible.
    runs: Layout,
}

/// The addresses of a thread's element, or of its four.
pub(super) enum Addresses {
    /// One address serves them all.
    Same(String),
    /// Four neighbours, from a multiple of 4.
    Vector(String),
    Each([String; 4]),
}

impl Axes {
    pub fn new(index: &'static str, shape: &[usize], strides: &[isize]) -> Self {
        Self { index, runs: Layout { shape: Dims::from_slice(shape), strides: strides.into(), offset: 0 }.collapsed() }
    }

    fn moves(&self) -> bool {
        self.runs.strides.iter().any(|&stride| stride != 0)
    }

    /// Whether every displacement is a multiple of 4.
    pub fn is_aligned(&self) -> bool {
        self.runs.strides.iter().all(|stride| stride % 4 == 0)
    }

    /// The displacement at `index`.
    fn displacement(&self, shader: &mut Shader<'_>, index: &str) -> String {
        let key = (self.index, self.runs.clone());
        if !shader.memo.walks.contains_key(&key) {
            let (mut terms, mut below) = (Vec::new(), 1);
            for (axis, (&size, &stride)) in self.runs.shape.iter().zip(&self.runs.strides).enumerate().rev() {
                if stride != 0 {
                    let mut term = INDEX.to_owned();
                    if below > 1 {
                        term = format!("{term} / {}", shader.param(below));
                    }
                    if axis > 0 {
                        term = format!("{term} % {}", shader.param(size));
                    }
                    if stride != 1 {
                        term = format!("{term} * {}", shader.factor(stride));
                    }
                    terms.push(term);
                }
                below *= size;
            }
            shader.memo.walks.insert(key.clone(), terms.join(" + "));
        }
        shader.memo.walks[&key].replace(INDEX, index)
    }
}

/// The address where each of `groups` is at its index.
pub(super) fn address(shader: &mut Shader<'_>, offset: usize, shift: Option<Arg>, groups: &[Axes]) -> String {
    address_of_lane(shader, offset, shift, groups, None)
}

fn address_of_lane(
    shader: &mut Shader<'_>,
    offset: usize,
    shift: Option<Arg>,
    groups: &[Axes],
    lane: Option<(usize, usize)>,
) -> String {
    let mut terms = Vec::new();
    if offset != 0 || shift.is_some() {
        if !shader.memo.offsets.contains_key(&(offset, shift)) {
            let name = match shift {
                Some(arg) => shader.param_plus_arg(offset, arg),
                None => shader.variable(offset),
            };
            shader.memo.offsets.insert((offset, shift), name);
        }
        terms.push(shader.memo.offsets[&(offset, shift)].clone());
    }
    for (group, axes) in groups.iter().enumerate().filter(|(_, axes)| axes.moves()) {
        let index = match lane {
            Some((wide, lane)) if wide == group => format!("({} + {lane}u)", axes.index),
            _ => axes.index.to_owned(),
        };
        terms.push(axes.displacement(shader, &index));
    }
    if terms.is_empty() { "0u".to_owned() } else { terms.join(" + ") }
}

/// The addresses of four neighbours along the group `wide`, whose index is a multiple of 4; or of one element.
pub(super) fn addresses(
    shader: &mut Shader<'_>,
    offset: usize,
    shift: Option<Arg>,
    groups: &[Axes],
    wide: Option<usize>,
) -> Addresses {
    let first = address(shader, offset, shift, groups);
    let Some(wide) = wide.filter(|&wide| groups[wide].moves()) else { return Addresses::Same(first) };
    let runs = &groups[wide].runs;
    let last = runs.shape.len() - 1;
    if !runs.shape[last].is_multiple_of(4) {
        let lanes = [0, 1, 2, 3].map(|lane| address_of_lane(shader, offset, shift, groups, Some((wide, lane))));
        return Addresses::Each(lanes);
    }
    let aligned = offset.is_multiple_of(4)
        && runs.strides[..last].iter().all(|stride| stride % 4 == 0)
        && groups.iter().enumerate().all(|(group, axes)| group == wide || axes.is_aligned());
    match runs.strides[last] {
        0 => Addresses::Same(first),
        1 if aligned => Addresses::Vector(first),
        stride => {
            if !shader.memo.strides.contains_key(&stride) {
                let name = shader.factor(stride);
                shader.memo.strides.insert(stride, name);
            }
            Addresses::Each([0, 1, 2, 3].map(|lane| format!("{first} + {lane}u * {}", shader.memo.strides[&stride])))
        }
    }
}
