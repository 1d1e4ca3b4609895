//! Every declaration, constant and offset of CUPTI's that gpu-timed has, against NVIDIA's headers.

use crate::headers::{compile, constant, find, signature};
use crate::scenario::{Scenario, system};
use crate::toolchain::ROOT;

pub fn scenarios() -> Vec<Scenario> {
    let on = |variable: &'static str| {
        let scenario = system(move || declarations_match_the_headers(variable))
            .named("cupti::headers::declarations_match_the_headers");
        scenario
            .case(variable)
            .needs("g++, cuda.h in CUDA_INCLUDE, and CUPTI in CUPTI_11, CUPTI_12 and CUPTI_13")
    };
    ["CUPTI_11", "CUPTI_12", "CUPTI_13"].map(on).into()
}

/// Our struct, the header's without its version, and the fields that the header's lacks.
const STRUCTS: [(&str, &str, &str); 7] = [
    ("CallbackData", "CUpti_CallbackData", ""),
    ("ResourceData", "CUpti_ResourceData", ""),
    ("GraphData", "CUpti_GraphData", ""),
    ("KernelRecord", "CUpti_ActivityKernel", ""),
    ("MemoryRecord", "CUpti_ActivityMemcpy", ""),
    ("MemoryRecord", "CUpti_ActivityMemset", "copy_kind"),
    ("PeerRecord", "CUpti_ActivityMemcpyPtoP", ""),
];

const CALLBACKS: [(&str, &str); 3] = [
    ("Callback", "CUpti_CallbackFunc"),
    ("BufferRequest", "CUpti_BuffersCallbackRequestFunc"),
    ("Complete", "CUpti_BuffersCallbackCompleteFunc"),
];

fn camel_case(name: &str) -> String {
    let mut words = name.split('_');
    let first = words.next().unwrap().to_owned();
    words.fold(first, |name, word| {
        name + &word[..1].to_uppercase() + &word[1..]
    })
}

/// Lays our struct out in C++, as `repr(C)` does, and compares each field that we read.
fn layout(body: &str, theirs: &str, lacks: &str) -> String {
    let fields = Vec::from_iter(
        body.split(',')
            .filter_map(|field| field.trim().trim_start_matches("pub ").split_once(": ")),
    );
    let member = |&(name, rust): &(&str, &str)| {
        let (element, count) = rust
            .trim_matches(['[', ']'])
            .split_once("; ")
            .unwrap_or((rust, "1"));
        let bits = match element {
            "u8" => 8,
            "u32" => 32,
            _ => 64,
        };
        format!("uint{bits}_t {name}[{count}];")
    };
    let check = |&(name, _): &(&str, &str)| {
        let other = camel_case(name);
        format!(
            "static_assert(offsetof(Ours, {name}) == offsetof({theirs}, {other}) && sizeof(Ours::{name}) == sizeof({theirs}::{other}), \"{theirs} {other}\");"
        )
    };
    let read = fields
        .iter()
        .filter(|(name, _)| !name.starts_with('_') && *name != lacks);
    format!(
        "{{ struct Ours {{ {} }}; static_assert(sizeof(Ours) <= sizeof({theirs})); {} }}",
        fields.iter().map(member).collect::<String>(),
        read.map(check).collect::<String>(),
    )
}

fn declarations_match_the_headers(variable: &str) {
    let folder = format!("{}/include", std::env::var(variable).unwrap());
    let ours = [format!("{ROOT}/gpu-timed/src/backend/cupti/api.rs")];
    let mut checks = Vec::new();
    for [name, arguments] in find(&ours, r#""(cupti\w+)": fn\(([^)]*)\)"#) {
        // We read only a record's first field, its kind.
        checks.push(signature(
            &name,
            &arguments.replace("*const u32", "Handle"),
            "Status",
        ));
    }
    for [name, value] in find(&ours, r"const (CUPTI_\w+): \w+ = (\d+);") {
        checks.push(constant(&name, &value));
    }
    for (callback, theirs) in CALLBACKS {
        let [arguments] = &find(&ours, &format!(r"type {callback} =[^(]*\(([^)]*)\)"))[0];
        checks.push(signature(
            &format!("({theirs})nullptr"),
            arguments,
            "Status",
        ));
    }
    let headers = ["activity", "callbacks"].map(|name| format!("{folder}/cupti_{name}.h"));
    for (name, theirs, lacks) in STRUCTS {
        let versions = find(&headers, &format!(r"\}} *{theirs}(\d*);")).into_iter();
        let [newest] = versions
            .max_by_key(|[version]| version.parse::<u32>().ok())
            .unwrap();
        let [body] = &find(&ours, &format!(r"struct {name} \{{([^}}]*)\}}"))[0];
        checks.push(layout(body, &format!("{theirs}{newest}"), lacks));
    }
    for [id, name] in find(
        &[format!("{ROOT}/tests/stand-in/src/cupti/mod.rs")],
        r#"\((\d+), c"(\w+)"\)"#,
    ) {
        checks.push(constant(&format!("CUPTI_DRIVER_TRACE_CBID_{name}"), &id));
    }
    let include = ["result", "version", "callbacks", "activity", "driver_cbid"]
        .map(|name| format!("#include <cupti_{name}.h>\n"));
    let include = format!("#include <cstddef>\n{}", include.concat());
    let output = compile(&include, &[&folder], &checks);
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );

    let shifted = layout("_graph: usize, pub node: Handle,", "CUpti_GraphData", "");
    let errors = compile(&include, &[&folder], &[shifted]).stderr;
    assert!(String::from_utf8_lossy(&errors).contains("assertion failed: CUpti_GraphData node"));
}
