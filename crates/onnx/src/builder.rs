//! The graph that is being written, and the name that each of the program's values has in it.

use std::collections::{HashMap, HashSet};

use tinsmith_layers::tensor::{DType, Result, Tensor};

use crate::merged::{Merged, bytes_of};
use crate::proto::{self, Attribute, Graph, Initializer, Node, int, ints, signed, type_of};
use crate::recording::Id;
use crate::sizes::Size;

pub type Name = String;

/// The order of a value's axes. ONNX's windows need channels first, and a value stays so until something needs it back.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Form {
    Plain,
    ChannelsFirst,
}

impl Form {
    /// Where an axis of the plain form is in this one.
    pub fn axis(self, axis: usize, rank: usize) -> usize {
        match self {
            Self::ChannelsFirst if axis > 0 => axis % (rank - 1) + 1,
            _ => axis,
        }
    }

    /// The plain form's axes, in this one's order.
    pub fn order(self, rank: usize) -> Vec<usize> {
        let mut order: Vec<_> = (0..rank).collect();
        order.sort_by_key(|&axis| self.axis(axis, rank));
        order
    }
}

pub struct Builder<'a> {
    pub program: &'a Merged,
    pub graph: Graph,
    /// What new names start with.
    pub prefix: &'a str,
    /// An axis for each open size that some value has, the inputs' first.
    pub known: Vec<(Size, Id, usize)>,
    pub sizes: HashMap<Size, Name>,
    /// The form in which each value was computed.
    made: HashMap<Id, Form>,
    forms: HashMap<(Id, Form), Name>,
    /// A weight that many steps use is stored once.
    orders: HashMap<(Id, Vec<usize>), Name>,
    literals: HashMap<Initializer, Name>,
    /// Each name that is taken, with the next number to try after it.
    taken: HashMap<Name, usize>,
}

impl<'a> Builder<'a> {
    pub fn new(program: &'a Merged) -> Self {
        let (graph, known, sizes, made, forms, orders, literals, taken) = Default::default();
        Self { program, graph, prefix: "", known, sizes, made, forms, orders, literals, taken }
    }

    /// `wanted`, with a number if it is taken.
    pub fn fresh(&mut self, wanted: &str) -> Name {
        let mut name = wanted.to_owned();
        while self.taken.contains_key(&name) {
            let number = self.taken.entry(wanted.into()).or_insert(1);
            name = format!("{wanted}_{number}");
            *number += 1;
        }
        self.taken.insert(name.clone(), 1);
        name
    }

    pub fn many(&mut self, operator: &str, inputs: &[&str], attributes: Vec<Attribute>, count: usize) -> Vec<Name> {
        let wanted = if self.prefix.is_empty() { operator.into() } else { format!("{}/{operator}", self.prefix) };
        let outputs: Vec<_> = (0..count).map(|_| self.fresh(&wanted)).collect();
        let (inputs, name) = (inputs.iter().map(|&input| input.into()).collect(), outputs[0].clone());
        self.graph.nodes.push(Node { inputs, outputs: outputs.clone(), name, operator: operator.into(), attributes });
        outputs
    }

    pub fn node(&mut self, operator: &str, inputs: &[&str], attributes: impl Into<Vec<Attribute>>) -> Name {
        self.many(operator, inputs, attributes.into(), 1).remove(0)
    }

    pub fn op(&mut self, operator: &str, inputs: &[&str]) -> Name {
        self.node(operator, inputs, [])
    }

    /// A node whose second input is a list, such as of axes.
    pub fn with_ints(&mut self, operator: &str, input: &str, values: &[i64]) -> Name {
        let values = self.ints(values);
        self.op(operator, &[input, &values])
    }

    /// A node whose second input is a float.
    pub fn with_float(&mut self, operator: &str, input: &str, value: f32) -> Name {
        let value = self.scalar(value, DType::F32);
        self.op(operator, &[input, &value])
    }

    pub fn cast(&mut self, input: &str, element: i32) -> Name {
        self.node("Cast", &[input], [int("to", element as usize)])
    }

    pub fn transpose(&mut self, input: &str, order: &[usize]) -> Name {
        self.node("Transpose", &[input], [ints("perm", order)])
    }

    pub fn concat(&mut self, parts: &[Name], axis: usize) -> Name {
        self.node("Concat", &Vec::from_iter(parts.iter().map(String::as_str)), [int("axis", axis)])
    }

    pub fn ints(&mut self, values: &[i64]) -> Name {
        let bytes = values.iter().flat_map(|value| value.to_le_bytes()).collect();
        self.literal(vec![values.len() as i64], proto::INT64, bytes)
    }

    pub fn scalar(&mut self, value: f32, dtype: DType) -> Name {
        self.word(if dtype.is_float() { value.to_bits() } else { value as i32 as u32 }, dtype)
    }

    /// A scalar, from its bits.
    pub fn word(&mut self, bits: u32, dtype: DType) -> Name {
        let width = if dtype == DType::Bool {
            1
        } else if dtype.is_float() {
            4
        } else {
            dtype.bytes(1)
        };
        self.literal(Vec::new(), type_of(dtype), bits.to_le_bytes()[..width].to_vec())
    }

    fn literal(&mut self, shape: Vec<i64>, element: i32, bytes: Vec<u8>) -> Name {
        let literal = Initializer { shape, element, name: Name::new(), bytes };
        if !self.literals.contains_key(&literal) {
            let name = self.fresh("constant");
            self.graph.initializers.push(Initializer { name: name.clone(), ..literal.clone() });
            self.literals.insert(literal.clone(), name);
        }
        self.literals[&literal].clone()
    }

    /// Stores a tensor that is made from the constant `id`, under the name of its weight.
    pub fn initializer(&mut self, id: Id, tensor: &Tensor) -> Result<Name> {
        let (shape, element, bytes) = (signed(tensor.shape()), type_of(tensor.dtype()), bytes_of(tensor)?);
        let name = match &self.program.instructions[id.0].weight {
            None if tensor.size() == 1 => return Ok(self.literal(shape, element, bytes)),
            weight => self.fresh(weight.as_deref().unwrap_or("constant")),
        };
        self.graph.initializers.push(Initializer { shape, element, name: name.clone(), bytes });
        Ok(name)
    }

    pub fn constant(&self, id: Id) -> Option<&'a Tensor> {
        self.program.value(id).constant.as_ref()
    }

    pub fn shape_of(&self, id: Id) -> &'a [Size] {
        &self.program.value(id).shape
    }

    pub fn define(&mut self, id: Id, form: Form, name: Name) {
        self.made.insert(id, form);
        self.forms.insert((id, form), name);
        for (axis, &size) in self.shape_of(id).iter().enumerate() {
            if size.fixed().is_none() && self.known.iter().all(|known| known.0 != size) {
                self.known.push((size, id, axis));
            }
        }
    }

    /// The form that costs nothing.
    pub fn form_of(&self, id: Id) -> Form {
        self.made.get(&id).copied().unwrap_or(Form::Plain)
    }

    /// A value in that form, and where this axis is in it.
    pub fn any_form(&mut self, id: Id, axis: usize) -> Result<(Name, usize)> {
        let form = self.form_of(id);
        Ok((self.get(id, form)?, form.axis(axis, self.shape_of(id).len())))
    }

    pub fn plain(&mut self, id: Id) -> Result<Name> {
        self.get(id, Form::Plain)
    }

    pub fn get(&mut self, id: Id, form: Form) -> Result<Name> {
        if let Some(name) = self.forms.get(&(id, form)) {
            return Ok(name.clone());
        }
        let rank = self.shape_of(id).len();
        let name = match (self.constant(id), form) {
            (Some(tensor), Form::Plain) => self.initializer(id, tensor)?,
            (_, Form::ChannelsFirst) => self.permuted(id, &form.order(rank))?,
            (None, Form::Plain) => {
                let first = self.forms[&(id, Form::ChannelsFirst)].clone();
                self.transpose(&first, &Vec::from_iter((0..rank).map(|axis| Form::ChannelsFirst.axis(axis, rank))))
            }
        };
        self.forms.insert((id, form), name.clone());
        Ok(name)
    }

    /// A value with its axes in another order, after leading axes of size 1 have made them that many.
    pub fn permuted(&mut self, id: Id, order: &[usize]) -> Result<Name> {
        let missing = order.len() - self.shape_of(id).len();
        if let Some(tensor) = self.constant(id) {
            let key = (id, order.to_vec());
            if !self.orders.contains_key(&key) {
                let widened = tensor.reshape([&vec![1; missing], tensor.shape()].concat())?;
                let name = self.initializer(id, &widened.permute(order)?)?;
                self.orders.insert(key.clone(), name);
            }
            return Ok(self.orders[&key].clone());
        }
        let mut name = self.plain(id)?;
        if missing > 0 {
            name = self.with_ints("Unsqueeze", &name, &Vec::from_iter(0..missing as i64));
        }
        Ok(self.transpose(&name, order))
    }

    /// The graph, without what its outputs, of these names, do not need.
    pub fn finish(mut self, outputs: &[Name]) -> Graph {
        let mut needed: HashSet<_> = outputs.iter().cloned().collect();
        self.graph.nodes.reverse();
        self.graph.nodes.retain(|node| {
            let is_needed = node.outputs.iter().any(|output| needed.contains(output));
            needed.extend(node.inputs.iter().filter(|_| is_needed).cloned());
            is_needed
        });
        self.graph.nodes.reverse();
        self.graph.initializers.retain(|initializer| needed.contains(&initializer.name));
        self.graph
    }
}
