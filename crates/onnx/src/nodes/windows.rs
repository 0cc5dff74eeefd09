//! Convolution, pooling and batch normalization, which ONNX does with the channels first.

use tinsmith_layers::tensor::record::{Window, WindowOp};
use tinsmith_layers::tensor::{Error, ErrorKind, Padding, Result};

use super::Emitted;
use crate::builder::{Builder, Form, Name};
use crate::merged::Instruction;
use crate::proto::{Attribute, float, int, ints, text};
use crate::recording::Id;
use crate::sizes::{Size, cannot_follow_size};

/// One spatial axis of a window.
struct Axis {
    input: Size,
    output: Size,
    stride: usize,
    span: usize,
}

impl Axis {
    /// How far windows at `positions` places reach beyond an image of this size.
    fn overhang(&self, positions: Size, image: Size) -> Size {
        positions.with(image, |positions, image| (positions - 1) * self.stride as i64 + self.span as i64 - image)
    }
}

impl Builder<'_> {
    pub(super) fn windowed(
        &mut self,
        step: &Instruction,
        op: WindowOp,
        window: &Window,
        padding: &Padding,
    ) -> Result<Name> {
        let (input, output) = (self.shape_of(step.inputs[0]), &step.results[0].shape);
        let (rank, first) = (input.len(), 5 - input.len());
        let axis = |at: usize| Axis {
            input: input[at - first + 1],
            output: output[at - first + 1],
            stride: window.stride[at],
            span: (window.taps[at] - 1) * window.dilation[at] + 1,
        };
        let axes: Vec<_> = (first..3).map(axis).collect();
        let mut attributes =
            vec![ints("kernel_shape", &window.taps[first..]), ints("strides", &window.stride[first..])];
        let operator = match op {
            WindowOp::Conv { .. } => "Conv",
            WindowOp::ConvTranspose { .. } => "ConvTranspose",
            WindowOp::MaxPool => "MaxPool",
            WindowOp::AveragePool => "AveragePool",
        };
        let attempt = match op {
            WindowOp::ConvTranspose { .. } => cuts(&axes, &window.before[first..]),
            _ => pads(&axes, padding).map(|pads| vec![pads]),
        };
        attributes.extend(attempt.ok_or_else(|| cannot_follow_size(operator, "its padding"))?);
        let x = self.get(step.inputs[0], Form::ChannelsFirst)?;
        let (WindowOp::Conv { groups } | WindowOp::ConvTranspose { groups }) = op else {
            return Ok(self.node(operator, &[&x], attributes));
        };
        attributes.extend([ints("dilations", &window.dilation[first..]), int("group", groups)]);
        let order: Vec<_> = [rank - 1, rank - 2].into_iter().chain(0..rank - 2).collect();
        let kernel = self.permuted(step.inputs[1], &order)?;
        Ok(self.node(operator, &[&x, &kernel], attributes))
    }

    pub(super) fn bilinear(&mut self, input: Id, shape: &[Size]) -> Result<Name> {
        let x = self.get(input, Form::ChannelsFirst)?;
        let (x, sizes) = (self.floats(input, &x), self.shape(&[0, 3, 1, 2].map(|axis| shape[axis]))?);
        Ok(self.node("Resize", &[&x, "", "", &sizes], [text("mode", "linear")]))
    }

    pub(super) fn batch_norm(&mut self, inputs: &[Id], axis: usize, epsilon: f32) -> Result<Emitted> {
        let rank = self.shape_of(inputs[0]).len();
        let form = if axis > 1 && axis + 1 == rank { Form::ChannelsFirst } else { Form::Plain };
        let x = self.get(inputs[0], form)?;
        let mut names = vec![self.floats(inputs[0], &x)];
        for &id in &inputs[1..] {
            let refusal = || Error::new(ErrorKind::Argument, "batch normalization", "its weights must be constants");
            let channels = self.shape_of(inputs[0])[axis].0[0] as usize;
            let vector = self.constant(id).ok_or_else(refusal)?.flatten()?.broadcast_to([channels])?;
            names.push(self.initializer(id, &vector)?);
        }
        // Channels that are neither first nor last change places with axis 1, and back.
        let mut order: Vec<_> = (0..rank).collect();
        order.swap(1, form.axis(axis, rank));
        if !order.is_sorted() {
            names[0] = self.transpose(&names[0], &order);
        }
        let names: Vec<_> = names.iter().map(String::as_str).collect();
        let y = self.node("BatchNormalization", &names, [float("epsilon", epsilon)]);
        Ok((form, if order.is_sorted() { y } else { self.transpose(&y, &order) }))
    }
}

fn pads(axes: &[Axis], padding: &Padding) -> Option<Attribute> {
    let is_open = |axis: &Axis| axis.stride > 1 && axis.input.fixed().is_none();
    let widths = match padding {
        Padding::Valid => vec![(0, 0); axes.len()],
        Padding::Causal => axes.iter().map(|axis| (axis.span - 1, 0)).collect(),
        Padding::Explicit(widths) => widths.clone(),
        Padding::Same if !axes.iter().any(is_open) => {
            let totals = axes.iter().map(|axis| axis.overhang(axis.output, axis.input).0[0].max(0) as usize);
            totals.map(|total| (total / 2, total - total / 2)).collect()
        }
        Padding::Same if axes.iter().all(|axis| axis.span == 1) => vec![(0, 0); axes.len()],
        // Where a window is narrower than its stride, runtimes differ on whether the padding can be negative.
        Padding::Same if axes.iter().all(|axis| axis.span >= axis.stride) => {
            return Some(text("auto_pad", "SAME_UPPER"));
        }
        _ => return None,
    };
    let (before, after): (Vec<_>, Vec<_>) = widths.into_iter().unzip();
    Some(ints("pads", &[before, after].concat()))
}

/// What a transposed convolution takes from, or adds to, all that its windows cover.
fn cuts(axes: &[Axis], before: &[usize]) -> Option<Vec<Attribute>> {
    let (mut pads, mut added) = (before.to_vec(), Vec::new());
    for (axis, &before) in axes.iter().zip(before) {
        let after = axis.overhang(axis.input, axis.output).fixed()? - before as i64;
        pads.push(after.max(0) as usize);
        added.push((-after).max(0) as usize);
    }
    Some(vec![ints("pads", &pads), ints("output_padding", &added)])
}
