//! Max pooling and its gradient. Both gather, so each result has one writer.

use tinsmith_graph::kernel::View;
use tinsmith_graph::window::Pool;

use super::Lowered;
use super::window::{Channels, Pixels};

pub(super) fn max_pool(lowered: &mut Lowered<'_>, pool: &Pool, image: &View, outputs: &[View]) {
    let (mut shader, channels) = (lowered.shader(), Channels::new(pool.channels));
    let each = format!(
        "let rivals = {};\n\
         let wins = pool_keys(rivals) > keys;\n\
         keys = max(keys, pool_keys(rivals));\n\
         values = select(values, rivals, wins);\n\
         places = select(places, vec4(i32(place)), wins);",
        channels.load(&mut shader, image, "pixel")
    );
    let finish = channels.store(&mut shader, &outputs[0], "row", "values")
        + &channels.store(&mut shader, &outputs[1], "row", "places");
    let declare = "var keys = vec4<u32>();\nvar places = vec4<i32>();";
    Pixels { name: "max_pool", declare, ..kernel(pool, &each, &finish) }.lower(&mut shader);
    lowered.push(shader);
}

pub(super) fn unpool(lowered: &mut Lowered<'_>, pool: &Pool, inputs: &[View], image: &View) {
    let (mut shader, channels) = (lowered.shader(), Channels::new(pool.channels));
    let [values, places] = [0, 1].map(|index| channels.load(&mut shader, &inputs[index], "pixel"));
    let each = format!("values += select(vec4<f32>(), {values}, {places} == own);");
    let finish = channels.store(&mut shader, image, "row", "values");
    let declare = "let own = vec4(i32(flatten(here.xyz, w.input)));";
    Pixels { name: "unpool", backward: true, declare, ..kernel(pool, &each, &finish) }.lower(&mut shader);
    lowered.push(shader);
}

fn kernel<'a>(&Pool { batch, ref window, channels }: &'a Pool, each: &'a str, finish: &'a str) -> Pixels<'a> {
    let channels = Channels::new(channels);
    Pixels { name: "", window, backward: false, batch, channels, parts: 1, declare: "", each, finish }
}
