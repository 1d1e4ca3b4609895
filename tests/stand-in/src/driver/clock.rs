//! Work is scheduled on the host's clock. Only timestamps are on the devices' own.

/// Like `%globaltimer`, the devices' clock starts far from the host's.
const OFFSET_NS: u64 = 1 << 60;

pub fn now() -> u64 {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: `time` is valid for writing.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

pub struct Clock {
    /// Device nanoseconds per million of the host's.
    rate: u128,
    /// When, on the host's clock, and by how much.
    jumps: Vec<(u64, u64)>,
}

impl Clock {
    pub fn new(drift_ppm: i64) -> Self {
        Self {
            rate: (1_000_000 + drift_ppm) as u128,
            jumps: Vec::new(),
        }
    }

    pub fn jump(&mut self, by_ns: u64) {
        self.jumps.push((now(), by_ns));
    }

    pub fn device_time(&self, host_ns: u64) -> u64 {
        let jumped = self
            .jumps
            .iter()
            .filter(|(at, _)| *at <= host_ns)
            .map(|(_, by)| by);
        OFFSET_NS + (u128::from(host_ns) * self.rate / 1_000_000) as u64 + jumped.sum::<u64>()
    }

    pub fn host_time(&self, device_ns: u64) -> u64 {
        let past = self
            .jumps
            .iter()
            .filter(|(at, _)| self.device_time(*at) <= device_ns);
        self.host_length(device_ns - OFFSET_NS - past.map(|(_, by)| by).sum::<u64>())
    }

    pub fn host_length(&self, device_ns: u64) -> u64 {
        (u128::from(device_ns) * 1_000_000 / self.rate) as u64
    }
}
