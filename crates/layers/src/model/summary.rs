//! A model as a table.

use std::fmt;

use tinsmith_tensor::{Module, Param};

use super::input::Shape;
use super::{ANY, Graph, Node};
use crate::Layer;

/// A table of a model's layers, their outputs' shapes and their weights, from [`Layer::summary`]. Print it.
#[derive(Clone, Debug)]
pub struct Summary {
    name: String,
    /// The first is the heading. The third column holds numbers.
    rows: Vec<Vec<String>>,
    trainable: usize,
    others: usize,
    bytes: usize,
}

impl Summary {
    pub(crate) fn of(model: &(impl Layer + ?Sized)) -> Self {
        let (name, rows) = match model.graph() {
            Some(graph) => (graph.name.clone(), layer_rows(&graph)),
            None => (model.kind(), weight_rows(model)),
        };
        let (trainable, others): (Vec<_>, Vec<_>) = weights(model).into_iter().partition(Param::is_trainable);
        let (trainable, others) = (count(&trainable), count(&others));
        Self { name, rows, trainable, others, bytes: 4 * (trainable + others) }
    }

    /// How many numbers the weights and the state hold.
    pub fn total_params(&self) -> usize {
        self.trainable + self.others
    }

    /// How many of those are trained.
    pub fn trainable_params(&self) -> usize {
        self.trainable
    }
}

/// As in Keras, what a stateful layer remembers is not among them.
fn weights(layer: &(impl Layer + ?Sized)) -> Vec<Param> {
    layer.variables().into_iter().map(|(_, param)| param).collect()
}

fn count(params: &[Param]) -> usize {
    params.iter().map(|param| param.value().size()).sum()
}

fn layer_rows(graph: &Graph) -> Vec<Vec<String>> {
    let is_stack = graph.nodes.iter().enumerate().skip(1).all(|(at, node)| node.sources == [(at - 1, 0)]);
    let mut rows = vec![["Layer (type)", "Output shape", "Params", "Connected to"].map(String::from).to_vec()];
    for (at, (name, layer)) in graph.layers.iter().enumerate() {
        let class = layer.spec().map_or_else(|_| layer.kind(), |spec| spec.class_name().to_owned());
        let mut first = [format!("{name} ({class})"), grouped(count(&weights(layer)))];
        // A shared layer has a row for each call.
        for Node { results, sources, .. } in graph.nodes.iter().filter(|node| node.layer == at) {
            let shapes: Vec<_> =
                results.iter().map(|(shape, _)| Shape(&[&[ANY], &shape[..]].concat()).to_string()).collect();
            let sources: Vec<_> = sources.iter().map(|&(source, _)| graph.name_of(source)).collect();
            let [title, params] = std::mem::take(&mut first);
            rows.push(vec![title, shapes.join(", "), params, sources.join(", ")]);
        }
    }
    if is_stack {
        rows.iter_mut().for_each(|row| row.truncate(3));
    }
    rows
}

fn weight_rows(model: &(impl Module + ?Sized)) -> Vec<Vec<String>> {
    let row = |(path, param): (String, Param)| {
        vec![path, Shape(param.value().shape()).to_string(), grouped(param.value().size())]
    };
    let heading = ["Weight", "Shape", "Params"].map(String::from).to_vec();
    [heading].into_iter().chain(model.named_params().into_iter().map(row)).collect()
}

/// `101,770`.
fn grouped(number: usize) -> String {
    if number < 1000 { number.to_string() } else { format!("{},{:03}", grouped(number / 1000), number % 1000) }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = |column: usize| self.rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
        let widths: Vec<_> = (0..self.rows[0].len()).map(width).collect();
        let rule = "-".repeat(widths.iter().sum::<usize>() + 2 * (widths.len() - 1));
        writeln!(f, "Model: \"{}\"", self.name)?;
        for (at, row) in self.rows.iter().enumerate() {
            let pad = |(column, (cell, &width))| {
                if column == 2 { format!("{cell:>width$}") } else { format!("{cell:width$}") }
            };
            let cells: Vec<_> = row.iter().zip(&widths).enumerate().map(pad).collect();
            writeln!(f, "{}", cells.join("  ").trim_end())?;
            if at == 0 {
                writeln!(f, "{rule}")?;
            }
        }
        let (size, unit) = if self.bytes < 1 << 20 { (1 << 10, "KB") } else { (1 << 20, "MB") };
        writeln!(f, "{rule}")?;
        writeln!(
            f,
            "Total params: {} ({:.2} {unit})",
            grouped(self.total_params()),
            self.bytes as f64 / f64::from(size)
        )?;
        writeln!(f, "Trainable params: {}", grouped(self.trainable))?;
        write!(f, "Non-trainable params: {}", grouped(self.others))
    }
}
