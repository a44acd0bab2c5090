//! An M's hold on its P, which sysmon may end at any moment that the M is outside the runtime.
//!
//! | `word` | meaning | next |
//! | --- | --- | --- |
//! | 0 | no P | the M `grant`s itself one |
//! | a P | held | sysmon asks; the M `surrender`s |
//! | a P, `ASKED` | sysmon wants it | whoever swaps first: held again, or 0 |
//!
//! The M writes `inside` and reads `word`; sysmon writes `word` and reads `inside`. With a fence
//! in each gap at least one sees the other. The M enters far more often, so sysmon pays for both.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use super::chaos::{self, Site};
use crate::platform::barrier;

const ASKED: usize = 1;

/// A P is named by its address, which is even.
#[derive(Default)]
pub(super) struct Lease {
    word: AtomicUsize,
    inside: AtomicBool,
}

impl Lease {
    /// The M enters the runtime. Returns whether it has a P, which then stays until `leave`.
    #[inline]
    pub(super) fn enter(&self) -> bool {
        self.inside.store(true, Relaxed);
        barrier::light();
        chaos::point(Site::Lease);
        match self.word.load(Relaxed) {
            asked if asked & ASKED != 0 => self.refuse(asked),
            word => word != 0,
        }
    }

    #[cold]
    fn refuse(&self, asked: usize) -> bool {
        self.word.compare_exchange(asked, asked & !ASKED, Relaxed, Relaxed) != Err(0)
    }

    #[inline]
    pub(super) fn leave(&self) {
        // Release pairs with `revoke`: the P's next holder sees what we did to it.
        self.inside.store(false, Release);
    }

    /// For the M, inside the runtime. Zero if it has no P.
    #[inline]
    pub(super) fn held(&self) -> usize {
        self.word.load(Relaxed) & !ASKED
    }

    /// Whether that is what `held` would return. It may say no in vain.
    #[inline]
    pub(super) fn holds(&self, processor: usize) -> bool {
        self.word.load(Relaxed) == processor
    }

    /// For the M, inside the runtime.
    pub(super) fn grant(&self, processor: usize) {
        self.word.store(processor, Release);
    }

    /// For the M, inside the runtime.
    pub(super) fn surrender(&self) -> usize {
        self.word.swap(0, Relaxed) & !ASKED
    }

    /// For sysmon alone. On success the P is sysmon's.
    pub(super) fn revoke(&self, processor: usize) -> bool {
        let asked = processor | ASKED;
        if self.inside.load(Relaxed)
            || self.word.compare_exchange(processor, asked, Acquire, Relaxed).is_err()
        {
            return false;
        }
        chaos::point(Site::RevokeLease);
        barrier::heavy();
        let verdict = if self.inside.load(Acquire) { processor } else { 0 };
        chaos::point(Site::RevokeLease);
        self.word.compare_exchange(asked, verdict, AcqRel, Relaxed).is_ok() && verdict == 0
    }
}
