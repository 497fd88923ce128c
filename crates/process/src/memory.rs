//! Gives back the memory that only a job or the start-up needed. The installer rests on every node for
//! months, and works for seconds.

use std::ffi::{c_int, c_void};
use std::ops::Range;

use nix::libc;

/// Has all threads allocate from one heap. glibc would give a transaction's thread a heap of its
/// own, whose free end [`give_back`] cannot trim. Call it before any other thread exists.
#[allow(unsafe_code)]
pub fn use_one_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: this only sets a number, and no other thread allocates meanwhile.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}

/// Has each large block get pages of its own, which go back to the kernel as it is freed. By default,
/// glibc moves such blocks to the heap once it has freed one, where they leave holes that stay resident.
#[allow(unsafe_code)]
pub fn keep_large_blocks_apart() {
    #[cfg(target_env = "gnu")]
    // SAFETY: this only sets a number, under the allocator's lock.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 128 * 1024);
    }
}

/// Returns the free part of the heap to the kernel, and unmaps the program's code and constants.
///
/// Those stay in the page cache for as long as the node has memory to spare, and are mapped again as
/// they are used. `MADV_PAGEOUT` would evict them, and each check for drift would wait for the disk.
#[allow(unsafe_code)]
pub fn give_back() {
    let segments = read_only_segments();
    #[cfg(target_env = "gnu")]
    // SAFETY: this takes the allocator's lock, and touches only memory that is free.
    unsafe {
        libc::malloc_trim(0);
    }
    for segment in segments {
        // `MADV_COLD` makes the pages inactive, which takes them out of the container's working set.
        // It acts only on pages that are mapped, so it goes first. A kernel before 5.4 refuses it,
        // and a refusal only leaves the pages as they were.
        for advice in [libc::MADV_COLD, libc::MADV_DONTNEED] {
            // SAFETY: nothing has written to these pages, so the program's file has the same bytes,
            // and the kernel maps those at the next access.
            unsafe { libc::madvise(segment.start as *mut c_void, segment.len(), advice) };
        }
    }
}

/// The addresses of the whole pages in each segment that the program's file marks as read-only.
///
/// The file marks relocated data as writable, although it is read-only once the program runs.
/// Unmapping that data would lose the relocations.
#[allow(unsafe_code)]
fn read_only_segments() -> Vec<Range<usize>> {
    unsafe extern "C" fn collect(
        object: *mut libc::dl_phdr_info,
        _size: usize,
        segments: *mut c_void,
    ) -> c_int {
        // SAFETY: libc passes a loaded object with that many headers, and our own pointer back.
        let (base, headers, segments) = unsafe {
            let object = &*object;
            let headers = std::slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into());
            (object.dlpi_addr, headers, &mut *segments.cast::<Vec<Range<usize>>>())
        };
        for header in headers {
            if header.p_type == libc::PT_LOAD && header.p_flags & libc::PF_W == 0 {
                let start = (base + header.p_vaddr) as usize;
                segments.push(start..start + header.p_filesz as usize);
            }
        }
        // The first object is the program itself, and this result skips the others.
        1
    }

    let mut segments: Vec<Range<usize>> = Vec::new();
    // SAFETY: `collect` gets the type that it expects, and keeps no pointer.
    unsafe { libc::dl_iterate_phdr(Some(collect), (&raw mut segments).cast()) };
    // SAFETY: this only reads a number.
    let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) };
    let Ok(page) = usize::try_from(page) else { return Vec::new() };
    let whole_pages =
        |segment: Range<usize>| segment.start.next_multiple_of(page)..segment.end / page * page;
    segments.into_iter().map(whole_pages).collect()
}

#[cfg(test)]
mod tests {
    use std::hint::black_box;
    use std::sync::atomic::{AtomicU32, Ordering};

    use super::*;

    #[test]
    fn relocated_and_written_data_outlast_the_release_of_the_program() {
        static RELOCATED: [&str; 2] = ["one", "two"];
        static WRITTEN: AtomicU32 = AtomicU32::new(1);

        let segments = read_only_segments();
        assert!(segments.iter().any(|segment| !segment.is_empty()));
        for address in [(&raw const RELOCATED).addr(), (&raw const WRITTEN).addr()] {
            assert!(!segments.iter().any(|segment| segment.contains(&address)));
        }
        WRITTEN.store(2, Ordering::Relaxed);
        give_back();
        assert_eq!(black_box(&RELOCATED).concat(), "onetwo");
        assert_eq!(black_box(&WRITTEN).load(Ordering::Relaxed), 2);
    }
}
