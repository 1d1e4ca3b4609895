//! Every signature and constant that gpu-timed and the stand-in declare, against the vendors' own
//! headers. The declarations are read from the Rust source and put to a C++ compiler.

use std::fs;
use std::process::{Command, Output};

use regex_lite::Regex;

use crate::scenario::{Scenario, system};
use crate::toolchain::ROOT;

pub fn scenarios() -> Vec<Scenario> {
    let on = |api: &'static Api| {
        system(|| declarations_match_the_header(api))
            .named("headers::declarations_match_the_header")
            .case(api.prefix)
    };
    vec![
        on(&CUDA).needs("g++ and cuda.h in CUDA_INCLUDE"),
        on(&HIP).needs("g++ and libamdhip64-dev"),
        system(a_wrong_declaration_is_caught).needs("g++ and libamdhip64-dev"),
    ]
}

struct Api {
    prefix: &'static str,
    /// Its column in `CONSTANTS`, and among the stand-in's status names.
    column: usize,
    include: &'static str,
    stand_in: &'static str,
}

const CUDA: Api = Api {
    prefix: "cu",
    column: 0,
    // Without the macro, the header hides older entry points behind the names of newer ones.
    include: "#define __CUDA_API_VERSION_INTERNAL\n#include <cuda.h>",
    stand_in: "cuda.rs",
};

const HIP: Api = Api {
    prefix: "hip",
    column: 1,
    include: "#define __HIP_PLATFORM_AMD__\n#define __HIP_DISABLE_CPP_FUNCTIONS__\n#include <hip/hip_runtime_api.h>",
    stand_in: "hip.rs",
};

/// Newer than Debian's HIP 5.2.
const NOT_IN_THE_HEADER: [&str; 1] = ["hipStreamGetDevice"];

/// Each of gpu-timed's constants, and its names in the headers that have it.
#[rustfmt::skip]
const CONSTANTS: [(&str, [&str; 2]); 24] = [
    ("NODE_TYPE_EVENT_RECORD", ["CU_GRAPH_NODE_TYPE_EVENT_RECORD", ""]),
    ("SUCCESS", ["CUDA_SUCCESS", "hipSuccess"]),
    ("INVALID_VALUE", ["CUDA_ERROR_INVALID_VALUE", "hipErrorInvalidValue"]),
    ("OUT_OF_MEMORY", ["CUDA_ERROR_OUT_OF_MEMORY", "hipErrorOutOfMemory"]),
    ("INVALID_HANDLE", ["CUDA_ERROR_INVALID_HANDLE", "hipErrorInvalidHandle"]),
    ("NOT_READY", ["CUDA_ERROR_NOT_READY", "hipErrorNotReady"]),
    ("CAPTURE_UNSUPPORTED", ["CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED", "hipErrorStreamCaptureUnsupported"]),
    ("CAPTURE_WRONG_THREAD", ["CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD", "hipErrorStreamCaptureWrongThread"]),
    ("STREAM_DETACHED", ["CUDA_ERROR_STREAM_DETACHED", ""]),
    ("EVENT_BLOCKING_SYNC", ["CU_EVENT_BLOCKING_SYNC", "hipEventBlockingSync"]),
    ("EVENT_DISABLE_TIMING", ["CU_EVENT_DISABLE_TIMING", "hipEventDisableTiming"]),
    // A number that the headers give no name.
    ("HIGH_PRIORITY", ["", ""]),
    // Newer than HIP 5.2.
    ("EVENT_DISABLE_SYSTEM_FENCE", ["", ""]),
    ("STREAM_NON_BLOCKING", ["CU_STREAM_NON_BLOCKING", "hipStreamNonBlocking"]),
    ("EVENT_DEFAULT", ["CU_EVENT_DEFAULT", "hipEventDefault"]),
    ("HOST_ALLOC_DEVICE_MAP", ["CU_MEMHOSTALLOC_DEVICEMAP", ""]),
    ("CAPTURE_MODE_GLOBAL", ["CU_STREAM_CAPTURE_MODE_GLOBAL", "hipStreamCaptureModeGlobal"]),
    ("CAPTURE_MODE_RELAXED", ["CU_STREAM_CAPTURE_MODE_RELAXED", "hipStreamCaptureModeRelaxed"]),
    ("CAPTURE_STATUS_NONE", ["CU_STREAM_CAPTURE_STATUS_NONE", "hipStreamCaptureStatusNone"]),
    ("CAPTURE_STATUS_ACTIVE", ["CU_STREAM_CAPTURE_STATUS_ACTIVE", "hipStreamCaptureStatusActive"]),
    ("STREAM_LEGACY", ["CU_STREAM_LEGACY", ""]),
    ("STREAM_PER_THREAD", ["CU_STREAM_PER_THREAD", "hipStreamPerThread"]),
    ("EVENT_RECORD_EXTERNAL", ["CU_EVENT_RECORD_EXTERNAL", ""]),
    ("USER_OBJECT_NO_DESTRUCTOR_SYNC", ["CU_USER_OBJECT_NO_DESTRUCTOR_SYNC", ""]),
];

/// Two types agree if a call passes them alike. A `Word` is a handle, an address or a callback.
const AGREEMENT: &str = "
    #include <cstdint>
    #include <type_traits>
    [[gnu::error(\"\")]] void differs_from_the_header();
    struct Word;
    template <class Ours, class Theirs> constexpr bool agree() {
        using namespace std;
        if constexpr (is_same_v<Ours, Word>) return sizeof(Theirs) == 8 && !is_floating_point_v<Theirs>;
        else if constexpr (is_pointer_v<Ours> != is_pointer_v<Theirs>) return false;
        else if constexpr (is_void_v<remove_pointer_t<Theirs>>) return true;
        else if constexpr (is_pointer_v<Ours>) return agree<remove_pointer_t<Ours>, remove_pointer_t<Theirs>>();
        else return sizeof(Ours) == sizeof(Theirs) && is_floating_point_v<Ours> == is_floating_point_v<Theirs>;
    }
    template <class OurResult, class... Ours, class Result, class... Theirs>
    constexpr bool declared(Result (*)(Theirs...)) {
        return agree<OurResult, Result>() && (agree<Ours, Theirs>() && ...);
    }
";

fn c_type(rust: &str) -> String {
    let rust = rust.trim();
    let pointee = ["*mut ", "*const ", "Out<"]
        .iter()
        .find_map(|pointer| rust.strip_prefix(pointer));
    match (rust, pointee) {
        (_, Some("c_void"))
        | ("Handle" | "usize" | "Callback" | "BufferRequest" | "Complete", _) => "Word".into(),
        (_, Some(pointee)) => format!("{} *", c_type(pointee.trim_end_matches('>'))),
        ("c_int" | "c_uint" | "i32" | "u32" | "Status", _) => "int32_t".into(),
        ("c_char" | "u8", _) => "char".into(),
        ("u64", _) => "uint64_t".into(),
        ("f32", _) => "float".into(),
        _ => panic!("no C type for {rust}"),
    }
}

/// `arguments` is a Rust list, with or without names.
pub fn signature(name: &str, arguments: &str, result: &str) -> String {
    let arguments = arguments
        .split(',')
        .filter(|argument| !argument.trim().is_empty());
    let types = arguments.map(|argument| argument.rsplit(':').next().unwrap());
    let types: Vec<_> = [result].into_iter().chain(types).map(c_type).collect();
    format!(
        "static_assert(declared<{}>({name}), \"{name}\");",
        types.join(", ")
    )
}

/// Some constants are casts to a pointer, which only the optimiser can compare.
pub fn constant(name: &str, value: &str) -> String {
    format!("if ((uintptr_t)({name}) != {value}) differs_from_the_header();")
}

/// The groups of each match of `pattern` in the sources, with callback types cut down to a word.
pub fn find<const N: usize>(sources: &[String], pattern: &str) -> Vec<[String; N]> {
    let text = sources
        .iter()
        .map(|file| fs::read_to_string(file).unwrap())
        .collect::<String>();
    let callback = Regex::new(r#"(Option<unsafe )?extern "\w+" fn\(\*mut c_void\)>?"#).unwrap();
    let text = callback.replace_all(&text, "Callback");
    let pattern = Regex::new(pattern).unwrap();
    let found: Vec<_> = pattern
        .captures_iter(&text)
        .map(|groups| groups.extract::<N>().1.map(String::from))
        .collect();
    assert!(!found.is_empty(), "no {pattern} in {sources:?}");
    found
}

fn of_gpu_timed(api: &Api) -> Vec<String> {
    let files = |folder| fs::read_dir(format!("{ROOT}/gpu-timed/src/backend/{folder}")).unwrap();
    let sources: Vec<_> = files("gpu")
        .chain(files("workload"))
        .map(|file| file.unwrap().path().display().to_string())
        .collect();
    let entry = format!(
        r#""({}[A-Z]\w+)"(?: \| "\w+")?: fn\(([^)]*)\) -> ([^;]+);"#,
        api.prefix
    );
    let entries = find(&sources, &entry);
    let mentions = find::<1>(&sources, &format!(r#""({}[A-Z]\w+)""#, api.prefix));
    assert_eq!(
        entries.len(),
        mentions.len(),
        "an entry point is declared in a way that this test cannot read"
    );

    let mut checks: Vec<_> = entries
        .iter()
        .map(|[name, arguments, result]| signature(name, arguments, result))
        .collect();
    for [ours, value] in find(
        &sources,
        r"const (\w+): (?:Status|Handle|c_u?int|i32) = (?:Handle::number\()?(\d+)",
    ) {
        let known = CONSTANTS.iter().find(|(name, _)| *name == ours);
        let theirs = known.unwrap_or_else(|| panic!("add {ours} to CONSTANTS")).1[api.column];
        checks.extend((!theirs.is_empty()).then(|| constant(theirs, &value)));
    }
    checks
}

fn of_the_stand_in(api: &Api) -> Vec<String> {
    let source = |file| [format!("{ROOT}/tests/stand-in/src/{file}")];
    let entry = format!(
        r"fn ({}[A-Z]\w+)\(([^)]*)\)(?: -> )?([^{{]*)\{{",
        api.prefix
    );
    let mut checks = Vec::new();
    for [name, arguments, result] in find(&source(format!("exports/{}", api.stand_in)), &entry) {
        checks.push(signature(
            &name,
            &arguments,
            if result.trim().is_empty() {
                "Status"
            } else {
                &result
            },
        ));
    }
    for [code, names @ ..] in find::<3>(
        &source("driver/status.rs".into()),
        r#"= (\d+), c"(\w+)", c"(\w+)";"#,
    ) {
        // HIP has no code for a stub library.
        checks.extend(
            (names[api.column] != "hipErrorUnknown").then(|| constant(&names[api.column], &code)),
        );
    }
    checks
}

pub fn compile(include: &str, folders: &[&str], checks: &[String]) -> Output {
    let program = format!(
        "{}\n{AGREEMENT}void check() {{\n{}\n}}",
        include,
        checks.join("\n")
    );
    fs::write("checks.cpp", program).unwrap();
    let mut compiler = Command::new("g++");
    compiler.args(["-std=c++17", "-w", "-O", "-S", "checks.cpp"]);
    compiler.args(folders.iter().map(|folder| format!("-I{folder}")));
    if let Some(folder) = std::env::var_os("CUDA_INCLUDE") {
        compiler.arg("-I").arg(folder);
    }
    compiler.output().unwrap()
}

fn declarations_match_the_header(api: &Api) {
    let mut checks = [of_gpu_timed(api), of_the_stand_in(api)].concat();
    checks.retain(|check| {
        !NOT_IN_THE_HEADER
            .iter()
            .any(|name| check.contains(&format!("({name})")))
    });
    let output = compile(api.include, &[], &checks);
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
}

fn a_wrong_declaration_is_caught() {
    let elapsed = |arguments, result| signature("hipEventElapsedTime", arguments, result);
    let passes = |check| compile(HIP.include, &[], &[check]).status.success();
    assert!(passes(elapsed("*mut f32, Handle, Handle", "Status")));
    assert!(passes(constant("hipStreamPerThread", "2")));
    for wrong in [
        elapsed("*mut u32, Handle, Handle", "Status"),
        elapsed("*mut f32, Handle, c_int", "Status"),
        elapsed("*mut f32, Handle", "Status"),
        elapsed("*mut f32, Handle, Handle", "u64"),
        constant("hipStreamPerThread", "1"),
    ] {
        assert!(!passes(wrong.clone()), "{wrong}");
    }
}
