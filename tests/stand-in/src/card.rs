//! What calls and launches take on real cards: the medians in traces that others recorded with
//! PyTorch's profiler and Nsight Systems, whose own overhead is in them.

/// The latencies of one model of GPU.
#[derive(Debug, Clone, Copy)]
pub struct Card {
    /// In lower case.
    pub name: &'static str,
    /// The host's time in the entry points whose names start so.
    pub(crate) calls_ns: [(&'static str, u64); 4],
    /// From a launch to its start on an idle stream.
    pub(crate) latency_ns: u64,
    /// Between two queued kernels.
    pub(crate) gap_ns: u64,
}

const fn card(
    name: &'static str,
    [record, query, check, launch, latency_ns, gap_ns]: [u64; 6],
) -> Card {
    let calls_ns = [
        ("cuEventRecord", record),
        ("cuEventQuery", query),
        ("cuStreamIsCapturing", check),
        ("cuLaunchKernel", launch),
    ];
    Card {
        name,
        calls_ns,
        latency_ns,
        gap_ns,
    }
}

/// The cards that [`Install::like`](crate::Install::like) takes.
pub const CARDS: [Card; 2] = [
    card("a100", [2_400, 2_800, 900, 10_000, 12_300, 1_200]),
    card("h100", [1_500, 2_100, 900, 5_400, 20_600, 1_400]),
];
