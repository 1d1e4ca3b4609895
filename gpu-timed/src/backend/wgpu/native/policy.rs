//! What is different about each kind of device. It is decided from plain values, so that it can be
//! tested for devices that are not at hand.

use super::Refusal;
use crate::base::caps::MAX_IN_FLIGHT;
use crate::base::clock::MILLISECOND;

/// The Vulkan vendors whose GPUs all render in tiles: Qualcomm, Arm, Imagination, Broadcom, Apple
/// and Vivante.
const TILED_VENDORS: [u32; 6] = [0x5143, 0x13b5, 0x1010, 0x14e4, 0x106b, 0x10001];
/// Mesa gives this for lavapipe, and for its driver of Apple's GPUs.
const MESA: u32 = 0x10005;

/// What wgpu says of a device.
#[derive(Clone, Copy, Default)]
pub(super) struct Facts<'a> {
    pub release: u32,
    /// As `wgpu::Backend::to_str` gives it.
    pub backend: &'a str,
    pub vendor: u32,
    pub driver: &'a str,
    pub driver_info: &'a str,
    /// It can keep an attachment in tile memory alone.
    pub has_transient_memory: bool,
    pub has_multiview: bool,
}

/// Where a timestamp is written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Spot {
    Encoder,
    ComputePass,
    RenderPass,
    /// The two ends of a pass, through its descriptor.
    PassEnds,
}

/// What it takes to get a true time from a place.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(super) enum Method {
    Plain,
    /// lavapipe queues a timestamp for its rasteriser, which gets it only at the next flush, and
    /// then takes it anew for each tile. A second timestamp straight after it is such a flush.
    Flushed,
    /// wgpu 31 on Vulkan stamps a pass's beginning at the top of the pipe, while the pass before may
    /// still be running. A timestamp in the encoder is at the bottom, and the later of the two counts.
    Fenced,
}

/// The timestamps that are still on a device.
#[derive(Clone, Copy, Default)]
pub(super) struct Backlog {
    /// The calls that no readback has claimed.
    pub calls: usize,
    pub unread_for_ns: u64,
    /// Since the last timed work finished.
    pub idle_for_ns: u64,
    pub is_on_recording_thread: bool,
}

const PATIENCE_NS: u64 = 500 * MILLISECOND;
/// A submit costs little beside this many calls.
const MANY_CALLS: usize = 1024;

#[derive(Clone, Copy)]
pub(super) struct Policy {
    pub sets: usize,
    /// A slot is two queries. The number is a power of two.
    pub slots_per_set: usize,
    /// `Surface::configure` fails if another thread submits meanwhile.
    submits_can_fail_a_resize: bool,
    is_tiled: bool,
    has_multiview: bool,
    begins_passes_early: bool,
    lavapipe: Option<u32>,
}

/// The first Mesa that is known to flush at the end of each command buffer. wgpu gives each pass
/// its own, so from here only timestamps inside a render pass need a flush of ours.
const FLUSHING_LAVAPIPE: u32 = 25;

impl Policy {
    pub fn new(facts: Facts<'_>) -> Self {
        let version = facts.driver_info.strip_prefix("Mesa ");
        let major = version.and_then(|it| it.split('.').next()?.parse().ok());
        let lavapipe = (facts.driver == "llvmpipe").then(|| major.unwrap_or(0));
        let (sets, slots_per_set) = match facts.backend {
            // A process gets 32, and loses its device at the 33rd. CubeCL takes 28.
            "metal" => (2, 2048),
            // wgpu walks a whole set for each render pass that uses it, which favours small sets.
            _ => (MAX_IN_FLIGHT / 512, 512),
        };
        Self {
            sets,
            slots_per_set,
            submits_can_fail_a_resize: facts.release == 30,
            is_tiled: facts.has_transient_memory
                || TILED_VENDORS.contains(&facts.vendor)
                || facts.vendor == MESA && lavapipe.is_none(),
            has_multiview: facts.has_multiview,
            begins_passes_early: facts.release > 30 && facts.backend == "vulkan",
            lavapipe,
        }
    }

    /// The number of a slot's query set, and the first of its two queries there.
    #[inline]
    pub fn locate(&self, slot: usize) -> (usize, u32) {
        let in_set = slot & (self.slots_per_set - 1);
        (
            slot >> self.slots_per_set.trailing_zeros(),
            2 * in_set as u32,
        )
    }

    /// Whether a dispatch can run before a timestamp that stands ahead of it. An old lavapipe leaves
    /// the timestamp to its rasteriser, which may still be busy with a render pass, and goes on.
    #[inline]
    pub fn overtakes_timestamps(&self) -> bool {
        self.lavapipe.is_some_and(|it| it < FLUSHING_LAVAPIPE)
    }

    #[inline]
    pub fn method(&self, place: Spot) -> Result<Method, Refusal> {
        let is_old_lavapipe = self.overtakes_timestamps();
        match place {
            Spot::RenderPass if self.is_tiled => Err(Refusal::TILED),
            Spot::RenderPass if self.has_multiview => Err(Refusal::MULTIVIEW),
            Spot::RenderPass if self.lavapipe.is_some() => Ok(Method::Flushed),
            Spot::PassEnds if is_old_lavapipe => Err(Refusal::OLD_LAVAPIPE),
            Spot::PassEnds if self.begins_passes_early => Ok(Method::Fenced),
            _ if is_old_lavapipe => Ok(Method::Flushed),
            _ => Ok(Method::Plain),
        }
    }

    /// Whether to stop waiting for an encoder to carry a readback, and submit one from this thread.
    ///
    /// Where that could fail a resize, it is left to the thread that records, which submits anyway.
    /// Another thread steps in only on an idle device, or when calls would otherwise be lost.
    pub fn must_fetch(&self, backlog: Backlog) -> bool {
        let is_harmless = backlog.is_on_recording_thread || !self.submits_can_fail_a_resize;
        let is_overdue = backlog.unread_for_ns > PATIENCE_NS;
        let room = self.sets * self.slots_per_set;
        is_overdue && (is_harmless || backlog.idle_for_ns > PATIENCE_NS)
            || backlog.calls >= if is_harmless { MANY_CALLS } else { room / 8 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NVIDIA: Facts<'_> = Facts {
        release: 31,
        backend: "vulkan",
        vendor: 0x10de,
        driver: "NVIDIA",
        driver_info: "580.65",
        has_transient_memory: false,
        has_multiview: false,
    };

    /// In an encoder, a compute pass, a render pass, and at a pass's ends.
    fn methods(change: impl FnOnce(&mut Facts<'static>)) -> [Option<Method>; 4] {
        use Spot::*;
        let mut facts = NVIDIA;
        change(&mut facts);
        [Encoder, ComputePass, RenderPass, PassEnds].map(|it| Policy::new(facts).method(it).ok())
    }

    const PLAIN: Option<Method> = Some(Method::Plain);
    const FLUSHED: Option<Method> = Some(Method::Flushed);
    const FENCED: Option<Method> = Some(Method::Fenced);

    #[test]
    fn only_wgpu_31_on_vulkan_needs_a_fence_before_a_pass() {
        assert_eq!(methods(|_| ()), [PLAIN, PLAIN, PLAIN, FENCED]);
        assert_eq!(methods(|it| it.release = 30), [PLAIN; 4]);
        assert_eq!(methods(|it| it.backend = "dx12"), [PLAIN; 4]);
    }

    #[test]
    fn tiles_and_multiview_give_no_time_inside_a_render_pass() {
        let refused = [PLAIN, PLAIN, None, FENCED];
        let (adreno, mali, asahi) = (0x5143, 0x13b5, 0x10005);
        for vendor in [adreno, mali, asahi] {
            assert_eq!(methods(|it| it.vendor = vendor), refused);
        }
        assert_eq!(methods(|it| it.has_transient_memory = true), refused);
        assert_eq!(methods(|it| it.has_multiview = true), refused);
        for refusal in [Refusal::TILED, Refusal::MULTIVIEW] {
            assert!(refusal.0.contains("timestamp_writes"));
        }
    }

    #[test]
    fn lavapipe_is_flushed_by_its_version() {
        let of =
            |info| methods(|it| (it.vendor, it.driver, it.driver_info) = (MESA, "llvmpipe", info));
        assert_eq!(
            of("Mesa 22.3.6 (LLVM 15.0.6)"),
            [FLUSHED, FLUSHED, FLUSHED, None]
        );
        assert_eq!(
            of("Mesa 26.2.3 (LLVM 22.1.0)"),
            [PLAIN, PLAIN, FLUSHED, FENCED]
        );
    }

    #[test]
    fn in_wgpu_30_a_thread_that_only_polls_does_not_submit_to_a_busy_device() {
        let fetches =
            |release, backlog| Policy::new(Facts { release, ..NVIDIA }).must_fetch(backlog);
        let busy = Backlog {
            calls: 2000,
            unread_for_ns: 900 * MILLISECOND,
            ..Backlog::default()
        };
        assert!(fetches(31, busy) && !fetches(30, busy));
        assert!(fetches(
            30,
            Backlog {
                is_on_recording_thread: true,
                ..busy
            }
        ));
        assert!(fetches(
            30,
            Backlog {
                idle_for_ns: 600 * MILLISECOND,
                ..busy
            }
        ));
        assert!(!fetches(
            31,
            Backlog {
                calls: 10,
                ..Backlog::default()
            }
        ));
    }

    #[test]
    fn metal_gets_two_query_sets_of_the_largest_size() {
        let policy = Policy::new(Facts {
            backend: "metal",
            ..NVIDIA
        });
        assert_eq!((policy.sets, 2 * policy.slots_per_set), (2, 4096));
    }
}
