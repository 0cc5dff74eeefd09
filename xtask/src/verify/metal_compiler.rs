//! Compiles the Metal source of an M1's shaders: with Apple's compiler on macOS, and elsewhere with clang and a stand-in
//! for Apple's header. That shows what C++ refuses, such as narrowing and mismatched types, and not what only Metal does.

use std::collections::HashSet;
use std::env::var_os;
use std::error::Error;
use std::ffi::OsString;
use std::fs;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use super::m1::Shader;
use super::report::Finding;
use super::{in_parallel, translate};

/// The filter that runs this check alone.
pub const NAME: &str = "Metal source";
/// Set to 1, it makes a missing compiler a failure.
const REQUIRED: &str = "TINSMITH_REQUIRE_METAL_COMPILER";
/// The first that parses `_Float16` on x86.
const OLDEST_CLANG: u32 = 15;
const STAND_IN: &str = include_str!("../../metal/metal_stdlib");
/// The last flag makes `1.0` a float, as it is in Metal.
const CLANG_FLAGS: &str = "-x c++ -std=c++14 -fsyntax-only -nostdinc -Wno-unknown-attributes -fno-caret-diagnostics \
    -Xclang -cl-single-precision-constant";

pub struct Compiler {
    name: &'static str,
    /// The program, and its arguments before the file.
    command: Vec<OsString>,
    folder: TempDir,
}

impl Compiler {
    /// `None`, after a line that says so, if there is none and none is required.
    pub fn find() -> Result<Option<Self>, Box<dyn Error>> {
        let folder = tempfile::tempdir()?;
        fs::create_dir(folder.path().join("simd"))?;
        fs::write(folder.path().join("simd/simd.h"), "")?;
        fs::write(folder.path().join("metal_stdlib"), STAND_IN)?;
        let words = |line: &str| Vec::from_iter(line.split_whitespace().map(OsString::from));
        let (name, commands, missing) = if cfg!(target_os = "macos") {
            // The version of the language is that of macOS 11, the first on Apple silicon.
            let command = words("xcrun -sdk macosx metal -std=macos-metal2.3 -c -o /dev/null");
            ("with xcrun metal", vec![command], "install Xcode and its Metal toolchain".to_owned())
        } else {
            let usual =
                ["clang".into()].into_iter().chain((OLDEST_CLANG..30).rev().map(|n| format!("clang-{n}").into()));
            let programs = var_os("CLANG").map_or_else(|| usual.collect(), |named| vec![named]);
            let flags = [words(CLANG_FLAGS), vec!["-I".into(), folder.path().into()]].concat();
            let commands = programs.into_iter().map(|program| [&[program], &flags[..]].concat()).collect();
            ("with clang", commands, format!("install clang {OLDEST_CLANG} or later, or name it in CLANG"))
        };
        let works = |command: &Vec<OsString>| run(command, folder.path(), "#include <metal_stdlib>\n").is_ok();
        match commands.into_iter().find(works) {
            Some(command) => Ok(Some(Self { name, command, folder })),
            None if var_os(REQUIRED).is_some_and(|value| value == "1") => {
                Err(format!("{REQUIRED} is set: {missing}").into())
            }
            None => {
                println!("skipped compiling the {NAME}, as there is no compiler for it: {missing}");
                Ok(None)
            }
        }
    }

    /// Also holds each shader to [Metal's rules](super::metal).
    pub fn check(&self, shaders: &[Shader]) -> Vec<Finding> {
        in_parallel(shaders, |(name, wgsl)| {
            let source = translate::metal_source(wgsl).map_err(|error| format!("{error:?}"));
            let outcome = source.and_then(|source| run(&self.command, self.folder.path(), &source));
            let mut findings = translate::shader(name, wgsl, true);
            findings.push(Finding::new(
                "Metal source compiled",
                self.name,
                format!("shader {name}"),
                outcome.map(|()| 0.0),
            ));
            findings
        })
    }
}

/// Fails with the compiler's first complaint.
fn run(command: &[OsString], folder: &Path, source: &str) -> Result<(), String> {
    let attempt = || {
        let file = tempfile::Builder::new().suffix(".metal").tempfile_in(folder)?.into_temp_path();
        fs::write(&file, source)?;
        Command::new(&command[0]).args(&command[1..]).arg(&file).output()
    };
    let output = attempt().map_err(|error| error.to_string())?;
    let said = String::from_utf8_lossy(&output.stderr);
    let complaint = || said.lines().find(|line| line.contains("error")).unwrap_or(&said).to_owned();
    if output.status.success() { Ok(()) } else { Err(complaint()) }
}

/// A line without its digits, and only as far as its first few calls, since generated expressions never repeat.
fn outline(line: &str) -> String {
    line.split_inclusive('(').take(2).flat_map(str::chars).filter(|c| !c.is_ascii_digit() && *c != ' ').collect()
}

/// Few enough to compile at every change, yet with every line of every template, and every kind of generated line.
pub fn sample(mut shaders: Vec<Shader>) -> Vec<Shader> {
    // The longest cover the most.
    shaders.sort_by_key(|(_, wgsl)| std::cmp::Reverse(wgsl.len()));
    let mut seen = HashSet::new();
    shaders.retain(|(_, wgsl)| wgsl.lines().filter(|line| seen.insert(outline(line))).count() > 0);
    shaders
}

/// For each template, whether one of the shaders was written from it.
pub fn coverage(shaders: &[Shader]) -> Vec<Finding> {
    let lines: HashSet<&str> = shaders.iter().flat_map(|(_, wgsl)| wgsl.lines().map(str::trim)).collect();
    let check = |&(file, text): &(&str, &str)| {
        let missing = text.lines().map(str::trim).find(|line| !line.contains(['{', '$']) && !lines.contains(line));
        let outcome = missing.map_or(Ok(0.0), |line| Err(format!("no shader has its line `{line}`")));
        Finding::new("templates", "among them", format!("template {file}"), outcome)
    };
    // Only `tinsmith doctor` runs that one, which breaks the rules on purpose to see what comes of it.
    tinsmith_shaders::ALL.iter().filter(|(file, _)| *file != "math_test.wgsl").map(check).collect()
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_bool_that_cpp_would_narrow_is_refused() {
        let Some(compiler) = Compiler::find().unwrap() else {
            // The test harness hides what `println!` prints.
            return std::io::stderr().write_all(b"skipped a test of Metal source: no compiler\n").unwrap();
        };
        let passes = |inside: &str| {
            let wgsl = format!(
                "struct Found {{ address: u32, inside: bool }}
                @group(0) @binding(0) var<storage, read_write> x: array<u32>;
                @compute @workgroup_size(1) fn main() {{
                    let a = x[0] > 1u;
                    let both = a & (x[1] > 1u);
                    if (Found(0u, {inside}).inside) {{ x[2] = 1u; }}
                }}"
            );
            compiler.check(&[("test".into(), wgsl)]).iter().all(|finding| finding.outcome.is_ok())
        };
        assert_eq!([passes("both"), passes("a & both")], [true, false]);
    }

    #[test]
    fn a_template_that_no_shader_has_is_missed() {
        let shaders = [("tick".to_owned(), tinsmith_shaders::CONV_OPERAND.to_owned())];
        let found = coverage(&shaders).iter().filter(|finding| finding.outcome.is_ok()).count();
        assert!((1..5).contains(&found), "{found}");
    }
}
