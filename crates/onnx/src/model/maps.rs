//! Files that are mapped into memory, and noticing when one is changed meanwhile.

use bytes::Bytes;
use memmap2::Mmap;
use pimc_base::{Error, Result};
use std::fs::{File, Metadata};
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// The files that are mapped for one model.
#[derive(Debug, Clone, Default)]
pub struct Maps(Vec<Arc<Mapped>>);

#[derive(Debug)]
struct Mapped {
    map: Mmap,
    file: File,
    path: PathBuf,
    /// From before any of it was read.
    stamp: Metadata,
}

struct Shared(Arc<Mapped>);

impl AsRef<[u8]> for Shared {
    fn as_ref(&self) -> &[u8] {
        &self.0.map
    }
}

impl Maps {
    pub(super) fn add(&mut self, file: File, path: &Path) -> std::io::Result<Bytes> {
        let stamp = file.metadata()?;
        // SAFETY: the map is read-only and its bytes are only ever taken as numbers. What was
        // read from a file that changed is thrown away, by `require_unchanged`.
        let map = unsafe { Mmap::map(&file)? };
        #[cfg(unix)]
        truncation::watch(&map);
        let mapped = Arc::new(Mapped { map, file, path: path.into(), stamp });
        self.0.push(mapped.clone());
        Ok(Bytes::from_owner(Shared(mapped)))
    }

    /// Gives back the pages read so far. Each weight is read once to check it and once to write it.
    pub fn release(&self) {
        #[cfg(unix)]
        for mapped in &self.0 {
            // SAFETY: the map is a read-only view of a file, so its pages come back from there.
            // Failing only keeps them resident.
            let _ = unsafe { mapped.map.unchecked_advise(memmap2::UncheckedAdvice::DontNeed) };
        }
    }

    /// To be called after the last read, and before anything that was read is trusted.
    pub fn require_unchanged(&self) -> Result<()> {
        let is_changed = |mapped: &&Arc<Mapped>| {
            !mapped.file.metadata().is_ok_and(|now| has_same_contents(&mapped.stamp, &now))
        };
        match self.0.iter().find(is_changed) {
            None => Ok(()),
            Some(mapped) => Err(Error::io(
                &mapped.path,
                "the file changed while pimc was reading it; run again once it is written",
            )),
        }
    }
}

/// A copy can restore the time of modification, but not that of the last change. Renaming another
/// file over this one moves the latter too, and leaves the mapped contents whole.
fn has_same_contents(before: &Metadata, now: &Metadata) -> bool {
    #[cfg(unix)]
    {
        use std::os::unix::fs::MetadataExt;
        let is_touched = before.ctime() != now.ctime() || before.ctime_nsec() != now.ctime_nsec();
        if is_touched && before.nlink() == now.nlink() {
            return false;
        }
    }
    before.len() == now.len() && before.modified().ok() == now.modified().ok()
}

#[cfg(unix)]
impl Drop for Mapped {
    fn drop(&mut self) {
        truncation::forget(&self.map);
    }
}

/// Reading past the end of a file that has been cut short raises SIGBUS. Within these maps it
/// gives zeros, so that the process lives to report the change.
#[cfg(unix)]
mod truncation {
    use libc::{c_int, c_void, sigaction, siginfo_t};
    use std::ops::Range;
    use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

    /// No mapped byte is read under this lock, so the handler cannot wait for its own thread.
    static WATCHED: Mutex<Vec<Range<usize>>> = Mutex::new(Vec::new());
    static PREVIOUS: OnceLock<sigaction> = OnceLock::new();

    fn watched() -> MutexGuard<'static, Vec<Range<usize>>> {
        WATCHED.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn watch(map: &[u8]) {
        // SAFETY: both actions are plain data, and the handler has the form that SA_SIGINFO asks.
        PREVIOUS.get_or_init(|| unsafe {
            let [mut action, mut previous]: [sigaction; 2] = std::mem::zeroed();
            action.sa_sigaction = on_fault as *const () as usize;
            action.sa_flags = libc::SA_SIGINFO;
            sigaction(libc::SIGBUS, &action, &mut previous);
            previous
        });
        watched().push(map.as_ptr().addr()..map.as_ptr().addr() + map.len());
    }

    pub fn forget(map: &[u8]) {
        watched().retain(|range| range.start != map.as_ptr().addr());
    }

    /// The faulting read is tried again afterwards, on zeros or under the previous handler.
    extern "C" fn on_fault(signal: c_int, info: *mut siginfo_t, _: *mut c_void) {
        // SAFETY: the kernel fills in `info`, and the range replaced is one of this module's maps.
        unsafe {
            let address = (*info).si_addr().addr();
            let flags = libc::MAP_FIXED | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
            let blank = |range: &Range<usize>| {
                let start = range.start as *mut c_void;
                libc::mmap(start, range.len(), libc::PROT_READ, flags, -1, 0) != libc::MAP_FAILED
            };
            if !watched().iter().find(|range| range.contains(&address)).is_some_and(blank)
                && let Some(previous) = PREVIOUS.get()
            {
                sigaction(signal, previous, std::ptr::null_mut());
            }
        }
    }
}
