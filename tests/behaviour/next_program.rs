//! Another XDP program behind the filter.

use limiter_tests::{
    assert_has,
    baselines::Baselines,
    bpftool,
    daemon::Host,
    frame::Frame,
    traffic::{Receiver, Sender, repeat_during},
    wait_until,
};
use nix::sys::signal::Signal;
use std::{
    fs,
    os::fd::{AsRawFd, FromRawFd, OwnedFd},
};

const CONFIG: &str = "next-program = 'bpf/next'\ndeny = ['198.51.100.66']\n";
const CAVEAT: &str = "go straight to the host, and not to the next program";

/// The mark 6 is for limiter to drop, and 7 and 9 for the other programs.
fn frame(mark: u8) -> Frame {
    Frame::from(if mark == 6 { "198.51.100.66" } else { "198.51.100.7" }).marked(mark)
}

/// As an upgrade does, it removes the pin and then makes a new one.
fn pin(host: &Host, name: &str) {
    let (mut programs, path) = (Baselines::default(), host.files.path("bpf/next"));
    fs::remove_file(&path).ok();
    programs.program_mut(name).pin(path).unwrap();
}

/// The marks that get to the host.
fn arriving(host: &Host, receiver: &Receiver) -> Vec<u8> {
    let marks = [6, 7, 9, 1];
    marks.iter().for_each(|&mark| Sender::new(&host.wire).repeat(&frame(mark), 1));
    wait_until("the last arrives", || receiver.take(1) > 0);
    marks[..3].iter().copied().filter(|&mark| receiver.take(mark) > 0).collect()
}

#[test]
fn while_it_is_missing_packets_pass_and_status_says_so() {
    let host = Host::running(CONFIG);
    let receiver = Receiver::new(&host.wire);
    let doctor = || host.cli("doctor --config limiter.toml --pin-dir bpf/limiter");
    for _ in 0..2 {
        wait_until("status says so", || host.cli("status").contains(CAVEAT));
        assert_has(&doctor(), "nothing is pinned there");
        assert_eq!(arriving(&host, &receiver), [7, 9]);
        pin(&host, "drops_7_and_9");
        wait_until("it is taken up", || !host.cli("status").contains(CAVEAT));
        assert!(arriving(&host, &receiver).is_empty());
        fs::remove_file(host.files.path("bpf/next")).unwrap();
    }

    for (path, cause) in [
        ("bpf/limiter/missed-calls", "the kernel does not let the filter call it"),
        ("limiter.toml", "it is no BPF program"),
    ] {
        host.configure(&CONFIG.replace("bpf/next", path));
        host.cli("reload");
        assert_has(&host.cli("status"), cause);
        assert_eq!(arriving(&host, &receiver), [7, 9]);
    }
}

#[test]
fn one_that_the_mtu_rules_out_is_left_out_until_a_reload_finds_that_mended() {
    let host = Host::running("");
    let set_mtu = |mtu| {
        [&host.wire.host, &host.wire.client].map(|side| side.ip(&format!("link set wan mtu {mtu}")))
    };
    set_mtu(9000);
    pin(&host, "drops_7_and_9");
    host.configure(CONFIG);
    host.cli("reload");
    let receiver = Receiver::new(&host.wire);
    assert_has(&host.cli("status"), CAVEAT);
    assert_eq!(arriving(&host, &receiver), [7, 9]);
    set_mtu(1500);
    host.cli("reload");
    assert!(arriving(&host, &receiver).is_empty() && !host.cli("status").contains(CAVEAT));
}

/// As older Go loaders do it.
fn load_without_attach_type() -> OwnedFd {
    const BPF_PROG_LOAD: libc::c_int = 5;
    const XDP: u64 = 6;
    let return_drop = [0xb7 | 1 << 32, 0x95_u64];
    let request = [XDP | 2 << 32, return_drop.as_ptr() as u64, c"MIT".as_ptr() as u64];
    // SAFETY: the request is the start of a `bpf_attr`, and what it points to outlives the call.
    let fd =
        unsafe { libc::syscall(libc::SYS_bpf, BPF_PROG_LOAD, &request, size_of_val(&request)) };
    assert!(fd > 0);
    // SAFETY: nothing else owns it.
    unsafe { OwnedFd::from_raw_fd(fd as i32) }
}

#[test]
fn doctor_and_status_name_the_cause_if_it_has_another_attach_type_or_is_limiter_itself() {
    let host = Host::running(CONFIG);
    let (receiver, foreign) = (Receiver::new(&host.wire), load_without_attach_type());
    let facts = fs::read_to_string(format!("/proc/self/fdinfo/{}", foreign.as_raw_fd())).unwrap();
    let foreign_id = facts.lines().find_map(|line| line.strip_prefix("prog_id:")).unwrap();
    let own_id = host.wire.program_id("wan").unwrap().to_string();
    for (id, cause) in [(foreign_id.trim(), "attach type"), (&own_id, "limiter's own program")] {
        let path = host.files.path("bpf/next");
        fs::remove_file(&path).ok();
        host.wire.host.run(&format!("{} prog pin id {id} {}", bpftool(), path.display()));
        host.cli("reload");
        assert_has(&host.cli("doctor --config limiter.toml --pin-dir bpf/limiter"), cause);
        wait_until("status says so", || host.cli("status").contains(cause));
        let before = host.packets(&[]);
        assert_eq!(arriving(&host, &receiver), [7, 9]);
        assert_eq!(host.packets(&[]) - before, 4);
    }
}

mod slow {
    use super::*;

    #[test]
    fn each_program_drops_its_own_packets_through_restarts_and_upgrades_of_either() {
        let mut host = Host::default();
        pin(&host, "drops_7");
        host.configure(CONFIG);
        host.start("");
        let (receiver, sender) = (Receiver::new(&host.wire), Sender::new(&host.wire));
        assert_eq!(arriving(&host, &receiver), [9]);

        let unwanted = [6, 7].map(|mark| frame(mark).bytes());
        let send = || || unwanted.iter().for_each(|bytes| sender.send(bytes));
        let sent = repeat_during(2000.0, send, || {
            for (name, expected) in [("drops_7_and_9", &[][..]), ("drops_7", &[9])] {
                pin(&host, name);
                wait_until("the new one runs", || {
                    let arrived = arriving(&host, &receiver);
                    assert!(arrived.iter().all(|&mark| mark == 9), "{arrived:?}");
                    arrived == expected
                });
                let entry = host.wire.program_id("wan");
                // Another size makes new maps, as an upgrade does.
                for (signal, sources) in [(Signal::SIGKILL, 1_000_000), (Signal::SIGUSR2, 5000)] {
                    host.stop(signal);
                    host.configure(&format!("{CONFIG}max-sources = {sources}"));
                    host.start("");
                    assert_eq!(arriving(&host, &receiver), expected, "{name}");
                    assert_eq!(host.wire.program_id("wan"), entry, "a swap can reset the port");
                }
            }
        });
        let doctor = host.cli("doctor --config limiter.toml --pin-dir bpf/limiter");
        assert_has(&doctor, "it is the XDP program with id");
        assert!(sent > 1000 && !host.cli("status").contains(CAVEAT));
        assert_eq!([6, 7].map(|mark| receiver.take(mark)), [0; 2]);
    }
}
