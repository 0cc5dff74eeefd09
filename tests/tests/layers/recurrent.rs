//! What recurrent layers cost, how they start, and their dropout.

use tinsmith_autograd::{grad, value_and_grad};
use tinsmith_layers::*;
use tinsmith_tensor::{Device, Module, Result, Tensor};
use tinsmith_tests::assert_close;

use crate::{normal, values};

on_every_device!(
    a_large_lstms_step_is_one_dispatch_each_way_on_a_gpu,
    a_small_cell_takes_its_sequence_in_one_kernel,
    dropout_masks_last_for_the_whole_sequence
);

fn dispatches(device: &Device, layer: &impl Layer, steps: usize, backward: bool) -> Result<u64> {
    let x = normal([4, steps, 8], 1)?;
    device.wait()?;
    let before = device.usage().dispatches;
    let loss = || layer.forward(&x, &mut Context::training(0))?.square()?.mean(..);
    let _results = if backward { value_and_grad(layer, loss)? } else { (loss()?, Default::default()) };
    device.wait()?;
    Ok(device.usage().dispatches - before)
}

fn a_small_cell_takes_its_sequence_in_one_kernel(device: &Device) -> Result<()> {
    let lstm = LSTM::new(16).recurrent_dropout(0.5).build_for([1, 8])?;
    let gru = Bidirectional::new(GRU::new(16).return_sequences(true)).build_for([1, 8])?;
    // Long sums may be split, which takes a few more.
    assert!(dispatches(device, &lstm, 200, true)? < dispatches(device, &lstm, 20, true)? + 12);
    assert!(dispatches(device, &gru, 200, true)? < dispatches(device, &gru, 20, true)? + 12);
    Ok(())
}

fn a_large_lstms_step_is_one_dispatch_each_way_on_a_gpu(device: &Device) -> Result<()> {
    let lstm = LSTM::new(192).return_sequences(true).build_for([1, 8])?;
    let dispatches = |steps: usize, backward: bool| dispatches(device, &lstm, steps, backward);
    let each_step = |backward| Result::<u64>::Ok((dispatches(24, backward)? - dispatches(12, backward)?).div_ceil(12));
    // The CPU unrolls it, into a product and a map forwards, and a product and two copies backwards.
    let (forward, both) = (each_step(false)?, each_step(true)?);
    assert!(
        if device.is_gpu() { (forward, both) == (1, 2) } else { forward == 2 && both <= 5 },
        "{forward} forward, and {both} in all"
    );
    Ok(())
}

fn dropout_masks_last_for_the_whole_sequence(_: &Device) -> Result<()> {
    let identity = Initializer::Identity { gain: 1.0 };
    let adder = SimpleRNN::new(8).activation(Activation::Linear).kernel_initializer(identity);
    let adder = adder.recurrent_initializer(identity).return_sequences(true);
    let x = Tensor::ones([16, 3, 8])?;
    // Each unit's three outputs, if it is dropped and if it is kept.
    for (layer, dropped, kept) in [
        (adder.clone().dropout(0.5), [0.0, 0.0, 0.0], [2.0, 4.0, 6.0]),
        (adder.recurrent_dropout(0.5), [1.0, 1.0, 1.0], [1.0, 3.0, 7.0]),
    ] {
        let layer = layer.build_for([3, 8])?;
        let by_unit = |context: &mut Context| layer.forward(&x, context)?.swap_axes(1, 2)?.to_vec::<f32>();
        let outputs = by_unit(&mut Context::training(1))?;
        let count = |wanted: [f32; 3]| outputs.chunks(3).filter(|&unit| unit == wanted).count();
        assert!(count(dropped) + count(kept) == 128 && (44..84).contains(&count(kept)), "{outputs:?}");
        assert_eq!(by_unit(&mut Context::inference())?, [1.0, 2.0, 3.0].repeat(128));
    }
    Ok(())
}

/// With recurrent dropout each gate has its own product. At a rate that drops nothing, that must change nothing.
#[test]
fn gates_computed_apart_agree_with_gates_computed_together() -> Result<()> {
    let x = normal([2, 4, 3], 1)?;
    let layers: [Box<dyn Layer>; 3] = [
        Box::new(LSTM::new(2).dropout(1e-9).recurrent_dropout(1e-9).build_for([4, 3])?),
        Box::new(GRU::new(2).dropout(1e-9).recurrent_dropout(1e-9).build_for([4, 3])?),
        Box::new(GRU::new(2).reset_after(false).recurrent_dropout(1e-9).build_for([4, 3])?),
    ];
    for layer in layers {
        let slope = |mut context: Context| grad(&x, |x| layer.forward(x, &mut context)?.square()?.sum(..));
        assert_close(&slope(Context::training(0))?, &slope(Context::inference())?.to_vec()?, 1e-5)?;
    }
    Ok(())
}

#[test]
fn weights_start_as_in_keras() -> Result<()> {
    let both = Bidirectional::new(LSTM::new(2)).build_for([4, 3])?;
    assert_eq!(both.named_params()[4].0, "backward_layer/recurrent_kernel");
    let weights = values(&both)?;
    assert_eq!(weights[2], [0.0, 0.0, 1.0, 1.0, 0.0, 0.0, 0.0, 0.0]);
    assert_ne!(weights[0], weights[3]);

    // Glorot's bound for a [64, 64] matrix, though the kernels are [64, 4, 16] and [4, 16, 64].
    let attention = values(&MultiHeadAttention::new(4, 16).build_for([5, 64])?)?;
    for kernel in attention.iter().step_by(2) {
        let share = kernel.iter().fold(0f32, |most, value| most.max(value.abs())) / (6f32 / 128.0).sqrt();
        assert!((0.98..1.001).contains(&share), "{share}");
    }
    Ok(())
}
