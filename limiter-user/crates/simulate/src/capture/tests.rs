use super::*;
use limiter_common::wire::packet::Packet;
use pcap_file::pcapng::{
    PcapNgWriter,
    blocks::{
        enhanced_packet::EnhancedPacketBlock, interface_description::InterfaceDescriptionBlock,
    },
};
use std::net::{IpAddr, Ipv4Addr};

const HOST: &str = "10.0.0.1";

fn udp(source: &str, destination: &str) -> Vec<u8> {
    let [from, to] = [source, destination].map(|it| it.parse::<Ipv4Addr>().unwrap().octets());
    [&[0x45, 0, 0, 28, 0, 0, 0, 0, 64, 17, 0, 0][..], &from, &to, &[0, 9, 0, 9, 0, 8, 0, 0]]
        .concat()
}

/// As `tcpdump -i any` has it, from the interface with this index.
fn cooked(index: u8, source: &str, destination: &str) -> Vec<u8> {
    [vec![8, 0, 0, 0, 0, 0, 0, index, 0, 1, 0, 0], vec![0; 8], udp(source, destination)].concat()
}

/// Each packet is its interface, its time in milliseconds and its bytes.
fn pcapng(links: &[DataLink], packets: Vec<(u32, u64, Vec<u8>)>) -> Vec<u8> {
    let mut writer = PcapNgWriter::new(Vec::new()).unwrap();
    for &link in links {
        writer.write_pcapng_block(InterfaceDescriptionBlock::new(link, 0)).unwrap();
    }
    for (interface_id, time, bytes) in packets {
        let block = EnhancedPacketBlock {
            interface_id,
            timestamp: Duration::from_secs(1_800_000_000) + Duration::from_millis(time),
            original_len: bytes.len() as u32,
            data: bytes.into(),
            options: Vec::new(),
        };
        writer.write_pcapng_block(block).unwrap();
    }
    writer.into_inner()
}

/// Gives each packet as its time and source, and then the warnings.
fn replayed(file: &[u8], wanted: &Incoming) -> Result<(String, String)> {
    let mut seen = Vec::new();
    let summary = Capture { input: &mut { file }, wanted }.replay(|time, frame| {
        let mut packet = Packet::default();
        packet.read(frame, frame.wire_len);
        seen.push(format!("{} {}", time.as_millis(), IpAddr::from(packet.source)));
    })?;
    Ok((seen.join(", "), summary.warnings.join("\n")))
}

#[test]
fn interfaces_are_merged_by_time_and_only_a_step_within_one_is_a_step() {
    let from = |interface, time| (interface, time, udp(&format!("192.0.2.{interface}"), HOST));
    let batches = vec![from(0, 200), from(0, 900), from(1, 0), from(1, 500)];
    let (seen, warnings) =
        replayed(&pcapng(&[DataLink::RAW; 2], batches), &Incoming::default()).unwrap();
    assert_eq!(seen, "0 192.0.2.1, 200 192.0.2.0, 500 192.0.2.1, 900 192.0.2.0");
    assert_eq!(warnings, "");

    let step = vec![from(0, 5000), from(0, 6000), from(0, 0), from(0, 300)];
    let (seen, warnings) = replayed(&pcapng(&[DataLink::RAW], step), &Incoming::default()).unwrap();
    assert_eq!(seen, "0 192.0.2.0, 1000 192.0.2.0, 1000 192.0.2.0, 1300 192.0.2.0");
    assert!(warnings.contains("steps back 1 time"), "{warnings}");

    let after_step = vec![from(0, 5000), from(0, 0), from(1, 100), from(0, 300)];
    let (seen, _) =
        replayed(&pcapng(&[DataLink::RAW; 2], after_step), &Incoming::default()).unwrap();
    assert_eq!(seen, "0 192.0.2.0, 0 192.0.2.0, 100 192.0.2.1, 300 192.0.2.0");
}

#[test]
fn what_comes_too_late_to_be_sorted_is_counted() {
    let large = [udp("192.0.2.1", HOST), vec![0; 1 << 20]].concat();
    let packets = (0..140).map(|n| (0, 1000 + n, large.clone()));
    let packets = packets.chain([(1, 0, udp("192.0.2.2", HOST))]).collect();
    let (_, warnings) =
        replayed(&pcapng(&[DataLink::RAW; 2], packets), &Incoming::default()).unwrap();
    assert!(warnings.contains("1 packet far out of order"), "{warnings}");
}

#[test]
fn other_link_types_are_skipped_and_counted() {
    let loopback_of_bsd = [vec![2, 0, 0, 0], udp("192.0.2.1", HOST)].concat();
    let packets = vec![(0, 0, vec![1; 40]), (1, 5, loopback_of_bsd), (0, 9, vec![1; 40])];
    let file = pcapng(&[DataLink::IEEE802_11, DataLink::NULL], packets);
    let (seen, warnings) = replayed(&file, &Incoming::default()).unwrap();
    assert_eq!(seen, "0 192.0.2.1");
    assert!(warnings.contains("2 packets of a link type that cannot be read"), "{warnings}");
}

#[test]
fn a_packet_counts_once_on_its_way_through_a_bond_and_a_vlan() {
    let plain = |index| cooked(index, "192.0.2.1", HOST);
    let tagged = [&[0x81, 0], &plain(2)[2..20], &[0, 7, 8, 0], &plain(2)[20..]].concat();
    let packets = [tagged.clone(), plain(3), tagged, plain(3), plain(4)].map(|it| (0, 0, it));
    let file = pcapng(&[DataLink::LINUX_SLL2], packets.into());
    let (seen, warnings) = replayed(&file, &Incoming::default()).unwrap();
    assert_eq!(seen, "0 192.0.2.1, 0 192.0.2.1");
    assert!(warnings.contains("3 packets captured again"), "{warnings}");
    let all = Incoming { names: vec!["any".to_owned()], ..Incoming::default() };
    assert_eq!(replayed(&file, &all).unwrap().0.split(", ").count(), 5);
}

#[test]
fn the_way_outside_is_found_by_its_sources_or_this_host_or_else_must_be_named() {
    let with_client = |client| {
        let container = cooked(5, "172.17.0.2", "172.17.0.1");
        let packets = [container, cooked(2, "10.0.0.9", HOST), cooked(2, client, HOST)];
        pcapng(&[DataLink::LINUX_SLL2], (0..).zip(packets).map(|(n, it)| (0, n, it)).collect())
    };
    let (seen, warnings) = replayed(&with_client("192.0.2.1"), &Incoming::default()).unwrap();
    assert_eq!(seen, "0 10.0.0.9, 1 192.0.2.1");
    assert!(
        warnings.contains("inside the host: 5 (1 packet, such as from 172.17.0.2"),
        "{warnings}"
    );

    let private = with_client("10.0.0.8");
    let on_host = |index, address: &str| Incoming {
        indexes: vec![index],
        addresses: vec![address.parse().unwrap()],
        ..Incoming::default()
    };
    let named = |name: &str| Incoming { names: vec![name.to_owned()], ..Incoming::default() };
    for wanted in [on_host(2, HOST), named("2")] {
        assert_eq!(replayed(&private, &wanted).unwrap().0, "0 10.0.0.9, 1 10.0.0.8");
    }
    assert_eq!(replayed(&private, &named("any")).unwrap().0.split(", ").count(), 3);
    for (wanted, cause) in [
        (Incoming::default(), "choose with --interface"),
        (on_host(5, "10.7.7.7"), "choose with --interface"),
        (named("eth0"), "no incoming packets under the name eth0"),
    ] {
        let error = replayed(&private, &wanted).unwrap_err().to_string();
        assert!(error.contains(cause) && error.contains("2 (2 packets"), "{error}");
    }
}

#[test]
fn joined_files_keep_their_own_interfaces_also_when_each_was_compressed() {
    let section = |time, packets: [(u8, &str); 2]| {
        let packets = packets.map(|(index, source)| (0, time, cooked(index, source, HOST)));
        let file = pcapng(&[DataLink::LINUX_SLL2], packets.into());
        liblzma::encode_all(&file[..], 0).unwrap()
    };
    let first = section(0, [(2, "192.0.2.1"), (3, "172.17.0.2")]);
    let second = section(7, [(3, "192.0.2.2"), (2, "172.17.0.2")]);
    let (seen, _) = replayed(&[first, second].concat(), &Incoming::default()).unwrap();
    assert_eq!(seen, "0 192.0.2.1, 7 192.0.2.2");
}

#[test]
fn without_indexes_this_hosts_networks_tell_a_container_with_a_public_address() {
    let older = |sender, source, destination| {
        [vec![0, 0, 0, 1, 0, 6, 2, 0, 0, 0, 0, sender, 0, 0, 8, 0], udp(source, destination)]
            .concat()
    };
    let packets =
        vec![(0, 0, older(1, "192.0.2.1", HOST)), (0, 1, older(2, "203.0.113.2", "192.0.2.1"))];
    let file = pcapng(&[DataLink::LINUX_SLL], packets);
    for names in [vec![], vec!["eth0".to_owned()]] {
        let (addresses, inside) =
            (vec![HOST.parse().unwrap()], vec!["203.0.113.0/24".parse().unwrap()]);
        let wanted = Incoming { names, indexes: vec![2], addresses, inside };
        assert_eq!(replayed(&file, &wanted).unwrap().0, "0 192.0.2.1");
    }
}
