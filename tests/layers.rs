//! The library's modules import one way, and only the backends ask which backend they have.

use std::fs;
use std::path::{Path, PathBuf};

use regex_lite::Regex;

/// Each may use only those before it.
const LAYERS: [&str; 11] = [
    "base", "report", "export", "backend", "registry", "collect", "scope", "runtime", "cli", "api",
    "private",
];

fn source() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../gpu-timed/src")
}

/// Each Rust file at or under `path`, without its comments.
fn code(path: &Path) -> Vec<(PathBuf, String)> {
    if path.is_dir() {
        let entries = fs::read_dir(path).unwrap();
        return entries
            .flat_map(|entry| code(&entry.unwrap().path()))
            .collect();
    }
    let text = path
        .extension()
        .filter(|ending| *ending == "rs")
        .map(|_| fs::read_to_string(path).unwrap());
    let is_code = |line: &&str| !line.trim_start().starts_with("//");
    Vec::from_iter(text.map(|text| (path.into(), text.lines().filter(is_code).collect())))
}

#[test]
fn every_module_is_in_a_layer() {
    let entries = fs::read_dir(source())
        .unwrap()
        .map(|entry| entry.unwrap().file_name());
    let mut others: Vec<_> = entries
        .filter(|name| !LAYERS.iter().any(|layer| name == layer))
        .collect();
    others.sort();
    assert_eq!(others, ["bin", "lib.rs"]);
}

#[test]
fn a_layer_uses_only_those_below_it() {
    // Not `$crate`, which is in code that macros write into the user's crate.
    let import = Regex::new(r"[^$\w]crate::(\{[^;]*\}|\w+)").unwrap();
    let inner_path = Regex::new(r"::\{[^{}]*\}|::\w+").unwrap();
    // An exported macro has no other path than the crate's root.
    let is_macro = |name: &str| name.starts_with("__gpu_timed");
    let mut imports = 0;
    for (height, layer) in LAYERS.iter().enumerate() {
        for (file, text) in code(&source().join(layer)) {
            for found in import.captures_iter(&text) {
                let modules = inner_path.replace_all(&found[1], "");
                for module in modules
                    .split(['{', '}', ',', ' '])
                    .filter(|it| !it.is_empty() && !is_macro(it))
                {
                    assert!(
                        LAYERS[..=height].contains(&module),
                        "{} uses crate::{module}",
                        file.display()
                    );
                    imports += 1;
                }
            }
            let depth = file.strip_prefix(source()).unwrap().iter().count()
                - usize::from(file.ends_with("mod.rs"));
            assert!(
                // A test module is one level further in.
                !text
                    .split("mod tests {")
                    .enumerate()
                    .any(|(inner, part)| part.contains(&"super::".repeat(depth + inner))),
                "{} leaves its layer through `super`",
                file.display()
            );
        }
    }
    assert!(imports > 100, "only {imports} imports were found");
}

#[test]
fn the_core_never_asks_which_backend_it_has() {
    let question = Regex::new(
        r"Backend::(Cuda|Hip|OpenCl|Mock|Wgpu)|backend::(\{[^;]*)?\b(gpu|cupti|opencl|mock|wgpu)\b",
    )
    .unwrap();
    for part in [
        "registry",
        "collect",
        "scope",
        "runtime",
        "api/event.rs",
        "api/op.rs",
        "api/timer.rs",
    ] {
        // Only CUDA and HIP have graphs.
        let files = code(&source().join(part)).into_iter();
        for (file, text) in files.filter(|(file, _)| !file.ends_with("scope/graph.rs")) {
            assert_eq!(
                question.find(&text).map(|it| it.as_str()),
                None,
                "{}",
                file.display()
            );
        }
    }
}
