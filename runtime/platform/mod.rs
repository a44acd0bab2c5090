//! The only layer that knows glibc, the kernel or the CPU. It knows nothing of scheduling.

mod arch;
pub(crate) mod barrier;
pub(crate) mod block;
mod code;
pub(crate) mod fork;
pub(crate) mod futex;
mod glibc;
pub(crate) mod memory;
pub(crate) mod process;
pub(crate) mod registers;
pub(crate) mod report;
pub(crate) mod retire;
pub(crate) mod signal;
pub(crate) mod thread;
mod trial;
pub(crate) mod unwind;

use std::io;
use std::sync::{Mutex, PoisonError};

pub(crate) use arch::{
    FloatModes, first_frame, prefetch, reset_float_modes, set_thread_pointer, thread_pointer,
};

/// Checks that this system can give tasks thread-locals of their own, and sets the process up.
pub(crate) fn init(handlers: signal::Handlers, after_fork: fn()) -> io::Result<()> {
    static DONE: Mutex<bool> = Mutex::new(false);
    let mut done = DONE.lock().unwrap_or_else(PoisonError::into_inner);
    if !*done {
        arch::init();
        // Before the first thread: registering is instant while the process has only one.
        barrier::init();
        // The main thread's descriptor is special, and the caller may be the main thread.
        let probe = std::thread::Builder::new().spawn(|| {
            glibc::init()?;
            trial::init()?;
            code::init();
            thread::init();
            memory::init()
        });
        let probe = probe.map_err(thread::refused)?;
        probe.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        fork::init(after_fork).map_err(|error| context(error, "cannot watch for forks"))?;
        signal::install(handlers)?;
        *done = true;
    }
    Ok(())
}

/// Says what was being done when the OS refused.
pub(crate) fn context(error: io::Error, doing: impl std::fmt::Display) -> io::Error {
    io::Error::new(error.kind(), format!("{doing}: {error}"))
}

fn check(result: libc::c_int) -> io::Result<()> {
    if result == -1 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// Marks the path that calls it as unlikely. `std::hint::cold_path` needs Rust 1.95.
#[cold]
#[inline]
pub(crate) fn cold() {}
