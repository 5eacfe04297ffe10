//! Has the linker lay the binary out for a quick start.

use std::path::Path;
use std::process::Command;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=hot-code.txt");
    pack_relocations();
    gather_hot_code()
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_default()
}

/// Where glibc can read that, it spares each process most of a megabyte.
fn pack_relocations() {
    let printed = Command::new("getconf").arg("GNU_LIBC_VERSION").output().map(|output| output.stdout);
    let minor = String::from_utf8_lossy(&printed.unwrap_or_default())
        .trim()
        .strip_prefix("glibc 2.")
        .and_then(|minor| minor.parse::<u32>().ok());
    if variable("TARGET") == variable("HOST") && minor.is_some_and(|minor| minor >= 36) {
        println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
    }
}

/// Puts the functions that a command runs through side by side, so that fewer pages are mapped. `scripts/hot-code` lists them.
fn gather_hot_code() -> io::Result<()> {
    // A linker of the user's choice may be mold or gold, which cannot read the script.
    println!("cargo::rerun-if-env-changed=MOLD_PATH");
    let is_usual_linker =
        ["RUSTC_LINKER", "CARGO_ENCODED_RUSTFLAGS", "MOLD_PATH"].map(variable).concat().is_empty();
    if variable("PROFILE") != "release"
        || variable("TARGET") != "x86_64-unknown-linux-gnu"
        || !is_usual_linker
    {
        return Ok(());
    }
    let names = include_str!("hot-code.txt").lines();
    let sections: String = names.map(|name| format!("*(.text.{name} .text.unlikely.{name})\n")).collect();
    let script = Path::new(&variable("OUT_DIR")).join("hot-code.ld");
    fs::write(&script, format!("SECTIONS {{ .text.hot : {{\n{sections}}} }} INSERT BEFORE .text;\n"))?;
    println!("cargo::rustc-link-arg-bins=-T{}", script.display());
    Ok(())
}
