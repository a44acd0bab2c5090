//! A `SeqCst` fence split unevenly: the side that runs often pays nothing, and the rare side makes
//! the kernel run the fence on every thread's behalf. Without `membarrier` both sides fence.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, compiler_fence, fence};
use std::time::Duration;

use super::cold;

static UNEVEN: AtomicBool = AtomicBool::new(false);
/// Whether a light side may be without its fence. It outlasts `UNEVEN` by the time of a drain.
static NEEDS_HELP: AtomicBool = AtomicBool::new(false);

fn membarrier(command: libc::c_int) -> bool {
    // SAFETY: the call takes no pointers.
    unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) == 0 }
}

pub(super) fn init() {
    let works = membarrier(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED);
    NEEDS_HELP.store(works, SeqCst);
    UNEVEN.store(works, SeqCst);
}

#[inline(always)]
pub(crate) fn light() {
    compiler_fence(SeqCst);
    if !UNEVEN.load(Relaxed) {
        cold();
        fence(SeqCst);
    }
    compiler_fence(SeqCst);
}

pub(crate) fn heavy() {
    /// Longer than a timer tick, by which every thread's earlier stores have reached memory.
    const DRAIN: Duration = Duration::from_millis(20);
    fence(SeqCst);
    if NEEDS_HELP.load(SeqCst) && !membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED) {
        // A seccomp filter installed since start-up has taken the call away.
        UNEVEN.store(false, SeqCst);
        std::thread::sleep(DRAIN);
        NEEDS_HELP.store(false, SeqCst);
    }
    fence(SeqCst);
}
