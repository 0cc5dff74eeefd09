//! A program as text: what it takes, a line for each operation that it needs, and what it gives.

use std::fmt;

use tinsmith_graph::Class;
use tinsmith_graph::graph::{Operand, Source};

use super::stage::{Argument, Role, Stage};
use super::{OutputSource, Program};
use crate::DType;

struct Printer<'a, 'f> {
    program: &'a Program,
    f: &'a mut fmt::Formatter<'f>,
    slot_names: Vec<String>,
    results: usize,
}

impl Printer<'_, '_> {
    fn state_name(&self, state: usize) -> String {
        self.program.state_names[state].clone().unwrap_or_else(|| format!("state{state}"))
    }

    fn number(&self, argument: Argument, dtype: DType) -> String {
        match argument {
            Argument::Fixed(word) if dtype.class() == Class::Float => format!("{:?}", f32::from_bits(word)),
            Argument::Fixed(word) => dtype.class().number(word).to_string(),
            Argument::Key { stream, .. } => format!("key from random{stream}"),
            Argument::Setting(setting) => self.program.definition.settings[setting].name().to_owned(),
            Argument::Offset { .. } => "offset".to_owned(),
        }
    }

    /// A view that does more than reshape or broadcast shows its strides and offset.
    fn operand(&self, stage: &Stage, names: &[String], operand: &Operand) -> String {
        let (name, layout) = match operand.source {
            Source::Arg(arg) => return self.number(stage.body.args[arg], operand.dtype),
            Source::Position => ("positions", &operand.layout),
            Source::Value(id) => (names[id].as_str(), &operand.layout),
        };
        let shift =
            operand.shift.map_or(0, |arg| if let Argument::Fixed(by) = stage.body.args[arg] { by as usize } else { 0 });
        let mut distinct = layout.clone();
        distinct
            .shape
            .iter_mut()
            .zip(&layout.strides)
            .filter(|(_, stride)| **stride == 0)
            .for_each(|(size, _)| *size = 1);
        let is_all = operand.value().is_none_or(|id| stage.graph.values[id].elements == distinct.elements());
        match is_all && distinct.is_packed() {
            true => name.to_owned(),
            false => format!("{name} as {:?} by {:?} from {}", layout.shape, layout.strides, layout.offset + shift),
        }
    }

    fn stage(&mut self, stage: &Stage) -> fmt::Result {
        let name = |role: &Role| {
            if let Role::Input { slot, .. } = role { self.slot_names[*slot].clone() } else { String::new() }
        };
        let mut names: Vec<_> = stage.roles.iter().map(name).collect();
        for (node, _) in stage.graph.nodes.iter().zip(stage.graph.needed()).filter(|&(_, is_needed)| is_needed) {
            for id in node.results.clone() {
                names[id] = format!("t{}", self.results);
                self.results += 1;
                if let Role::Result(slot) = stage.roles[id] {
                    self.slot_names[slot].clone_from(&names[id]);
                }
            }
            let operands: Vec<_> =
                stage.graph.operands_of(node).iter().map(|it| self.operand(stage, &names, it)).collect();
            let (results, dtype) =
                (names[node.results.clone()].join(", "), stage.graph.values[node.results.start].dtype);
            writeln!(self.f, "  {results}: {:?} {dtype} = {}({})", node.shape, node.op.name(), operands.join(", "))?;
        }
        for &(state, slot) in &stage.writes {
            let name = self.state_name(state);
            writeln!(self.f, "  {name} <- {}", self.slot_names[slot])?;
        }
        Ok(())
    }

    fn program(&mut self) -> fmt::Result {
        let Program { device, definition, .. } = self.program;
        writeln!(self.f, "program on the {device}")?;
        for (slot, (shape, dtype)) in definition.inputs.iter().enumerate() {
            self.slot_names[slot] = format!("input{slot}");
            writeln!(self.f, "  input{slot}: {shape:?} {dtype}")?;
        }
        for (at, state) in definition.state.iter().enumerate() {
            self.slot_names[state.slot] = self.state_name(at);
            writeln!(self.f, "  {}: {:?} {}, state", self.slot_names[state.slot], state.shape, state.dtype)?;
        }
        for (at, constant) in definition.constants.iter().enumerate() {
            self.slot_names[constant.slot] = format!("constant{at}");
            writeln!(self.f, "  constant{at}: {} elements", constant.value.elements)?;
        }
        for (at, stage) in definition.stages.iter().enumerate() {
            writeln!(self.f, "stage {at}")?;
            self.stage(stage)?;
        }
        let outputs = definition.outputs.iter().map(|output| match output.source {
            OutputSource::Slot(slot) => self.slot_names[slot].clone(),
            OutputSource::Number(word) => self.number(Argument::Fixed(word), output.dtype),
            OutputSource::Positions => "positions".to_owned(),
        });
        let outputs = outputs.collect::<Vec<_>>().join(", ");
        write!(self.f, "return [{outputs}]")
    }
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Printer { program: self, f, slot_names: vec![String::new(); self.definition.slots], results: 0 }.program()
    }
}

impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
