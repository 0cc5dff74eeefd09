//! Makes a shader report any index that is out of range.
//!
//! Poisoned padding shows an access just past a buffer's end. Further out, Vulkan reads 0 and drops a write, where
//! Metal would reach other memory. Nor does padding show a value that is read and then discarded, or an index into
//! workgroup memory. So here every index passes through a check, and a thread that has strayed overwrites the padding
//! of a buffer, which makes the next read fail.

use std::collections::BTreeMap;
use std::ops::Range;

use naga::common::wgsl::TypeContext;
use naga::valid::{Capabilities, ValidationFlags, Validator};
use naga::{AddressSpace, ArraySize, Expression, Handle, Literal, Module, Scalar, StorageAccess, TypeInner};

use super::ir::{self, Body};

const WITHIN: &str = "
var<private> strayed: bool;
fn within(index: u32, length: u32) -> u32 {
    strayed |= index >= length;
    return min(index, length - 1u);
}
";

/// The shader with its checks. If they cannot be added, it is a text that does not compile and says so.
pub fn checked(wgsl: &str) -> String {
    with_checks(wgsl).unwrap_or_else(|| "the bounds of this shader cannot be checked".into())
}

fn with_checks(wgsl: &str) -> Option<String> {
    let module = naga::front::wgsl::parse_str(wgsl).ok()?;
    let info = Validator::new(ValidationFlags::empty(), Capabilities::all()).validate(&module).ok()?;
    let mut insertions = BTreeMap::new();
    for body in ir::bodies(&module, &info) {
        let matrices = body.matrix_accesses();
        for (handle, expression) in body.function.expressions.iter() {
            let Expression::Access { base, .. } = *expression else { continue };
            let mut length = length_of(body, base)?;
            // The pointer is to a matrix's first element, and its last must be in range too.
            for (data, size) in matrices.iter().filter(|(data, _)| data.pointer == handle) {
                let Literal::U32(stride) = body.constant(data.stride)? else { return None };
                let lanes = body.target_of(handle).components().unwrap_or(1);
                length = format!("{} - {}u", length_of(body, base)?, (size - 1) * stride + size / lanes - 1);
            }
            let index = last_brackets(wgsl, body.function.expressions.get_span(handle).to_range()?)?;
            insertions.insert(index.start, "within(u32(".to_owned());
            insertions.insert(index.end, format!("), {length})"));
        }
    }
    // The entry point comes last, and leaves only by its end.
    let alarm = format!("if (strayed) {{ {} }}\n", spoil_padding(&module)?);
    insertions.insert(wgsl.rfind('}')?, alarm);

    let (mut out, mut copied) = (String::new(), 0);
    for (at, text) in insertions {
        out.extend([&wgsl[copied..at], &text]);
        copied = at;
    }
    Some(out + &wgsl[copied..] + WITHIN)
}

/// In WGSL, the number of elements of an array, a vector or a matrix.
fn length_of(body: Body, indexed: Handle<Expression>) -> Option<String> {
    match body.target_of(indexed) {
        TypeInner::Array { size: ArraySize::Dynamic, .. } => {
            let Expression::GlobalVariable(buffer) = *body.expression(indexed) else { return None };
            Some(format!("arrayLength(&{})", body.module.global_variables[buffer].name.as_ref()?))
        }
        fixed => Some(format!("{}u", fixed.components()?)),
    }
}

/// What stands between the brackets that end `span`.
fn last_brackets(wgsl: &str, span: Range<usize>) -> Option<Range<usize>> {
    let (text, mut depth) = (wgsl[span.clone()].strip_suffix(']')?, 1);
    let open = text.bytes().rposition(|byte| {
        depth += i32::from(byte == b']') - i32::from(byte == b'[');
        depth == 0
    })?;
    Some(span.start + open + 1..span.end - 1)
}

/// A statement that clears the end of the last binding that is written. Of a buffer's windows, the last has the padding.
fn spoil_padding(module: &Module) -> Option<String> {
    let written = module.global_variables.iter().filter_map(|(_, variable)| {
        let TypeInner::Array { base, .. } = module.types[variable.ty].inner else { return None };
        let stores =
            matches!(variable.space, AddressSpace::Storage { access } if access.contains(StorageAccess::STORE));
        let is_fault_record = module.types[base].inner == TypeInner::Atomic(Scalar::I32);
        (stores && !is_fault_record).then_some((variable, base))
    });
    let (variable, element) = written.max_by_key(|(variable, _)| variable.binding)?;
    let last = format!("{0}[arrayLength(&{0}) - 1u]", variable.name.as_deref()?);
    Some(match module.types[element].inner {
        TypeInner::Atomic(_) => format!("atomicStore(&{last}, 0u);"),
        _ => format!("{last} = {}();", module.to_ctx().type_to_string(element)),
    })
}

#[cfg(test)]
mod tests {
    use tinsmith_tensor::{Device, Result, Tensor};
    use tinsmith_tests::Processor;
    use tinsmith_wgpu::{Gpu, GpuOptions};

    use super::*;

    /// Adds a harmless-looking statement to the kernel of an elementwise operation.
    fn planted(wgsl: &str, statement: &str) -> String {
        let shared = "var<workgroup> few: array<f32, 4>;\n@compute";
        wgsl.replace("if (at >= ", &format!("{statement}\nif (at >= ")).replace("@compute", shared)
    }

    fn negation(rewrite: fn(&str) -> String) -> Result<Vec<f32>> {
        let gpu =
            Gpu::open(&GpuOptions::default().allow_software(true).safeguards(false).poison(true).rewrite(rewrite))?;
        Device::from_backend(gpu).make_current();
        (-Tensor::from_vec(vec![1.0f32, 2.0, 3.0], [3])?)?.to_vec()
    }

    #[test]
    fn accesses_that_padding_misses_are_caught() {
        const FAR: &str = "let unused = buffer0[thread + 1000000u];";
        Processor::Gpu.test(|_| {
            assert_eq!(negation(|wgsl| planted(wgsl, FAR))?, [-1.0, -2.0, -3.0]);
            assert_eq!(negation(|wgsl| checked(&planted(wgsl, "few[thread % 4u] = 0.0;")))?, [-1.0, -2.0, -3.0]);
            let strays: [fn(&str) -> String; 2] =
                [|wgsl| checked(&planted(wgsl, FAR)), |wgsl| checked(&planted(wgsl, "few[thread % 5u] = 0.0;"))];
            for rewrite in strays {
                let error = negation(rewrite).unwrap_err();
                assert!(error.message().contains("padding"), "{error}");
            }
            Ok(())
        });
    }

    #[test]
    fn nested_indices_and_whole_matrices_are_bounded() {
        let wgsl = checked(
            "enable wgpu_cooperative_matrix;
            @group(0) @binding(0) var<storage, read_write> x: array<vec4<u32>>;
            var<workgroup> tile: array<f32, 128>;
            @compute @workgroup_size(64) fn main(@builtin(num_workgroups) n: vec3<u32>) {
                x[0] = x[x[n.x][n.y]];
                let m = coopLoadT<coop_mat8x8<f32, C>>(&tile[n.z], 16u);
            }",
        );
        let inner = "x[within(u32(n.x), arrayLength(&x))][within(u32(n.y), 4u)]";
        assert!(wgsl.contains(&format!("x[within(u32({inner}), arrayLength(&x))];")), "{wgsl}");
        assert!(wgsl.contains("&tile[within(u32(n.z), 128u - 119u)]"), "{wgsl}");
    }
}
