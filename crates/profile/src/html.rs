//! `report.html`: one file with no script, whose charts are SVG. All that is not markup goes through [`Text`].

use std::fmt::{self, Display, Formatter, Write};

use tinsmith_tensor::Bytes;

use crate::log::{milliseconds, ratio};
use crate::table::{NOTHING_RAN, duration, percent};
use crate::{DeviceProfile, Kernel, Profile, groups, steps};

const KERNELS: usize = 60;
const LAYERS: usize = 15;
const STEP_POINTS: usize = 240;
/// The style sheet's colours for the forward pass, the backward pass and the update.
const PASSES: [(&str, usize); 3] = [("forward", 4), ("backward", 5), ("update", 0)];

pub(crate) struct Page<'a>(pub &'a Profile);

/// Shown as it is, in an element or in an attribute.
struct Text<'a>(&'a str);

impl Display for Text<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|letter| match letter {
            '<' | '>' | '&' | '"' | '\'' => write!(f, "&#{};", u32::from(letter)),
            _ => f.write_char(letter),
        })
    }
}

impl Display for Page<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (profile, title) = (self.0, self.0.title());
        writeln!(f, r#"<!doctype html><html lang="en"><meta charset="utf-8"><title>{title}</title>"#)?;
        writeln!(f, r#"<meta name="viewport" content="width=device-width, initial-scale=1">"#)?;
        writeln!(
            f,
            r#"<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"#
        )?;
        writeln!(f, "<style>\n{}</style>\n<h1>{title}</h1>", include_str!("style.css"))?;
        if profile.devices.is_empty() {
            writeln!(f, "<p>{NOTHING_RAN}</p>")?;
        }
        for (index, device) in profile.devices.iter().enumerate() {
            writeln!(f, r#"<h2>{}</h2><p class="note">{}</p>"#, Text(&device.name), Text(&device.summary()))?;
            verdict(f, device)?;
            writeln!(f, r#"<div class="pair"><div>"#)?;
            step_chart(f, profile, index)?;
            layers(f, &groups::by_layer(&profile.kernels, index))?;
            writeln!(f, "</div><div>")?;
            memory(f, device)?;
            writeln!(f, "</div></div>")?;
            kernels(f, &groups::by_kind(&profile.kernels, index))?;
        }
        writeln!(f, "</html>")
    }
}

fn verdict(f: &mut Formatter<'_>, device: &DeviceProfile) -> fmt::Result {
    let Some(verdict) = &device.verdict else { return Ok(()) };
    write!(f, r#"<div class="verdict"><p><b>{}</b>: {}</p><ul>"#, verdict.bound, Text(&verdict.reason))?;
    verdict.advice.iter().try_for_each(|advice| write!(f, "<li>{}</li>", Text(advice)))?;
    writeln!(f, "</ul></div><h3>A step's time</h3>")?;
    let (parts, share) = (device.step.parts(), |ms| ratio(ms, device.step.wall_ms));
    bar(f, "bar whole", parts.iter().map(|&(_, ms)| share(ms)).zip(0..))?;
    legend(f, parts.iter().map(|&(name, ms)| format!("{name} {} ({})", duration(ms), percent(share(ms)))).zip(0..))
}

fn step_chart(f: &mut Formatter<'_>, profile: &Profile, device: usize) -> fmt::Result {
    let all = steps::cut(&profile.log);
    let steady = steps::steady(&all, device);
    let mean = |steps: &[&steps::StepSpan]| {
        let total = steps.iter().map(|step| step.time.end - step.time.start).sum();
        (milliseconds(steps[steps.len() - 1].time.end), milliseconds(total) / steps.len() as f64)
    };
    writeln!(f, "<h3>Steady steps over time</h3>")?;
    chart(f, &[(4, steady.chunks(steady.len().div_ceil(STEP_POINTS).max(1)).map(mean).collect())], duration)?;
    legend(f, [("a step's wall time".into(), 4)].into_iter())
}

fn memory(f: &mut Formatter<'_>, device: &DeviceProfile) -> fmt::Result {
    let memory = &device.memory;
    let (peak, limit) = (Bytes(memory.peak_bytes), Bytes(memory.limit_bytes));
    writeln!(f, "<h3>Memory: {peak} at the peak, of a limit of {limit}</h3>")?;
    let held = memory.over_time.iter().map(|sample| (sample.at_ms, sample.held_bytes as f64)).collect();
    let active = memory.over_time.iter().map(|sample| (sample.at_ms, sample.active_bytes as f64)).collect();
    chart(f, &[(3, held), (4, active)], |bytes| Bytes(bytes as usize).to_string())?;
    legend(f, [("in use".into(), 4), ("with the cache".into(), 3)].into_iter())?;
    writeln!(
        f,
        r#"<h3>The largest tensors at the peak</h3><table><tr><th class="n">size<th class="n">tensors<th>what"#
    )?;
    for tensor in memory.largest_at_peak.iter().take(LAYERS) {
        writeln!(
            f,
            r#"<tr><td class="n">{}<td class="n">{}<td>{}"#,
            Bytes(tensor.bytes),
            Text(&tensor.kind()),
            Text(&tensor.name)
        )?;
    }
    writeln!(f, "</table>")
}

fn layers(f: &mut Formatter<'_>, layers: &[(String, [f64; 3])]) -> fmt::Result {
    writeln!(f, r#"<h3>Kernels' time by layer</h3><table><tr><th>layer<th class="n">share<th style="width:40%">"#)?;
    let most = layers.first().map_or(0.0, |(_, shares)| shares.iter().sum());
    for (layer, shares) in layers.iter().take(LAYERS) {
        let name = if layer.is_empty() { "(no layer)" } else { layer };
        write!(f, r#"<tr><td>{}<td class="n">{}<td>"#, Text(name), percent(shares.iter().sum()))?;
        bar(f, "bar", shares.iter().zip(PASSES).map(|(&share, (_, colour))| (ratio(share, most), colour)))?;
    }
    writeln!(f, "</table>")?;
    legend(f, PASSES.into_iter().map(|(name, colour)| (name.into(), colour)))
}

fn kernels(f: &mut Formatter<'_>, kernels: &[Kernel]) -> fmt::Result {
    write!(f, r#"<h3>Kernels</h3><div class="scroll"><table><tr><th>kernel<th>layer<th>pass<th>"#)?;
    ["share", "total", "calls", "GFLOP/s", "GB/s"]
        .iter()
        .try_for_each(|title| write!(f, r#"<th class="n">{title}"#))?;
    for kernel in kernels.iter().take(KERNELS) {
        let Kernel { name, layer, pass, source, share, total_ms, calls, gflops, gb_per_s, .. } = kernel;
        write!(f, "\n<tr><td title=\"{}\">{}", Text(&kernel.shaders.join("; ")), Text(name))?;
        write!(f, r#"<td title="{}">{}<td>{pass}<td>"#, Text(source), Text(layer))?;
        bar(f, "bar", [(ratio(*share, kernels[0].share), PASSES[*pass as usize].1)].into_iter())?;
        let cells =
            [percent(*share), duration(*total_ms), calls.to_string(), format!("{gflops:.1}"), format!("{gb_per_s:.1}")];
        cells.iter().try_for_each(|cell| write!(f, r#"<td class="n">{cell}"#))?;
    }
    let (shown, all) = (kernels.len().min(KERNELS), kernels.len());
    writeln!(
        f,
        r#"</table></div><p class="note">{shown} of {all} kinds, warm-up included; profile.json has every kernel."#
    )?;
    writeln!(f, "Point at a kernel for its shaders, and at a layer for its source line.</p>")
}

/// Each part is a share of the width, and a colour.
fn bar(f: &mut Formatter<'_>, class: &str, parts: impl Iterator<Item = (f64, usize)>) -> fmt::Result {
    write!(f, r#"<div class="{class}">"#)?;
    for (share, colour) in parts {
        write!(f, r#"<span style="width:{};background:var(--c{colour})"></span>"#, percent(share))?;
    }
    writeln!(f, "</div>")
}

fn legend(f: &mut Formatter<'_>, keys: impl Iterator<Item = (String, usize)>) -> fmt::Result {
    write!(f, "<p>")?;
    for (name, colour) in keys {
        write!(f, r#"<span class="key"><i style="background:var(--c{colour})"></i>{}</span>"#, Text(&name))?;
    }
    writeln!(f, "</p>")
}

/// Lines over milliseconds, each with its colour, on an axis that starts at zero.
fn chart(f: &mut Formatter<'_>, lines: &[(usize, Vec<(f64, f64)>)], label: fn(f64) -> String) -> fmt::Result {
    const LEFT: f64 = 64.0;
    const RIGHT: f64 = 520.0;
    const TOP: f64 = 10.0;
    const BOTTOM: f64 = 150.0;
    let points = || lines.iter().flat_map(|(_, points)| points);
    let (end, top) = points().fold((0.0, 0.0), |(end, top), point| (point.0.max(end), point.1.max(top)));
    let start = points().map(|point| point.0).fold(end, f64::min);
    let y = |value: f64| BOTTOM - (BOTTOM - TOP) * ratio(value, top);
    writeln!(f, r#"<svg viewBox="0 0 530 172" role="img">"#)?;
    for value in [0.0, top / 2.0, top] {
        let (y, text) = (y(value), label(value));
        write!(f, r#"<line x1="{LEFT}" x2="{RIGHT}" y1="{y:.1}" y2="{y:.1}"/>"#)?;
        writeln!(f, r#"<text x="{}" y="{:.1}" text-anchor="end">{text}</text>"#, LEFT - 6.0, y + 4.0)?;
    }
    for (x, time, anchor) in [(LEFT, start, "start"), (RIGHT, end, "end")] {
        writeln!(f, r#"<text x="{x}" y="{}" text-anchor="{anchor}">at {}</text>"#, BOTTOM + 16.0, duration(time))?;
    }
    for (colour, points) in lines {
        write!(f, r#"<polyline stroke="var(--c{colour})" points=""#)?;
        for &(time, value) in points {
            write!(f, "{:.1},{:.1} ", LEFT + (RIGHT - LEFT) * ratio(time - start, end - start), y(value))?;
        }
        // One point alone would draw nothing.
        if let [(_, value)] = points[..] {
            write!(f, "{RIGHT},{:.1}", y(value))?;
        }
        writeln!(f, r#""/>"#)?;
    }
    writeln!(f, "</svg>")
}
