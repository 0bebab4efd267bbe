//! The handler of `SIGBUS`, which a read past the end of a truncated file raises.
//!
//! If the fault lies in one of our maps, the handler puts zeros in the place of that whole map, and
//! the read is tried again. The work then goes on until `Maps::require_unchanged` discards it.
//!
//! A handler may interrupt any code, so it must neither lock nor allocate. The maps' addresses are
//! therefore kept in atomics, in a list of slots that only grows and whose slots are used again.

use libc::{c_int, c_void, sigaction, siginfo_t};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Once, OnceLock};

static FIRST_SLOT: Slot = Slot::new();
static PREVIOUS_ACTION: OnceLock<sigaction> = OnceLock::new();

pub fn install_handler() {
    static INSTALLED: Once = Once::new();
    // SAFETY: both actions are plain data, and the handler has the form that SA_SIGINFO asks.
    INSTALLED.call_once(|| unsafe {
        let mut previous: sigaction = std::mem::zeroed();
        sigaction(libc::SIGBUS, std::ptr::null(), &mut previous);
        PREVIOUS_ACTION.get_or_init(|| previous);

        let mut action: sigaction = std::mem::zeroed();
        action.sa_sigaction = on_fault as *const () as usize;
        // After a stack overflow, only the alternate stack has room for a handler.
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        sigaction(libc::SIGBUS, &action, std::ptr::null_mut());
    });
}

/// Tells the handler of one map, until it is dropped.
#[derive(Debug)]
pub struct Watch(&'static Slot);

impl Watch {
    pub fn new(map: &[u8]) -> Self {
        let mut slot = &FIRST_SLOT;
        while !slot.claim() {
            slot = slot.next.get_or_init(|| Box::new(Slot::new()));
        }
        let addresses = map.as_ptr_range();
        slot.start.store(addresses.start.addr(), SeqCst);
        slot.end.store(addresses.end.addr(), SeqCst);
        slot.version.fetch_add(1, SeqCst);
        Self(slot)
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.0.version.fetch_add(1, SeqCst);
    }
}

/// A slot's version counts up through three states, again and again: free, claimed by a thread
/// that is writing its addresses, and watching.
const STATES: usize = 3;
const FREE: usize = 0;
const WATCHING: usize = 2;

#[derive(Debug)]
struct Slot {
    version: AtomicUsize,
    start: AtomicUsize,
    end: AtomicUsize,
    /// Reading it never blocks.
    next: OnceLock<Box<Slot>>,
}

impl Slot {
    const fn new() -> Self {
        Self {
            version: AtomicUsize::new(FREE),
            start: AtomicUsize::new(0),
            end: AtomicUsize::new(0),
            next: OnceLock::new(),
        }
    }

    fn claim(&self) -> bool {
        let version = self.version.load(SeqCst);
        version % STATES == FREE
            && self.version.compare_exchange(version, version + 1, SeqCst, SeqCst).is_ok()
    }

    /// An unchanged version shows that the two addresses belong to one map.
    fn addresses(&self) -> Option<Range<usize>> {
        let version = self.version.load(SeqCst);
        let addresses = self.start.load(SeqCst)..self.end.load(SeqCst);
        (version % STATES == WATCHING && self.version.load(SeqCst) == version).then_some(addresses)
    }
}

fn watched_map_at(address: usize) -> Option<Range<usize>> {
    let slots = std::iter::successors(Some(&FIRST_SLOT), |slot| slot.next.get().map(Box::as_ref));
    slots.filter_map(Slot::addresses).find(|map| map.contains(&address))
}

/// The faulting read is tried again afterwards, on zeros or under the previous action.
extern "C" fn on_fault(signal: c_int, info: *mut siginfo_t, _: *mut c_void) {
    // SAFETY: the kernel fills in `info`. The range that is replaced is a map of ours, which the
    // faulting thread is reading and so keeps alive. Both calls are plain system calls.
    unsafe {
        if let Some(map) = watched_map_at((*info).si_addr().addr()) {
            let flags = libc::MAP_FIXED | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
            let start = map.start as *mut c_void;
            if libc::mmap(start, map.len(), libc::PROT_READ, flags, -1, 0) != libc::MAP_FAILED {
                return;
            }
        }
        if let Some(previous) = PREVIOUS_ACTION.get() {
            sigaction(signal, previous, std::ptr::null_mut());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Maps;
    use std::io::Write;

    #[test]
    fn a_map_is_known_exactly_while_it_is_watched() {
        static BYTES: [u8; 8] = [1; 8];
        let start = BYTES.as_ptr().addr();
        let first = Watch::new(&BYTES[..4]);
        let _second = Watch::new(&BYTES[4..]);
        assert_eq!(watched_map_at(start + 3), Some(start..start + 4));
        drop(first);
        assert_eq!(watched_map_at(start + 3), None);
        assert_eq!(watched_map_at(start + 4), Some(start + 4..start + 8));
    }

    #[test]
    fn truncated_files_read_as_zeros_and_are_reported() {
        install_handler();
        // Twice, since the handler must outlast a fault.
        for _ in 0..2 {
            let mut file = tempfile::NamedTempFile::new().unwrap();
            file.write_all(&[7; 1 << 17]).unwrap();
            let mut maps = Maps::default();
            let bytes = maps.add(file.reopen().unwrap(), file.path()).unwrap();
            let last_byte = || *std::hint::black_box(&bytes[..]).last().unwrap();
            assert_eq!(last_byte(), 7);
            maps.require_unchanged().unwrap();

            file.as_file().set_len(0).unwrap();
            assert_eq!(last_byte(), 0);
            let error = maps.require_unchanged().unwrap_err().to_string();
            assert!(error.contains("the file changed while pimc was reading it"), "{error}");
        }
    }
}
