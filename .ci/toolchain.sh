# shellcheck shell=bash
# Sourced by the scripts that build for other systems. It puts a Rust from conda-forge first on the path, with the
# standard library for macOS and Windows, and its source for the targets that conda-forge lacks at this version.
toolchain=${XDG_CACHE_HOME:-$HOME/.cache}/tinsmith-ci/rust
[ -x "$toolchain/bin/rustc" ] || micromamba create -y -q -p "$toolchain" -c conda-forge --no-deps \
  {rust,rust-src,rust-std-{"$(uname -m)"-unknown-linux-gnu,aarch64-apple-darwin,x86_64-pc-windows-msvc}}=1.96.0
export PATH=$toolchain/bin:$PATH CARGO_INCREMENTAL=0 CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-target}/cross

# Runs a command of Cargo for a target: cargo_for TARGET COMMAND [ARGUMENT...]
cargo_for() {
  if [ -d "$toolchain/lib/rustlib/$1" ]; then
    cargo "$2" --locked --target "$1" "${@:3}"
  else
    RUSTC_BOOTSTRAP=1 cargo "$2" -Z build-std --locked --target "$1" "${@:3}"
  fi
}
