#!/usr/bin/env bash
# Builds the library, its Kotlin bindings and this example into target/mobile. Arguments are further Kotlin files.
# Needs kotlinc and JNA. $KOTLINC and $JNA say where they are, if not on PATH and where Debian has it.
set -euo pipefail
cd "$(dirname "$0")/../.."

cargo build --locked --workspace --lib --tests
library=$(ls target/debug/libfedra_mobile.{so,dylib} 2>/dev/null || true)
cargo run --quiet --locked --package fedra-mobile-bindgen --features run -- generate --no-format \
    --language kotlin --language swift --out-dir target/mobile "$library"
cp "$library" target/mobile
"${KOTLINC:-kotlinc}" -nowarn -classpath "${JNA:-/usr/share/java/jna.jar}" -include-runtime -d target/mobile/example.jar \
    target/mobile/fedra/*.kt examples/kotlin/*.kt "$@"
