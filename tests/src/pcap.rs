//! Builds pcap files.

pub const ETHERNET: u32 = 1;
pub const RAW_IP: u32 = 101;

/// Each packet is its time in nanoseconds, and its bytes.
pub fn file(
    link: u32,
    snap_len: usize,
    packets: impl IntoIterator<Item = (u64, Vec<u8>)>,
) -> Vec<u8> {
    let mut file =
        [0xa1b2_3c4d, 0x0004_0002, 0, 0, snap_len as u32, link].map(u32::to_le_bytes).concat();
    for (time, bytes) in packets {
        let kept = &bytes[..bytes.len().min(snap_len)];
        let header = [
            1_800_000_000 + time / 1_000_000_000,
            time % 1_000_000_000,
            kept.len() as u64,
            bytes.len() as u64,
        ];
        file.extend(header.iter().flat_map(|&field| (field as u32).to_le_bytes()));
        file.extend(kept);
    }
    file
}
