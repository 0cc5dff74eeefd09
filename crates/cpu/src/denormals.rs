//! Flushing denormal numbers to zero. Adam's moments decay into them, and many processors then run far slower.

/// While it lives, this thread's arithmetic treats denormals as zero.
pub(crate) struct FlushDenormals(usize);

impl FlushDenormals {
    pub fn new() -> Self {
        let before = control::get();
        control::set(before | control::FLUSH);
        Self(before)
    }
}

impl Drop for FlushDenormals {
    fn drop(&mut self) {
        control::set(self.0);
    }
}

#[cfg(target_arch = "x86_64")]
mod control {
    use std::arch::asm;

    /// MXCSR's flush-to-zero and denormals-are-zero bits.
    pub const FLUSH: usize = 1 << 15 | 1 << 6;

    pub fn get() -> usize {
        let mut word = 0u32;
        // SAFETY: it writes four bytes to `word`.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut word, options(nostack)) };
        word as usize
    }

    pub fn set(word: usize) {
        let word = word as u32;
        // SAFETY: only the handling of denormals changes, which no address or branch of ours depends on.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const word, options(nostack)) };
    }
}

#[cfg(target_arch = "aarch64")]
mod control {
    use std::arch::asm;

    /// FPCR's flush-to-zero bit.
    pub const FLUSH: usize = 1 << 24;

    pub fn get() -> usize {
        let word: usize;
        // SAFETY: any program may read this register.
        unsafe { asm!("mrs {}, fpcr", out(reg) word, options(nostack)) };
        word
    }

    pub fn set(word: usize) {
        // SAFETY: only the handling of denormals changes, which no address or branch of ours depends on.
        unsafe { asm!("msr fpcr, {}", in(reg) word, options(nostack)) };
    }
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod control {
    pub const FLUSH: usize = 0;

    pub fn get() -> usize {
        0
    }

    pub fn set(_: usize) {}
}
