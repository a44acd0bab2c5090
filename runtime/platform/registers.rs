//! The registers that a walk up a stack starts from, and the three places that they come from: a
//! switch, a signal frame, and the kernel's record of a sleeping thread.

use std::arch::asm;
use std::cell::Cell;
use std::ops::Range;

use super::arch;
use super::thread::ThreadHandle;

/// Zero stands for a register whose value is not known.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Registers {
    pub(crate) pc: usize,
    pub(crate) sp: usize,
    /// The frame pointer.
    pub(super) fp: usize,
    /// The link register, which x86-64 lacks.
    pub(super) lr: usize,
}

impl Registers {
    pub(super) fn of_signal(context: &libc::mcontext_t) -> Self {
        let (pc, sp) = arch::registers(context);
        #[cfg(target_arch = "x86_64")]
        let (fp, lr) = (context.gregs[libc::REG_RBP as usize], 0);
        #[cfg(target_arch = "aarch64")]
        let (fp, lr) = (context.regs[29], context.regs[30] as usize);
        Self { pc, sp, fp: fp as usize, lr }
    }

    /// `None` unless the thread is asleep in the kernel, and /proc will say where.
    pub(crate) fn of_sleeping(thread: ThreadHandle) -> Option<Self> {
        let call =
            std::fs::read_to_string(format!("/proc/self/task/{}/syscall", thread.tid)).ok()?;
        let mut words = call.split_whitespace();
        let mut last = || usize::from_str_radix(words.next_back()?.strip_prefix("0x")?, 16).ok();
        Some(Self { pc: last()?, sp: last()?, ..Self::default() })
    }
}

/// [`Registers`] in two words, since every switch stores one. The stack and frame pointers keep
/// only their low halves, which place them within the top 4 GiB of a known stack.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct Bookmark {
    pc: usize,
    sp: u32,
    fp: u32,
}

impl Bookmark {
    /// Records the calling function's registers.
    #[inline(always)]
    pub(crate) fn set(mark: &Cell<Self>) {
        // SAFETY: the instructions only fill in the three fields.
        #[cfg(target_arch = "x86_64")]
        unsafe {
            asm!("mov [rcx + 8], esp", "mov [rcx + 12], ebp", "lea rax, [rip]", "mov [rcx], rax",
                in("rcx") mark.as_ptr(), out("rax") _, options(preserves_flags));
        }
        // SAFETY: as above. Naming `lr` makes the function save it first.
        #[cfg(target_arch = "aarch64")]
        unsafe {
            asm!("mov x9, sp", "stp w9, w29, [x10, #8]", "adr x9, .", "str x9, [x10]",
                in("x10") mark.as_ptr(), out("x9") _, out("lr") _, options(preserves_flags));
        }
    }

    pub(crate) fn registers(self, stack: &Range<usize>) -> Registers {
        let widen =
            |low: u32| stack.end.wrapping_sub((stack.end as u32).wrapping_sub(low) as usize);
        Registers { pc: self.pc, sp: widen(self.sp), fp: widen(self.fp), lr: 0 }
    }
}
