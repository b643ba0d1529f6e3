#!/usr/bin/env bash
# Tests the Rust crates and the Python package. Needs Rust, a C compiler and Python 3.10 or later.
set -euo pipefail
cd "$(dirname "$0")"

cargo test --workspace --locked

# The package is tested from its sources, with the extension that Cargo builds anyway.
cargo build --workspace --lib --tests --locked
for library in target/debug/lib_native.{so,dylib}; do
    if [ -e "$library" ]; then install "$library" python/fedra/_native.abi3.so; fi
done
if [ ! -x target/venv/bin/pytest ]; then
    python3 -m venv target/venv
    target/venv/bin/pip install --quiet numpy pytest
fi
PYTHONPATH="$PWD/python" target/venv/bin/pytest --quiet -p no:cacheprovider python/tests
