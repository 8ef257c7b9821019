//! Runs the shipped object's instructions one by one, to count them. It reads the maps of a loaded
//! program as it needs them, and writes only to its own copies.

use crate::kernel::Kernel;
use aya::maps::MapData;
use aya_obj::{Object, generated::bpf_insn};
use limiter_common::LAYOUT_VERSION;
use limiter_datapath::OBJECT;
use std::{
    collections::HashMap,
    os::fd::{AsFd, AsRawFd},
    path::PathBuf,
};

/// By [`Callee`](limiter_common::callee::Callee).
const CALLEES: [&str; 5] = ["challenge", "reject", "long_way", "filter", "follow"];
/// Addresses in the one memory. A null pointer reaches none of these.
const CONTEXT: u64 = 256;
const FRAME: u64 = 1024;
const STACK_TOP: u64 = 16_384;
/// The fields of `__sk_buff`.
const SKB_DATA: u64 = 76;

/// What one packet has taken.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Work {
    pub instructions: u64,
    /// Of functions and programs, and of the helpers that the kernel does not inline.
    pub calls: u64,
    pub result: u32,
}

pub struct Interpreter {
    object: Object,
    /// An instruction names a map by its place here.
    maps: Vec<(String, aya_obj::Map)>,
    pins: PathBuf,
    nanoseconds: u64,
    memory: Vec<u8>,
    /// The address of each value, by map and key.
    values: HashMap<(usize, u32), u64>,
    frame_len: u64,
    work: Work,
}

impl Interpreter {
    /// Its clock stands where the kernel's does. The caller must stay on one CPU.
    pub fn of(kernel: &Kernel) -> Self {
        let mut object = Object::parse(OBJECT).unwrap();
        object.patch_map_data([("MAY_READ_KERNEL", (&[1][..], true))].into()).unwrap();
        let maps = Vec::from_iter(object.maps.drain());
        let sections = object.functions.keys().map(|&(section, _)| section).collect();
        let numbered = (0..).zip(&maps).map(|(number, (name, map))| (&name[..], number, map));
        object.relocate_maps(numbered, &sections).unwrap();
        object.relocate_calls(&sections).unwrap();
        Self {
            object,
            maps,
            pins: kernel.files.pin_dir().join(format!("maps-{LAYOUT_VERSION}-0")),
            nanoseconds: kernel.datapath.maps().control().clock.get(),
            memory: vec![0; STACK_TOP as usize],
            values: HashMap::new(),
            frame_len: 0,
            work: Work::default(),
        }
    }

    pub fn run(&mut self, program: &str, frame: &[u8]) -> Work {
        (self.work, self.frame_len) = (Work::default(), frame.len() as u64);
        self.bytes(CONTEXT, FRAME - CONTEXT).fill(0);
        self.bytes(FRAME, self.frame_len).copy_from_slice(frame);
        let is_xdp = CALLEES.contains(&program);
        self.store(CONTEXT, 4, self.frame_len);
        self.store(
            CONTEXT + if is_xdp { 0 } else { SKB_DATA },
            8,
            (FRAME + self.frame_len) << 32 | FRAME,
        );
        Work { result: self.program(program) as u32, ..self.work }
    }

    fn bytes(&mut self, address: u64, len: u64) -> &mut [u8] {
        assert!(address >= CONTEXT, "a null pointer is used");
        &mut self.memory[address as usize..][..len as usize]
    }

    fn load(&mut self, address: u64, len: u64) -> u64 {
        self.bytes(address, len).iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
    }

    fn store(&mut self, address: u64, len: u64, value: u64) {
        self.bytes(address, len).copy_from_slice(&value.to_le_bytes()[..len as usize]);
    }

    /// Maps that are not pinned, and those inside other maps, hold zeroes.
    fn value(&mut self, map: usize, key: u32) -> u64 {
        const ANY_VALUE: usize = 4096;
        if let Some(&address) = self.values.get(&(map, key)) {
            return address;
        }
        let bytes = match self.maps.get(map) {
            Some((_, data)) if !data.data().is_empty() => data.data().to_vec(),
            Some((name, _)) if let Ok(pinned) = MapData::from_pin(self.pins.join(name)) => {
                look_up(&pinned, key)
            }
            _ => vec![0; ANY_VALUE],
        };
        let address = self.memory.len() as u64;
        self.memory.extend(bytes);
        self.values.insert((map, key), address);
        address
    }

    fn program(&mut self, name: &str) -> u64 {
        let code =
            self.object.functions[&self.object.programs[name].function_key()].instructions.clone();
        self.function(&code, 0, [0, CONTEXT, 0, 0, 0, 0, 0, 0, 0, 0, STACK_TOP])
    }

    fn function(&mut self, code: &[bpf_insn], mut at: usize, mut registers: [u64; 11]) -> u64 {
        const TAIL_CALL: i32 = 12;
        loop {
            let it = code[at];
            (at, self.work.instructions) = (at + 1, self.work.instructions + 1);
            let (target, source) =
                (usize::from(it.dst_reg()), registers[usize::from(it.src_reg())]);
            let (class, operation, constant) = (it.code & 7, it.code >> 4, it.imm as u64);
            let (own, operand) =
                (registers[target], if it.code & 8 == 0 { constant } else { source });
            let (len, offset) = ([4, 2, 1, 8][usize::from(it.code >> 3 & 3)], it.off as u64);
            match (class, operation) {
                (0, _) => {
                    let high = code[at].imm as u64;
                    registers[target] = match it.src_reg() {
                        0 => high << 32 | u64::from(it.imm as u32),
                        1 => constant,
                        _ => self.value(it.imm as usize, 0) + high,
                    };
                    at += 1;
                }
                (1, _) => registers[target] = self.load(source.wrapping_add(offset), len),
                (2, _) => self.store(own.wrapping_add(offset), len, constant),
                (3, 6 | 7) => self.store(own.wrapping_add(offset), len, source),
                (3, _) => self.atomic(it, own.wrapping_add(offset), &mut registers),
                (4, 13) if it.code & 8 != 0 => {
                    registers[target] = own.swap_bytes() >> (64 - it.imm)
                }
                (4, _) => registers[target] = compute(operation, own, operand, 32),
                (7, _) => registers[target] = compute(operation, own, operand, 64),
                (5, 9) => return registers[0],
                (5, 8) if it.src_reg() == 1 => {
                    let mut callees = registers;
                    (callees[10], self.work.calls) = (registers[10] - 512, self.work.calls + 1);
                    registers[0] = self.function(code, at.wrapping_add(constant as usize), callees);
                }
                (5, 8)
                    if it.imm == TAIL_CALL
                        && let Some(callee) = CALLEES.get(registers[3] as usize) =>
                {
                    self.work.calls += 1;
                    return self.program(callee);
                }
                (5, 8) => registers[0] = self.helper(it.imm, registers),
                _ if jumps(operation, own, operand, if class == 5 { 64 } else { 32 }) => {
                    at = at.wrapping_add(offset as usize);
                }
                _ => {}
            }
        }
    }

    fn atomic(&mut self, it: bpf_insn, address: u64, registers: &mut [u64; 11]) {
        let (old, source) = (self.load(address, 8), usize::from(it.src_reg()));
        let (new, fetched_into) = match it.imm {
            0 => (old.wrapping_add(registers[source]), None),
            1 => (old.wrapping_add(registers[source]), Some(source)),
            0xf1 => (if old == registers[0] { registers[source] } else { old }, Some(0)),
            other => panic!("atomic operation {other} is not known here"),
        };
        self.store(address, 8, new);
        fetched_into.into_iter().for_each(|register| registers[register] = old);
    }

    /// There is no ban and no socket, each queue is full, and no sample has room.
    fn helper(&mut self, number: i32, [_, a, b, c, d, ..]: [u64; 11]) -> u64 {
        // The kernel inlines lookups in arrays, tail calls and the count of ticks.
        self.work.calls += u64::from(![1, 12, 118].contains(&number));
        match number {
            1 if self.maps.get(a as usize).is_some_and(|it| it.0 == "BANS") => return 0,
            1 => {
                let key = self.load(b, 4) as u32;
                return self.value(a as usize, key);
            }
            5 | 118 => return self.nanoseconds,
            188 => return self.frame_len,
            113 => self.store(a, b, 1 << 30),
            26 | 189 => {
                self.memory.copy_within((FRAME + b) as usize..(FRAME + b + d) as usize, c as usize)
            }
            12 | 65 | 85 | 99 | 131 | 190 => {}
            other => panic!("helper {other} is not known here"),
        }
        0
    }
}

/// The value of an array, or this CPU's.
fn look_up(map: &MapData, key: u32) -> Vec<u8> {
    let info = map.info().unwrap();
    let len = info.value_size().next_multiple_of(8) as usize;
    let is_per_cpu = info.map_type().unwrap() == aya::maps::MapType::PerCpuArray;
    let mut values = vec![0; len * if is_per_cpu { aya::util::nr_cpus().unwrap() } else { 1 }];
    let request =
        [map.fd().as_fd().as_raw_fd() as u64, &raw const key as u64, values.as_mut_ptr() as u64, 0];
    // SAFETY: the request is that of `BPF_MAP_LOOKUP_ELEM`, and `values` has room for its answer.
    unsafe { libc::syscall(libc::SYS_bpf, 1, request.as_ptr(), size_of_val(&request)) };
    let cpu = if is_per_cpu { nix::sched::sched_getcpu().unwrap() } else { 0 };
    values[cpu * len..][..len].to_vec()
}

/// The value as a number of so many bits: without a sign, and with one.
fn narrowed(value: u64, bits: u64) -> (u64, i64) {
    let shifted = value << (64 - bits);
    (shifted >> (64 - bits), shifted as i64 >> (64 - bits))
}

fn compute(operation: u8, a: u64, b: u64, bits: u64) -> u64 {
    let ((a, signed), b) = (narrowed(a, bits), narrowed(b, bits).0);
    let result = match operation {
        0 => a.wrapping_add(b),
        1 => a.wrapping_sub(b),
        2 => a.wrapping_mul(b),
        3 => a.checked_div(b).unwrap_or(0),
        4 => a | b,
        5 => a & b,
        6 => a << (b % bits),
        7 => a >> (b % bits),
        8 => a.wrapping_neg(),
        9 => a.checked_rem(b).unwrap_or(a),
        10 => a ^ b,
        11 => b,
        12 => (signed >> (b % bits)) as u64,
        other => panic!("operation {other} is not known here"),
    };
    narrowed(result, bits).0
}

fn jumps(operation: u8, a: u64, b: u64, bits: u64) -> bool {
    let ((a, signed_a), (b, signed_b)) = (narrowed(a, bits), narrowed(b, bits));
    match operation {
        0 => true,
        1 => a == b,
        2 => a > b,
        3 => a >= b,
        4 => a & b != 0,
        5 => a != b,
        6 => signed_a > signed_b,
        7 => signed_a >= signed_b,
        10 => a < b,
        11 => a <= b,
        12 => signed_a < signed_b,
        13 => signed_a <= signed_b,
        other => panic!("jump {other} is not known here"),
    }
}
