//! What Windows does by its own calls: durable renames, and files that only their owner can open.
#![allow(unsafe_code, reason = "the standard library has neither")]

use std::io;
use std::os::windows::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, Instant};

use windows_sys::Win32::Foundation::{ERROR_ACCESS_DENIED, ERROR_SHARING_VIOLATION, LocalFree};
use windows_sys::Win32::Security::Authorization::{
    ConvertStringSecurityDescriptorToSecurityDescriptorW, SDDL_REVISION_1,
};
use windows_sys::Win32::Security::{
    DACL_SECURITY_INFORMATION, PROTECTED_DACL_SECURITY_INFORMATION, SetFileSecurityW,
};
use windows_sys::Win32::Storage::FileSystem::{
    MOVEFILE_REPLACE_EXISTING, MOVEFILE_WRITE_THROUGH, MoveFileExW,
};

/// How long a rename waits for whoever has one of its files open.
const PATIENCE: Duration = Duration::from_secs(5);

/// Returns once the rename is on the disk. A virus scanner stops it for a moment, and so does any reader on a network share.
pub fn rename(from: &Path, to: &Path) -> io::Result<()> {
    let began = Instant::now();
    let is_in_use = |cause: &io::Error| {
        matches!(
            cause.raw_os_error().map(i32::cast_unsigned),
            Some(ERROR_ACCESS_DENIED | ERROR_SHARING_VIOLATION)
        )
    };
    loop {
        match rename_through(from, to) {
            Err(cause) if is_in_use(&cause) && from.exists() && began.elapsed() < PATIENCE => {
                std::thread::sleep(Duration::from_millis(7));
            }
            outcome => return outcome,
        }
    }
}

fn rename_through(from: &Path, to: &Path) -> io::Result<()> {
    // SAFETY: both strings end in a zero, and outlive the call.
    if unsafe {
        MoveFileExW(
            wide(from).as_ptr(),
            wide(to).as_ptr(),
            MOVEFILE_REPLACE_EXISTING | MOVEFILE_WRITE_THROUGH,
        )
    } != 0
    {
        return Ok(());
    }
    // That call cannot replace a file that a reader has open. Flushing the file then writes out its new name.
    std::fs::rename(from, to)?;
    std::fs::File::options().write(true).open(to)?.sync_all()
}

/// Leaves `path`, and whatever is made inside it later, to its owner, the system and administrators.
pub fn restrict(path: &Path) -> io::Result<()> {
    let list = windows_sys::w!("D:P(A;OICI;FA;;;OW)(A;OICI;FA;;;SY)(A;OICI;FA;;;BA)");
    let mut descriptor = std::ptr::null_mut();
    // SAFETY: the strings end in a zero. The descriptor is used only once it has been made, and is freed once.
    unsafe {
        if ConvertStringSecurityDescriptorToSecurityDescriptorW(
            list,
            SDDL_REVISION_1,
            &mut descriptor,
            std::ptr::null_mut(),
        ) == 0
        {
            return Err(io::Error::last_os_error());
        }
        let is_set = SetFileSecurityW(
            wide(path).as_ptr(),
            DACL_SECURITY_INFORMATION | PROTECTED_DACL_SECURITY_INFORMATION,
            descriptor,
        );
        let outcome = if is_set == 0 { Err(io::Error::last_os_error()) } else { Ok(()) };
        LocalFree(descriptor);
        outcome
    }
}

fn wide(path: &Path) -> Vec<u16> {
    path.as_os_str().encode_wide().chain([0]).collect()
}
