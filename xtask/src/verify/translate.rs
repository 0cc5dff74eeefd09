//! Translates shaders for Metal and DX12, as wgpu would.

use std::error::Error;

use naga::back::{hlsl, msl};
use naga::valid::{Capabilities, ModuleInfo, ValidationFlags, Validator};
use naga::{AddressSpace, Module, StorageAccess};

use super::report::Finding;
use super::{ir, metal};

type Outcome<T = ()> = Result<T, Box<dyn Error>>;

/// Also checks the shader against [Metal's rules](metal). `as_m1` says that an Apple GPU would be given it.
pub fn shader(name: &str, wgsl: &str, as_m1: bool) -> Vec<Finding> {
    let finding = |row, column, outcome: Result<(), String>| {
        Finding::new(row, column, format!("shader {name}"), outcome.map(|()| 0.0))
    };
    let translation =
        |language, outcome: Outcome| finding("shaders translated", language, outcome.map_err(|e| format!("{e:?}")));
    let module = match naga::front::wgsl::parse_str(wgsl) {
        Ok(module) => module,
        Err(error) => return vec![translation("from WGSL", Err(error.into()))],
    };
    let mut findings = match validate(&module, msl::supported_capabilities()) {
        Ok(info) => vec![
            translation("to MSL", to_msl(&module, &info).map(drop)),
            finding("shaders within", "Metal's rules", metal::check(&module, &info, as_m1)),
        ],
        Err(error) => vec![translation("to MSL", Err(error))],
    };
    // DX12 has no cooperative matrices, so it is never given a shader that uses them.
    if !ir::uses_matrices(&module) {
        findings.push(translation("to HLSL", to_hlsl(&module)));
    }
    findings
}

fn validate(module: &Module, capabilities: Capabilities) -> Outcome<ModuleInfo> {
    Ok(Validator::new(ValidationFlags::all(), capabilities).validate(module)?)
}

/// The source that wgpu would give Apple's compiler.
pub fn metal_source(wgsl: &str) -> Outcome<String> {
    let module = naga::front::wgsl::parse_str(wgsl)?;
    to_msl(&module, &validate(&module, msl::supported_capabilities())?)
}

fn to_msl(module: &Module, info: &ModuleInfo) -> Outcome<String> {
    let mut entry = msl::EntryPointResources::default();
    for (_, variable) in module.global_variables.iter() {
        let Some(binding) = variable.binding else { continue };
        let mutable =
            matches!(variable.space, AddressSpace::Storage { access } if access.contains(StorageAccess::STORE));
        let buffer = Some(u8::try_from(entry.resources.len())?);
        entry.resources.insert(binding, msl::BindTarget { buffer, mutable, ..Default::default() });
    }
    let next = u8::try_from(entry.resources.len())?;
    (entry.immediates_buffer, entry.sizes_buffer) = (Some(next), Some(next + 1));
    let options = msl::Options {
        // macOS 11, the first on Apple silicon.
        lang_version: (2, 3),
        per_entry_point_map: module.entry_points.iter().map(|point| (point.name.clone(), entry.clone())).collect(),
        fake_missing_bindings: false,
        zero_initialize_workgroup_memory: false,
        force_loop_bounding: false,
        emit_int_div_checks: false,
        ..Default::default()
    };
    let (source, translated) = msl::write_string(module, info, &options, &Default::default())?;
    translated.entry_point_names.into_iter().try_for_each(|name| name.map(drop))?;
    Ok(source)
}

fn to_hlsl(module: &Module) -> Outcome {
    let info = validate(module, hlsl::supported_capabilities())?;
    let options = hlsl::Options {
        // The first with 16-bit floats.
        shader_model: hlsl::ShaderModel::V6_2,
        immediates_target: Some(hlsl::BindTarget { space: 2, ..Default::default() }),
        ..Default::default()
    };
    let translated = hlsl::Writer::new(String::new(), &options, &Default::default()).write(module, &info, None)?;
    Ok(translated.entry_point_names.into_iter().try_for_each(|name| name.map(drop))?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shader_that_is_not_valid_is_refused() {
        let passes = |threads: u32, body: &str| -> Vec<bool> {
            let buffer = "@group(0) @binding(0) var<storage, read_write> x: array<f32>;";
            let wgsl = format!("{buffer} @compute @workgroup_size({threads}) fn main() {{ {body} }}");
            shader("test", &wgsl, true).iter().map(|finding| finding.outcome.is_ok()).collect()
        };
        assert_eq!(passes(1, "x[0] = x[1];"), [true, true, true]);
        assert_eq!(passes(1, "x[0] = tanh(x[1]);"), [true, false, true]);
        assert_eq!(passes(1 << 20, "x[0] = x[1];"), [false, false]);
        assert_eq!(passes(1, "x[0] = y;"), [false]);
    }
}
