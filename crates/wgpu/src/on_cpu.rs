//! Runs a graph for which the GPU has no working kernel: its inputs go to the CPU, and its outputs come back.

use std::sync::{Arc, OnceLock};

use tinsmith_cpu::{Cpu, CpuOptions};
use tinsmith_graph::backend::{Backend, Buffer, Download, Executable, FAULT_WORDS};
use tinsmith_graph::fallback::CpuFallback;
use tinsmith_graph::graph::{Graph, Value};
use tinsmith_graph::{DType, Error, Result};

use crate::engine::Shared;

/// A GPU's own CPU device, opened when it is first needed.
pub(crate) type StandIn = OnceLock<Arc<Cpu>>;

const FAULT_RECORD: Value = Value { dtype: DType::I32, elements: FAULT_WORDS, is_input: true, held: true };

pub(crate) struct OnCpu {
    gpu: Arc<Shared>,
    cpu: Arc<Cpu>,
    compiled: Box<dyn Executable>,
    inputs: Vec<Value>,
    outputs: Vec<Value>,
    fallback: Arc<CpuFallback>,
    /// What a run gives once the last permit has gone.
    refusal: Error,
}

impl OnCpu {
    pub fn new(
        graph: &Graph,
        gpu: &Arc<Shared>,
        cpu: &StandIn,
        fallback: &Arc<CpuFallback>,
        refusal: Error,
    ) -> Result<Self> {
        let cpu = cpu.get_or_init(|| Arc::new(Cpu::new(&CpuOptions::default()))).clone();
        // A run that fails on its way back must leave the copies of its inputs as they were.
        let mut graph = graph.clone();
        graph.values.iter_mut().for_each(|value| value.held |= value.is_input);
        Ok(Self {
            compiled: cpu.compile(&graph)?,
            inputs: graph.inputs().map(|id| graph.values[id]).collect(),
            outputs: graph.outputs().map(|id| graph.values[id]).collect(),
            gpu: gpu.clone(),
            cpu,
            fallback: fallback.clone(),
            refusal,
        })
    }

    fn to_cpu(&self, buffer: &Buffer, value: &Value) -> Result<Buffer> {
        self.cpu.upload(self.gpu.download(&[whole(buffer, value)])?.remove(0))
    }

    /// The copy stays with the buffer, so that a model's weights cross once and not at every token.
    fn kept_copy(&self, buffer: &Buffer, value: &Value) -> Result<Buffer> {
        let mut kept = self.gpu.lease_of(buffer)?.on_cpu.lock();
        let copy = kept.take().map_or_else(|| self.to_cpu(buffer, value), Ok)?;
        Ok(kept.insert(copy).clone())
    }
}

fn whole<'b>(buffer: &'b Buffer, value: &Value) -> Download<'b> {
    Download { buffer, dtype: value.dtype, range: 0..value.elements }
}

impl Executable for OnCpu {
    fn run(&self, inputs: &[Buffer], args: &[u32], fault: &Buffer) -> Result<Vec<Buffer>> {
        if !self.fallback.is_permitted() {
            return Err(self.refusal.clone());
        }
        let inputs = inputs.iter().zip(&self.inputs).map(|(buffer, value)| self.kept_copy(buffer, value));
        let (inputs, record) = (inputs.collect::<Result<Vec<_>>>()?, self.to_cpu(fault, &FAULT_RECORD)?);
        let results = self.compiled.run(&inputs, args, &record)?;
        let read = |buffer, value| self.cpu.download(&[whole(buffer, value)]).map(|mut parts| parts.remove(0));
        let outputs = results.iter().zip(&self.outputs).map(|(buffer, value)| self.gpu.upload(read(buffer, value)?));
        let outputs = outputs.collect::<Result<_>>()?;
        self.gpu.overwrite(fault, read(&record, &FAULT_RECORD)?)?;
        self.fallback.count_run();
        Ok(outputs)
    }
}
