//! Writes the Kotlin or Swift bindings of the built library.

fn main() {
    uniffi::uniffi_bindgen_main()
}
