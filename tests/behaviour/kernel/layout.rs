//! What the kernel's verifier and the pinned maps need of the program.

use aya::maps::MapData;
use aya_obj::{Object, generated::bpf_insn};
use limiter_common::LAYOUT_VERSION;
use limiter_datapath::OBJECT;
use limiter_tests::{bpftool, built, daemon::Output, kernel::Kernel};
use serde_json::Value;
use std::{
    collections::BTreeSet,
    fs,
    io::{Write, stdout},
    os::fd::{AsFd, AsRawFd},
    process::Command,
};

/// The stack of the function at `start` and of the deepest chain of calls from it, with each frame
/// rounded up as Linux 6.1 does.
fn deepest_stack(code: &[bpf_insn], start: usize) -> i32 {
    const CALL: u8 = 0x85;
    const COPY: u8 = 0xbf;
    const ADD: u8 = 0x07;
    const FRAME_POINTER: u8 = 10;
    let target = |at: usize| {
        let is_local_call = code[at].code == CALL && code[at].src_reg() == 1;
        is_local_call.then(|| (at as i32 + 1 + code[at].imm) as usize)
    };
    let end =
        (0..code.len()).filter_map(target).filter(|&next| next > start).min().unwrap_or(code.len());
    let (mut frame, mut pointers) = (1, Vec::new());
    for it in &code[start..end] {
        if it.code == COPY && it.src_reg() == FRAME_POINTER {
            pointers.push(it.dst_reg());
        } else if it.code == ADD
            && pointers.extract_if(.., |held| *held == it.dst_reg()).count() > 0
        {
            frame = frame.max(-it.imm);
        } else if [it.src_reg(), it.dst_reg()].contains(&FRAME_POINTER) {
            frame = frame.max(-i32::from(it.off));
        }
    }
    let callees: BTreeSet<_> = (start..end).filter_map(target).collect();
    (frame + 31) / 32 * 32
        + callees.into_iter().map(|it| deepest_stack(code, it)).max().unwrap_or(0)
}

#[test]
fn each_program_leaves_room_on_its_stack_and_half_of_the_verifiers_limit() {
    const KERNEL_LIMIT: u32 = 1_000_000;
    let mut kernel = Kernel::new("");
    let mut sensors = kernel.datapath.sensors();
    sensors.attach(kernel.datapath.maps()).unwrap();
    let mut object = Object::parse(OBJECT).unwrap();
    let sections = object.functions.keys().map(|&(section, _)| section).collect();
    object.relocate_calls(&sections).unwrap();
    // Two are a few instructions. Few kernels need the third, and `guest::` shows that they take it.
    let is_checked = |name: &str| !["limiter", "mark", "limiter_enqueue"].contains(&name);
    for (name, program) in object.programs.iter().filter(|(name, _)| is_checked(name)) {
        let info = kernel.datapath.shared_program(name).or_else(|| sensors.info(name).ok());
        let info =
            info.unwrap_or_else(|| kernel.datapath.flow_program(true).unwrap().info().unwrap());
        let verified = info.verified_instruction_count().unwrap();
        let stack = deepest_stack(&object.functions[&program.function_key()].instructions, 0);
        // Past the test harness, which would keep it to itself.
        write!(stdout(), "\n  {name}: {stack} bytes of stack, {verified} instructions verified ")
            .unwrap();
        assert!(stack <= 416 && verified <= KERNEL_LIMIT / 2, "{name}");
    }
}

#[test]
fn the_maps_take_under_108_mib_by_default() {
    let kernel = Kernel::new("");
    let memory = |id| {
        let map = MapData::from_id(id).unwrap();
        let facts =
            fs::read_to_string(format!("/proc/self/fdinfo/{}", map.fd().as_fd().as_raw_fd()))
                .unwrap();
        facts
            .lines()
            .find_map(|line| line.strip_prefix("memlock:"))
            .unwrap()
            .trim()
            .parse::<u64>()
            .unwrap()
    };
    let maps_of = |name| kernel.datapath.shared_program(name).unwrap().map_ids().unwrap().unwrap();
    let ids = BTreeSet::from_iter(["filter", "long_way"].into_iter().flat_map(maps_of));
    let bytes: u64 = ids.into_iter().map(memory).sum();
    println!("{:.1} MiB", bytes as f64 / 1_048_576.0);
    assert!((64 << 20..108 << 20).contains(&bytes), "{bytes}");
}

/// The fields of a type, with their names and offsets, all the way down.
fn describe(types: &[Value], id: &Value) -> String {
    let Some(own) = types.iter().find(|candidate| candidate["id"] == *id) else {
        return String::new();
    };
    let members = own["members"].as_array().into_iter().flatten();
    let members = members.map(|member| {
        format!(
            "{}@{}:{}",
            member["name"],
            member["bits_offset"],
            describe(types, &member["type_id"])
        )
    });
    format!(
        "{}*{}[{}{}]",
        own["size"],
        own["nr_elems"],
        describe(types, &own["type_id"]),
        members.collect::<String>()
    )
}

#[test]
fn a_changed_map_layout_has_a_new_version() {
    let object = built("ebpf/bpfel-unknown-none/bpf/filter");
    let dump =
        Output::of(Command::new(bpftool()).args(["--json", "btf", "dump", "file"]).arg(object));
    let dump: Value = serde_json::from_str(&dump.stdout).unwrap();
    let types = dump["types"].as_array().unwrap();
    let section = types.iter().find(|candidate| candidate["name"] == ".maps").unwrap();
    let maps =
        section["vars"].as_array().unwrap().iter().map(|map| describe(types, &map["type_id"]));
    let mut maps: Vec<_> = maps.collect();
    maps.sort();
    assert!(maps.concat().contains("\"depths\"@"));
    let mut checksum = flate2::Crc::new();
    checksum.update(maps.concat().as_bytes());
    assert_eq!(
        (LAYOUT_VERSION, checksum.sum()),
        (18, 1_911_378_676),
        "raise LAYOUT_VERSION, and then note both here"
    );
}
