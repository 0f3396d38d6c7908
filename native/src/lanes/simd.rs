//! Compiles each loop over lanes once per instruction set, and picks one at run time.

#[derive(Clone, Copy, PartialEq, Eq)]
enum Level {
    Portable,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "x86_64")]
    Avx512,
}

/// An instruction set that this processor has: `available` is the only way to get one.
#[derive(Clone, Copy)]
pub struct Simd(Level);

impl Simd {
    /// With their names, fastest first.
    pub fn available() -> Vec<(&'static str, Simd)> {
        let mut found = vec![("portable", Simd(Level::Portable))];
        #[cfg(target_arch = "x86_64")]
        {
            use std::arch::is_x86_feature_detected as has;
            if has!("avx2") && has!("popcnt") && has!("bmi2") {
                found.insert(0, ("avx2", Simd(Level::Avx2)));
                if has!("avx512bw") && has!("avx512dq") && has!("avx512vl") && has!("avx512vpopcntdq") {
                    found.insert(0, ("avx512", Simd(Level::Avx512)));
                }
            }
        }
        found
    }

    #[cfg(target_arch = "x86_64")]
    pub fn is_avx2(self) -> bool {
        self.0 == Level::Avx2
    }

    #[cfg(target_arch = "x86_64")]
    pub fn has_avx2(self) -> bool {
        self.0 != Level::Portable
    }

    /// `work` must be `#[inline(always)]`, or it stays portable.
    #[inline(always)]
    pub fn run<T>(self, work: impl FnOnce() -> T) -> T {
        match self.0 {
            Level::Portable => portable(work),
            // SAFETY: `available` gives this level only after it has detected every feature that `avx2` enables.
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 => unsafe { avx2(work) },
            // SAFETY: likewise for `avx512`.
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 => unsafe { avx512(work) },
        }
    }
}

#[inline(always)]
pub fn prefetch<T>(_data: &T) {
    // SAFETY: every x86-64 processor has SSE, and a prefetch changes nothing that a program can see.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(std::ptr::from_ref(_data).cast());
    }
}

#[inline(never)]
fn portable<T>(work: impl FnOnce() -> T) -> T {
    work()
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2,popcnt,bmi2")]
fn avx2<T>(work: impl FnOnce() -> T) -> T {
    work()
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2,popcnt,bmi2,avx512bw,avx512dq,avx512vl,avx512vpopcntdq")]
fn avx512<T>(work: impl FnOnce() -> T) -> T {
    work()
}
