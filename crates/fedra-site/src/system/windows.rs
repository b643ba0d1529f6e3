//! The device's state as Windows reports it.
#![allow(unsafe_code, reason = "these are the system's own calls")]

use windows_sys::Win32::Foundation::FILETIME;
use windows_sys::Win32::Networking::WinSock::{
    NL_NETWORK_CONNECTIVITY_HINT, NetworkConnectivityCostHintUnknown, NetworkConnectivityCostHintUnrestricted,
};
use windows_sys::Win32::System::LibraryLoader::{
    GetProcAddress, LOAD_LIBRARY_SEARCH_SYSTEM32, LoadLibraryExW,
};
use windows_sys::Win32::System::Power::{GetSystemPowerStatus, SYSTEM_POWER_STATUS};
use windows_sys::Win32::System::Threading::{GetCurrentProcess, GetProcessTimes, GetSystemTimes};

use super::Ticks;

pub fn is_charging() -> Option<bool> {
    let mut status = SYSTEM_POWER_STATUS::default();
    // SAFETY: it writes only to `status`.
    let is_known = unsafe { GetSystemPowerStatus(&mut status) } != 0 && status.ACLineStatus <= 1;
    is_known.then_some(status.ACLineStatus == 1)
}

/// The call came with Windows 10 version 2004. To link to it would stop Fedra from starting on anything earlier.
pub fn is_unmetered() -> Option<bool> {
    type GetHint = unsafe extern "system" fn(*mut NL_NETWORK_CONNECTIVITY_HINT) -> u32;
    static GET_HINT: std::sync::LazyLock<Option<GetHint>> = std::sync::LazyLock::new(|| {
        // SAFETY: the names end in a zero, the library is never unloaded, and the type is the documented one.
        unsafe {
            let library = LoadLibraryExW(
                windows_sys::w!("iphlpapi.dll"),
                std::ptr::null_mut(),
                LOAD_LIBRARY_SEARCH_SYSTEM32,
            );
            let function = GetProcAddress(library, windows_sys::s!("GetNetworkConnectivityHint"))?;
            Some(std::mem::transmute::<unsafe extern "system" fn() -> isize, GetHint>(function))
        }
    });
    let mut hint = NL_NETWORK_CONNECTIVITY_HINT::default();
    // SAFETY: it writes only to `hint`.
    let is_known = unsafe { (*GET_HINT)?(&mut hint) } == 0
        && hint.ConnectivityCost != NetworkConnectivityCostHintUnknown;
    is_known.then_some(hint.ConnectivityCost == NetworkConnectivityCostHintUnrestricted)
}

pub fn ticks() -> Option<Ticks> {
    let mut times = [FILETIME::default(); 7];
    let [idle, kernel, user, began, ended, own_kernel, own_user] = times.each_mut();
    // SAFETY: they write only to `times`.
    let is_read = unsafe {
        GetSystemTimes(idle, kernel, user) != 0
            && GetProcessTimes(GetCurrentProcess(), began, ended, own_kernel, own_user) != 0
    };
    let [idle, kernel, user, .., own_kernel, own_user] =
        times.map(|it| u64::from(it.dwHighDateTime) << 32 | u64::from(it.dwLowDateTime));
    let cores = std::thread::available_parallelism().ok()?.get() as u64;
    // The kernel's time includes the idle time.
    is_read.then_some(Ticks {
        cores,
        all: kernel + user,
        busy: (kernel + user).saturating_sub(idle),
        own: own_kernel + own_user,
    })
}

#[test]
fn the_processors_time_moves_on() {
    let before = ticks().unwrap();
    std::thread::sleep(super::WINDOW);
    assert!(ticks().unwrap().others_were_busy_since(before).is_some());
}
