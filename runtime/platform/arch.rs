//! The thread pointer, the floating-point modes, and the registers in a signal frame.
//!
//! The compiler takes the thread pointer to be constant within a function. So a function that calls
//! [`set_thread_pointer`] touches thread-locals only through calls that cannot be inlined.

pub(crate) use imp::*;

/// Asks for a cache line. Any address will do.
#[inline(always)]
pub(crate) fn prefetch(address: usize) {
    // SAFETY: a prefetch never faults, and changes nothing that a program can see.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("prefetcht0 [{}]", in(reg) address, options(nomem, nostack, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("prfm pstl1keep, [{}]", in(reg) address, options(nomem, nostack, preserves_flags));
    }
}

impl FloatModes {
    /// Runs `switch` with the default modes, in place of these, which are the caller's. A C library
    /// may have set them for this task, and gets them back.
    #[inline(always)]
    pub(crate) fn set_aside(self, switch: impl FnOnce()) {
        if !self.is_default() {
            // SAFETY: they are the default ones.
            unsafe { Self::DEFAULT.apply() };
        }
        switch();
        if !self.is_default() {
            // SAFETY: they are the caller's own.
            unsafe { self.apply() };
        }
    }
}

#[cfg(target_arch = "x86_64")]
mod imp {
    use std::arch::asm;
    use std::mem::MaybeUninit;
    use std::sync::atomic::AtomicBool;
    use std::sync::atomic::Ordering::Relaxed;

    /// glibc's `struct pthread` starts at the thread pointer, with thread-locals below it.
    pub(crate) const DESCRIPTOR_AT_POINTER: bool = true;
    /// From the thread pointer to the pointer to the module table (DTV).
    pub(crate) const MODULE_TABLE: isize = 8;

    const HWCAP2_FSGSBASE: libc::c_ulong = 1 << 1;
    const ARCH_SET_FS: usize = 0x1002;

    static HAS_WRFSBASE: AtomicBool = AtomicBool::new(false);

    pub(crate) fn init() {
        // SAFETY: `getauxval` has no preconditions.
        let hwcap2 = unsafe { libc::getauxval(libc::AT_HWCAP2) };
        HAS_WRFSBASE.store(hwcap2 & HWCAP2_FSGSBASE != 0, Relaxed);
    }

    #[inline]
    pub(crate) fn thread_pointer() -> *mut u8 {
        let pointer;
        // SAFETY: the ABI keeps the thread pointer in the word that it points to.
        unsafe { asm!("mov {}, fs:0", out(reg) pointer, options(nostack, preserves_flags)) };
        pointer
    }

    /// # Safety
    /// `pointer` is that of a complete block which no other thread is using.
    #[inline]
    pub(crate) unsafe fn set_thread_pointer(pointer: *mut u8) {
        if HAS_WRFSBASE.load(Relaxed) {
            // SAFETY: the kernel has enabled the instruction; the caller answers for the value.
            unsafe { asm!("wrfsbase {}", in(reg) pointer, options(nostack, preserves_flags)) };
        } else {
            crate::platform::cold();
            // SAFETY: the same by system call, which clobbers only the registers named.
            unsafe {
                asm!("syscall", inout("rax") libc::SYS_arch_prctl => _, in("rdi") ARCH_SET_FS,
                    in("rsi") pointer, out("rcx") _, out("r11") _, options(nostack));
            }
        }
    }

    /// Fills in `tcbhead_t`, whose layout compiled code relies on.
    ///
    /// # Safety
    /// `pointer` is the thread pointer of a block under construction.
    pub(crate) unsafe fn init_header(pointer: *mut u8) {
        const SELF: [usize; 2] = [0, 2];
        const STACK_GUARD: usize = 5;
        const POINTER_GUARD: usize = 6;
        const FEATURES: usize = 9;
        /// Zero would let malloc drop its `lock` prefixes.
        const MULTIPLE_THREADS: usize = 3;
        let (new, ours) = (pointer.cast::<*mut u8>(), thread_pointer().cast::<*mut u8>());
        // SAFETY: both headers are longer than ten words, and the words read never change.
        unsafe {
            for word in SELF {
                new.add(word).write(pointer);
            }
            for word in [STACK_GUARD, POINTER_GUARD, FEATURES] {
                new.add(word).write(ours.add(word).read());
            }
            new.add(MULTIPLE_THREADS).cast::<i32>().write(1);
        }
    }

    /// MXCSR, and the x87 control word.
    #[derive(Clone, Copy)]
    #[repr(C)]
    pub(crate) struct FloatModes {
        sse: u32,
        x87: u16,
    }

    impl FloatModes {
        pub(super) const DEFAULT: Self = Self { sse: 0x1f80, x87: 0x037f };
        /// The bits of MXCSR that record exceptions, and set no mode.
        const FLAGS: u32 = 0x3f;

        #[inline(always)]
        pub(crate) fn current() -> Self {
            let mut modes = MaybeUninit::<Self>::uninit();
            // SAFETY: the instructions only fill in the two fields.
            unsafe {
                asm!("stmxcsr [{0}]", "fnstcw [{0} + 4]", in(reg) modes.as_mut_ptr(),
                    options(nostack, preserves_flags));
                modes.assume_init()
            }
        }

        #[inline(always)]
        pub(super) fn is_default(self) -> bool {
            self.sse & !Self::FLAGS == Self::DEFAULT.sse && self.x87 == Self::DEFAULT.x87
        }

        /// # Safety
        /// They are the default ones, or those that the code which runs next had set for itself.
        #[cold]
        pub(super) unsafe fn apply(mut self) {
            self.sse &= !Self::FLAGS;
            // SAFETY: the caller's promise. Flags left by others must not trap once unmasked.
            unsafe {
                asm!("ldmxcsr [{0}]", "fnclex", "fldcw [{0} + 4]", in(reg) &self, options(nostack))
            };
        }
    }

    /// For a fiber between tasks. Writing MXCSR is several times as fast as reading it.
    #[inline(always)]
    pub(crate) fn reset_float_modes() {
        let mut x87 = MaybeUninit::<u16>::uninit();
        // SAFETY: these are the default modes, and the second instruction only fills in `x87`.
        unsafe {
            asm!("ldmxcsr [{}]", "fnstcw [{}]", in(reg) &FloatModes::DEFAULT.sse,
                in(reg) x87.as_mut_ptr(), options(nostack, preserves_flags));
            if x87.assume_init() != FloatModes::DEFAULT.x87 {
                FloatModes::DEFAULT.apply();
            }
        }
    }

    /// Calls `main` from a frame at which unwinders stop, as they do at a thread's first.
    // SAFETY: it aligns the stack for the call, and never returns, so it has nothing to restore.
    #[unsafe(naked)]
    pub(crate) extern "C" fn first_frame<A>(argument: &A, main: extern "C" fn(&A) -> !) -> ! {
        std::arch::naked_asm!(
            ".cfi_startproc",
            ".cfi_undefined rip",
            "xor ebp, ebp",
            "push rbp",
            "call rsi",
            "ud2",
            ".cfi_endproc",
        )
    }

    /// Where anything in `code` that looks like `jmp` or `jcc` with a 32-bit distance leads.
    pub(crate) fn jump_targets(code: &[u8]) -> impl Iterator<Item = usize> {
        code.windows(6).filter_map(|bytes| match *bytes {
            [_, 0xe9, a, b, c, d] | [0x0f, 0x80..=0x8f, a, b, c, d] => {
                let distance = i32::from_le_bytes([a, b, c, d]) as isize;
                Some(bytes.as_ptr_range().end.addr().wrapping_add_signed(distance))
            }
            _ => None,
        })
    }

    /// The interrupted program counter and stack pointer.
    pub(crate) fn registers(context: &libc::mcontext_t) -> (usize, usize) {
        let register = |index| context.gregs[index as usize] as usize;
        (register(libc::REG_RIP), register(libc::REG_RSP))
    }
}

#[cfg(target_arch = "aarch64")]
mod imp {
    use std::arch::asm;

    /// glibc's `struct pthread` ends at the thread pointer, with thread-locals above it.
    pub(crate) const DESCRIPTOR_AT_POINTER: bool = false;
    /// From the thread pointer to the pointer to the module table (DTV).
    pub(crate) const MODULE_TABLE: isize = 0;

    pub(crate) fn init() {}

    #[inline]
    pub(crate) fn thread_pointer() -> *mut u8 {
        let pointer;
        // SAFETY: reads a register that user code may always read.
        unsafe { asm!("mrs {}, tpidr_el0", out(reg) pointer, options(nostack, preserves_flags)) };
        pointer
    }

    /// # Safety
    /// `pointer` is that of a complete block which no other thread is using.
    #[inline]
    pub(crate) unsafe fn set_thread_pointer(pointer: *mut u8) {
        // SAFETY: user code may always write the register; the caller answers for the value.
        unsafe { asm!("msr tpidr_el0, {}", in(reg) pointer, options(nostack, preserves_flags)) };
    }

    /// Sets `multiple_threads`, the first field of `struct pthread`.
    ///
    /// # Safety
    /// `descriptor` is that of a block under construction.
    pub(crate) unsafe fn init_header(descriptor: *mut u8) {
        // SAFETY: the caller's promise.
        unsafe { descriptor.cast::<i32>().write(1) };
    }

    /// FPCR.
    #[derive(Clone, Copy)]
    pub(crate) struct FloatModes(u64);

    impl FloatModes {
        pub(super) const DEFAULT: Self = Self(0);

        #[inline(always)]
        pub(crate) fn current() -> Self {
            let modes;
            // SAFETY: reads a register that user code may always read.
            unsafe {
                asm!("mrs {}, fpcr", out(reg) modes, options(nomem, nostack, preserves_flags))
            };
            Self(modes)
        }

        #[inline(always)]
        pub(super) fn is_default(self) -> bool {
            self.0 == Self::DEFAULT.0
        }

        /// # Safety
        /// They are the default ones, or those that the code which runs next had set for itself.
        #[cold]
        pub(super) unsafe fn apply(self) {
            // SAFETY: the caller's promise.
            unsafe { asm!("msr fpcr, {}", in(reg) self.0, options(nostack)) };
        }
    }

    /// For a fiber between tasks.
    #[inline(always)]
    pub(crate) fn reset_float_modes() {
        if !FloatModes::current().is_default() {
            // SAFETY: they are the default ones.
            unsafe { FloatModes::DEFAULT.apply() };
        }
    }

    /// Calls `main` from a frame at which unwinders stop, as they do at a thread's first.
    // SAFETY: it never returns, so it has nothing to restore.
    #[unsafe(naked)]
    pub(crate) extern "C" fn first_frame<A>(argument: &A, main: extern "C" fn(&A) -> !) -> ! {
        std::arch::naked_asm!(
            ".cfi_startproc",
            ".cfi_undefined x30",
            "mov x29, xzr",
            "blr x1",
            "brk #1",
            ".cfi_endproc",
        )
    }

    /// Where each `b` in `code` leads.
    pub(crate) fn jump_targets(code: &[u8]) -> impl Iterator<Item = usize> {
        code.as_chunks().0.iter().filter_map(|bytes| {
            let instruction = i32::from_le_bytes(*bytes);
            let distance = (instruction << 6 >> 4) as isize;
            (instruction >> 26 == 0b101)
                .then(|| bytes.as_ptr().addr().wrapping_add_signed(distance))
        })
    }

    /// The interrupted program counter and stack pointer.
    pub(crate) fn registers(context: &libc::mcontext_t) -> (usize, usize) {
        (context.pc as usize, context.sp as usize)
    }
}
