//! Loads the programs that limiter is measured against.

use crate::{
    built,
    frame::Frame,
    kernel::{XDP_DROP, XDP_PASS, XDP_TX, test_run},
    traffic::thread_time,
};
use aya::{
    Ebpf, EbpfLoader,
    maps::{Array, LpmTrie, PerCpuArray, PerCpuValues, ProgramArray, lpm_trie::Key},
    programs::{SchedClassifier, Xdp},
};
use std::net::Ipv4Addr;

/// What varies between the driver's frames.
#[derive(Clone, Copy)]
pub struct Spread {
    /// So many addresses, as numbers from the first on.
    pub sources: u32,
    pub first: u32,
    pub stride: u32,
    pub source_ports: bool,
    pub ports: bool,
    /// The last byte of the destination.
    pub addresses: bool,
}

impl Spread {
    /// Sources from all over, each with random ports.
    pub fn over(sources: u32) -> Self {
        let stride = 0x9e37_79b1;
        Self { sources, first: stride, stride, source_ports: true, ports: false, addresses: false }
    }

    pub fn source(self, number: u32) -> Ipv4Addr {
        Ipv4Addr::from_bits(
            (number % self.sources).wrapping_mul(self.stride).wrapping_add(self.first),
        )
    }

    /// Sources in subnets of their own, from this one on.
    pub fn from(first: Ipv4Addr, sources: u32) -> Self {
        Self { first: first.to_bits(), stride: 256, ..Self::over(sources) }
    }
}

/// The second field is the frame that the driver sends.
pub struct Baselines(Ebpf, Vec<u8>);

impl Default for Baselines {
    /// The textbook limiter allows 100 packets a second.
    fn default() -> Self {
        Self::with_packet_cost(10_000_000)
    }
}

impl Baselines {
    /// The textbook limiter allows each source a packet in so many nanoseconds.
    pub fn with_packet_cost(nanoseconds: u64) -> Self {
        let object = built("ebpf/bpfel-unknown-none/bpf/baselines");
        let mut baselines = Self(
            EbpfLoader::new()
                .override_global("PACKET_COST", &nanoseconds, true)
                .load_file(object)
                .unwrap(),
            Vec::new(),
        );
        for name in ["floor", "pass", "driver", "textbook", "drops_7", "drops_7_and_9"] {
            baselines.program_mut(name).load().unwrap();
        }
        let seeds: Vec<_> = (0..aya::util::nr_cpus().unwrap()).map(|_| fastrand::u64(..)).collect();
        let mut random = PerCpuArray::try_from(baselines.0.map_mut("RANDOM").unwrap()).unwrap();
        random.set(0, PerCpuValues::try_from(seeds).unwrap(), 0).unwrap();
        baselines
    }

    pub fn program(&self, name: &str) -> &Xdp {
        self.0.program(name).unwrap().try_into().unwrap()
    }

    pub fn program_mut(&mut self, name: &str) -> &mut Xdp {
        self.0.program_mut(name).unwrap().try_into().unwrap()
    }

    pub fn outgoing_floor(&mut self) -> &SchedClassifier {
        let program: &mut SchedClassifier =
            self.0.program_mut("outgoing_floor").unwrap().try_into().unwrap();
        program.load().unwrap();
        program
    }

    /// Puts networks on the textbook limiter's list.
    pub fn deny(&mut self, networks: impl IntoIterator<Item = (Ipv4Addr, u32)>) {
        let mut list = LpmTrie::try_from(self.0.map_mut("DENIED").unwrap()).unwrap();
        for (address, len) in networks {
            list.insert(&Key::new(len, u32::from_ne_bytes(address.octets())), 1_u8, 0).unwrap();
        }
    }

    /// Points the driver at a program, and sets what it sends and from how many sources.
    pub fn aim(&mut self, target: &Xdp, frame: &Frame, sources: u32) {
        self.aim_spread(target, frame, Spread::over(sources));
    }

    pub fn aim_spread(&mut self, target: &Xdp, frame: &Frame, spread: Spread) {
        let mut programs = ProgramArray::try_from(self.0.map_mut("TARGET").unwrap()).unwrap();
        programs.set(0, target.fd().unwrap(), 0).unwrap();
        let (bytes, frame) = (frame.bytes(), frame.innermost());
        let [ip, transport] =
            [frame.ip_packet(), frame.transport()].map(|it| bytes.len() - it.len());
        let is_v4 = frame.source.is_ipv4();
        let [source, destination] = if is_v4 { [12, 16] } else { [10, 36] }.map(|it| ip + it);
        let Spread { source_ports: from, ports: to, addresses, .. } = spread;
        // ICMP has its checksum where the others have the destination's port.
        let is_icmp = [1, 58].contains(&frame.protocol);
        let ports = if is_icmp { [false, false, from, from] } else { [from, from, to, to] };
        let field = |(at, varies): (usize, [bool; 4])| {
            let varied = u32::from_ne_bytes(varies.map(|it| 255 * u8::from(it)));
            [at as u32, u32::from_ne_bytes(*bytes[at..].first_chunk().unwrap()) & !varied, varied]
        };
        let fields =
            [(transport, ports), (destination, [false, false, false, addresses])].map(field);
        let numbers =
            [&[spread.sources, spread.first, spread.stride, source as u32], fields.as_flattened()];
        let traffic = [bytemuck::cast_slice(&numbers.concat()), &bytes[..54], &[0; 2]].concat();
        let mut map = Array::<_, [u8; 96]>::try_from(self.0.map_mut("TRAFFIC").unwrap()).unwrap();
        map.set(0, <[u8; 96]>::try_from(traffic).unwrap(), 0).unwrap();
        self.1 = bytes;
    }

    /// Gives the nanoseconds of CPU for each packet, the driver's own included.
    pub fn drive(&self, packets: u32) -> f64 {
        let start = thread_time();
        let verdict = test_run(self.program("driver"), &self.1, packets);
        assert!(
            [XDP_DROP, XDP_PASS, XDP_TX].contains(&verdict),
            "the driver did not reach its target"
        );
        (thread_time() - start).as_nanos() as f64 / f64::from(packets)
    }
}
