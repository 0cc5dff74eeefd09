//! Where versions of Keras compute different things from one file, a model does what the one that saved it did.

use tinsmith_formats::files::{Archive, Extras};
use tinsmith_formats::{Value, json};
use tinsmith_layers::DROPS_MASK;
use tinsmith_tensor::Result;

/// Before this version, Keras overrode a call's saved `training` argument with the model's mode.
const HEEDS_SAVED_MODE: [u32; 3] = [3, 16, 0];
/// In this version alone, as far as is known, these layers pass no mask on.
const DROPS_MASKS: [u32; 3] = [3, 16, 0];
const RECURRENT: [&str; 8] =
    ["SimpleRNN", "LSTM", "GRU", "RNN", "Bidirectional", "ConvLSTM1D", "ConvLSTM2D", "ConvLSTM3D"];

/// The note that lists such layers in a file of ours, as JSON pointers. Keras would refuse an option for it.
const NOTE: (&str, u64) = ("tinsmith/drop_masks", 1);

/// Changes a model's settings to say what the file's writer meant by them.
pub(super) fn interpret(archive: &mut Archive) -> Result<()> {
    let listed = archive.extras.get(NOTE.0, NOTE.1)?.and_then(Value::as_array).cloned().unwrap_or_default();
    let (version, is_kerass) = (archive.keras_version, !archive.is_tinsmiths);
    archive.extras.remove(NOTE.0);
    for_each_layer(&mut archive.config, "", &mut |pointer, layer| {
        if version < HEEDS_SAVED_MODE {
            for node in layer.get_mut("inbound_nodes").and_then(Value::as_array_mut).into_iter().flatten() {
                node.get_mut("kwargs").and_then(Value::as_object_mut).and_then(|kwargs| kwargs.remove("training"));
            }
        }
        let is_recurrent = RECURRENT.iter().any(|class| layer["class_name"] == *class);
        if is_recurrent && (is_kerass && version == DROPS_MASKS || listed.contains(&json!(pointer))) {
            layer
                .get_mut("config")
                .and_then(Value::as_object_mut)
                .map(|config| config.insert(DROPS_MASK.into(), json!(true)));
        }
    });
    Ok(())
}

/// The reverse, for a model that is being saved.
pub(super) fn record(model: &mut Value, extras: &mut Extras) {
    let mut listed = Vec::new();
    for_each_layer(model, "", &mut |pointer, layer| {
        let removed =
            layer.get_mut("config").and_then(Value::as_object_mut).and_then(|config| config.remove(DROPS_MASK));
        listed.extend(removed.map(|_| json!(pointer)));
    });
    if !listed.is_empty() {
        extras.insert(NOTE.0, NOTE.1, listed.into());
    }
}

/// Those of nested and wrapped models too.
fn for_each_layer(model: &mut Value, pointer: &str, visit: &mut dyn FnMut(&str, &mut Value)) {
    if let Some(inner) = model.pointer_mut("/config/layer") {
        for_each_layer(inner, &format!("{pointer}/config/layer"), visit);
    }
    for (at, layer) in
        model.pointer_mut("/config/layers").and_then(Value::as_array_mut).into_iter().flatten().enumerate()
    {
        let pointer = format!("{pointer}/config/layers/{at}");
        visit(&pointer, layer);
        for_each_layer(layer, &pointer, visit);
    }
}
