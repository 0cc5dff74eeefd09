//! Internal: builds graphs by hand, and runs them on any back end. The self-tests use it, and so do this crate's tests.

use tinsmith_graph::backend::{Backend, Buffer, Download, Executable, FAULT_WORDS, HostData};
use tinsmith_graph::func::{Func, random};
use tinsmith_graph::graph::{Graph, Node, Operand, Source, Value};
use tinsmith_graph::layout::Layout;
use tinsmith_graph::op::{Fixed, Op, Product, Reducer, Split};
use tinsmith_graph::window::{Conv, Direction, Window};
use tinsmith_graph::{DType, Result};

#[derive(Default)]
pub struct Build {
    pub graph: Graph,
    pub inputs: Vec<HostData>,
    pub args: Vec<u32>,
    /// Whether random inputs are left empty, for a graph that is not to be run.
    pub is_dry: bool,
}

impl Build {
    pub fn value(&mut self, dtype: DType, shape: &[usize], is_input: bool) -> Operand {
        self.graph.values.push(Value { dtype, elements: shape.iter().product(), is_input, held: is_input });
        Operand {
            source: Source::Value(self.graph.values.len() - 1),
            dtype,
            layout: Layout::packed(shape),
            shift: None,
        }
    }

    pub fn input(&mut self, data: HostData, shape: &[usize]) -> Operand {
        let dtype = data.dtype();
        self.inputs.push(data);
        self.value(dtype, shape, true)
    }

    fn draws(&self, shape: &[usize]) -> impl ExactSizeIterator<Item = f32> + use<> {
        let key = self.inputs.len() as u32;
        (0..if self.is_dry { 0 } else { shape.iter().product::<usize>() as u32 }).map(move |at| random(at, 7, key))
    }

    /// Floats in [-1, 1), or integers in -9..=9, which wrap if they are unsigned.
    pub fn random(&mut self, dtype: DType, shape: &[usize]) -> Operand {
        if dtype.is_quantized() {
            let (elements, mut draws) =
                (self.draws(shape).len(), self.draws(&[2 * shape.iter().product::<usize>() + 512]));
            return self.input(
                HostData::scrambled(dtype, elements, || draws.next().map_or(0, |draw| (256.0 * draw) as u8)),
                shape,
            );
        }
        let draws = self.draws(shape).map(|draw| 2.0 * draw - 1.0);
        let word = |draw: f32| if dtype.is_float() { draw.to_bits() } else { (10.0 * draw) as i32 as u32 };
        self.input(HostData::from_words(dtype, draws.map(word)), shape)
    }

    pub fn indices(&mut self, limit: usize, shape: &[usize]) -> Operand {
        self.input(HostData::I32(self.draws(shape).map(|draw| (draw * limit as f32) as i32).collect()), shape)
    }

    pub fn scalar(&mut self, dtype: DType, word: u32, shape: &[usize]) -> Operand {
        self.args.push(word);
        Operand { source: Source::Arg(self.args.len() - 1), dtype, layout: Layout::repeated(shape), shift: None }
    }

    pub fn node(&mut self, op: Op, operands: &[&Operand], dtype: DType, shape: &[usize]) -> Operand {
        let (first, result) = (self.graph.operands.len(), self.graph.values.len());
        self.graph.operands.extend(operands.iter().copied().cloned());
        let operands = first..self.graph.operands.len();
        self.graph.nodes.push(Node { op, operands, results: result..result + 1, shape: shape.into() });
        self.value(dtype, shape, false)
    }

    /// A kernel of its own, with the type and shape of each result. They are all held.
    pub fn fixed(&mut self, op: Fixed, operands: &[&Operand], results: &[(DType, &[usize])]) -> Vec<Operand> {
        let mut made = vec![self.node(Op::Fixed(op), operands, results[0].0, results[0].1)];
        made.extend(results[1..].iter().map(|&(dtype, shape)| self.value(dtype, shape, false)));
        let node = self.graph.nodes.len() - 1;
        self.graph.nodes[node].results.end += results.len() - 1;
        made.iter().for_each(|result| self.hold(result, true));
        made
    }

    pub fn map(&mut self, func: Func, operands: &[&Operand]) -> Operand {
        let dtype = match func {
            Func::Cast(dtype) => dtype,
            Func::IsNan | Func::IsFinite | Func::Eq | Func::Ne | Func::Lt | Func::Le => DType::Bool,
            Func::Random => DType::F32,
            _ => operands[operands.len() - 1].dtype,
        };
        self.node(Op::Map(func), operands, dtype, &operands[0].layout.shape)
    }

    /// Keeps the axis, with size 1.
    pub fn reduce(&mut self, reducer: Reducer, x: &Operand, axis: usize) -> Operand {
        let split = Split::around(&x.layout.shape, axis..axis + 1);
        let mut shape = x.layout.shape.clone();
        shape[axis] = 1;
        self.node(Op::Reduce { reducer, split }, &[x], x.dtype, &shape)
    }

    pub fn matmul(&mut self, a: &Operand, b: &Operand) -> Operand {
        let mut shape = a.layout.shape.clone();
        let last = shape.len() - 1;
        shape[last] = b.layout.shape[last];
        self.node(Op::Product(Product::Matmul), &[a, b], a.dtype, &shape)
    }

    /// One direction of a convolution of random operands.
    pub fn conv(&mut self, dtype: DType, direction: Direction, conv: &Conv) -> Operand {
        use Direction::*;
        let operands = match direction {
            Response => [Image, Filter],
            Image => [Response, Filter],
            Filter => [Image, Response],
        };
        let [a, b] = operands.map(|array| self.random(dtype, &conv.matrix(array)));
        self.node(
            Op::Product(Product::Conv(direction, Box::new(conv.clone()))),
            &[&a, &b],
            dtype,
            &conv.matrix(direction),
        )
    }

    /// Says whether a tensor refers to the value: results that are held are outputs, and inputs that are not may go.
    pub fn hold(&mut self, x: &Operand, held: bool) {
        self.graph.values[x.value().unwrap()].held = held;
    }

    /// The inputs' buffers, and a clear fault record.
    pub fn upload(&self, backend: &dyn Backend) -> Result<(Vec<Buffer>, Buffer)> {
        let inputs = self.inputs.iter().map(|data| backend.upload(data.clone())).collect::<Result<_>>()?;
        Ok((inputs, backend.upload(HostData::I32(vec![0; FAULT_WORDS]))?))
    }

    /// The outputs, and then the fault record without its spare word.
    pub fn run(&self, backend: &dyn Backend) -> Result<Vec<HostData>> {
        self.run_compiled(backend, &*backend.compile(&self.graph)?)
    }

    pub fn run_compiled(&self, backend: &dyn Backend, compiled: &dyn Executable) -> Result<Vec<HostData>> {
        let (inputs, fault) = self.upload(backend)?;
        let outputs = compiled.run(&inputs, &self.args, &fault)?;
        let values = self.graph.outputs().map(|id| self.graph.values[id]);
        let mut parts: Vec<_> = values
            .zip(&outputs)
            .map(|(value, buffer)| Download { buffer, dtype: value.dtype, range: 0..value.elements })
            .collect();
        parts.push(Download { buffer: &fault, dtype: DType::I32, range: 0..3 });
        backend.download(&parts)
    }
}

/// The last two axes, swapped.
pub fn transposed(x: &Operand) -> Operand {
    let (mut x, last) = (x.clone(), x.layout.shape.len() - 1);
    x.layout.shape.swap(last - 1, last);
    x.layout.strides.swap(last - 1, last);
    x
}

/// Axes of size 1, repeated.
pub fn broadcast(x: &Operand, shape: &[usize]) -> Operand {
    let strides =
        x.layout.shape.iter().zip(&x.layout.strides).map(|(&size, &stride)| if size == 1 { 0 } else { stride });
    Operand { layout: Layout { shape: shape.into(), strides: strides.collect(), offset: x.layout.offset }, ..x.clone() }
}

/// A convolution of `[batch, size, size, in_channels]` with a square window, padded by half of it.
pub fn square_conv([batch, size, in_channels, out_channels]: [usize; 4], taps: usize, stride: usize) -> Conv {
    let square = |side| [1, side, side];
    let window = Window {
        input: square(size),
        output: square(size.div_ceil(stride)),
        taps: square(taps),
        stride: square(stride),
        dilation: [1; 3],
        before: [0, taps / 2, taps / 2],
    };
    Conv { batch, window, in_channels, out_channels, groups: 1 }
}
