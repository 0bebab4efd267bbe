//! Clearing up when a signal, such as that of Ctrl-C, ends the process.

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;

/// From now on, a signal that ends the process first removes all temporary files and folders.
pub fn clear_up_on_exit() {
    let fatal = [SIGHUP, SIGINT, SIGTERM].into_iter().filter(|&signal| !is_ignored(signal));
    // Without a handler, the next compile removes what this one leaves.
    let Ok(mut signals) = Signals::new(fatal) else { return };
    std::thread::spawn(move || {
        for signal in &mut signals {
            // It fails only for a signal that it does not know.
            pimc_base::temporary::remove_all_and(|| _ = emulate_default_handler(signal));
        }
    });
}

/// As under `nohup`. signal-hook has no way to ask, and would install its handler all the same.
fn is_ignored(signal: i32) -> bool {
    // SAFETY: with no new action, this only reads the current one into plain data.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}
