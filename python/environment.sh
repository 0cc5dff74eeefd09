# What `python/run` and `python/test` share. They source it, and it keeps to bash 3.2, which is what a Mac has.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
target=${CARGO_TARGET_DIR:-$root/target}
[[ $target = /* ]] || target=$PWD/$target

say() { echo "== $*" >&2; }
fail() { echo "error: $*" >&2; exit 1; }

need_rust() { command -v cargo >/dev/null || fail "this needs Rust, from https://rustup.rs"; }

# A Mac's own python3 is too old, so those with a version in their name are tried too.
find_python() {
  local name
  for name in ${PYTHON:-python3 python3.13 python3.12 python3.11 python3.14 python}; do
    if "$name" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
      echo "$name"
      return
    fi
  done
  fail "this needs Python 3.11 or later. Install one, or name it in the variable PYTHON."
}

# make_venv FOLDER: unless there is one that works. An upgrade of Python breaks it, and so does a Ctrl-C halfway.
make_venv() {
  if "$1/bin/python" -c 'import pip' 2>/dev/null; then return; fi
  local base
  base=$(find_python) || exit
  say "making a virtual environment in $1"
  # Only what was a virtual environment is emptied.
  if [ -f "$1/pyvenv.cfg" ]; then "$base" -m venv --clear "$1"; else "$base" -m venv "$1"; fi
}

# pip_install VENV ARGUMENTS
pip_install() { "$1/bin/python" -m pip install --disable-pip-version-check "${@:2}" >&2; }
