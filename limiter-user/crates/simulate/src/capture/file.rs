//! Reads pcap and pcapng files.

use anyhow::{Context, Error, Result};
use pcap_file::{
    DataLink,
    pcap::{PcapReader, PcapTsResolution},
    pcapng::{
        Block, PcapNgReader,
        blocks::{
            enhanced_packet::EnhancedPacketOption,
            interface_description::InterfaceDescriptionOption,
        },
    },
};
use std::{
    io::{Cursor, Read},
    time::Duration,
};

const NOT_A_CAPTURE: &str =
    "it is not a pcap or pcapng file, plain or compressed with gzip, bzip2, xz or zstd";
const PCAPNG_MAGIC: [u8; 4] = [0x0a, 0x0d, 0x0d, 0x0a];
/// The direction in a pcapng block's flags.
const OUTBOUND: u32 = 2;

/// One of those that a file describes.
#[derive(Clone, Copy)]
pub struct Interface<'a> {
    /// Each section numbers its own.
    pub section: usize,
    pub number: u32,
    pub name: Option<&'a str>,
    pub link: DataLink,
    pub is_one_of_several: bool,
}

pub struct CapturedPacket<'a> {
    pub interface: Interface<'a>,
    pub time: Duration,
    pub bytes: &'a [u8],
    pub original_len: u32,
    pub is_outgoing: bool,
}

/// `visit` gets nothing for a packet without a time or an interface. Gives the error that ended the
/// file early, if one did.
pub fn read(
    input: impl Read,
    visit: impl FnMut(Option<CapturedPacket>) -> Result<()>,
) -> Result<Option<Error>> {
    let (magic, input) = with_magic(unpacked(input)?)?;
    if magic == PCAPNG_MAGIC {
        read_pcapng(PcapNgReader::new(input).context(NOT_A_CAPTURE)?, visit)
    } else {
        read_pcap(PcapReader::new(input).ok().context(NOT_A_CAPTURE)?, visit)
    }
}

/// The first bytes, and all of it.
fn with_magic(mut input: impl Read) -> Result<([u8; 4], impl Read)> {
    let mut magic = [0; 4];
    input.read_exact(&mut magic).context(NOT_A_CAPTURE)?;
    Ok((magic, Cursor::new(magic).chain(input)))
}

/// Parallel compressors write several streams in a row.
fn unpacked<'a>(input: impl Read + 'a) -> Result<Box<dyn Read + 'a>> {
    let (magic, input) = with_magic(input)?;
    Ok(match magic {
        [0x1f, 0x8b, ..] => Box::new(flate2::read::MultiGzDecoder::new(input)),
        [b'B', b'Z', b'h', _] => Box::new(bzip2::read::MultiBzDecoder::new(input)),
        [0xfd, b'7', b'z', b'X'] => Box::new(liblzma::read::XzDecoder::new_multi_decoder(input)),
        [0x28, 0xb5, 0x2f, 0xfd] | [0x50, 0x2a, 0x4d, 0x18] => Box::new(zstd::Decoder::new(input)?),
        _ => Box::new(input),
    })
}

fn read_pcap(
    mut reader: PcapReader<impl Read>,
    mut visit: impl FnMut(Option<CapturedPacket>) -> Result<()>,
) -> Result<Option<Error>> {
    let header = reader.header();
    let unit = if header.ts_resolution == PcapTsResolution::NanoSecond { 1 } else { 1000 };
    let interface = Interface {
        section: 0,
        number: 0,
        name: None,
        link: header.datalink,
        is_one_of_several: false,
    };
    while let Some(packet) = reader.next_raw_packet() {
        let packet = match packet {
            Ok(packet) => packet,
            Err(error) => return Ok(Some(error.into())),
        };
        let time = Duration::from_secs(packet.ts_sec.into())
            + Duration::from_nanos(u64::from(packet.ts_frac) * unit);
        let (bytes, original_len) = (&*packet.data, packet.orig_len);
        visit(Some(CapturedPacket { interface, time, bytes, original_len, is_outgoing: false }))?;
    }
    Ok(None)
}

fn read_pcapng(
    mut reader: PcapNgReader<impl Read>,
    mut visit: impl FnMut(Option<CapturedPacket>) -> Result<()>,
) -> Result<Option<Error>> {
    let mut section = 0;
    while let Some(block) = reader.next_block() {
        match block {
            Ok((Block::EnhancedPacket(packet), state)) => {
                let (all, number) = (state.interfaces(), packet.interface_id);
                let interface = all.get(number as usize).map(|described| Interface {
                    section,
                    number,
                    name: described.options.iter().find_map(|option| match option {
                        InterfaceDescriptionOption::IfName(name) => Some(&**name),
                        _ => None,
                    }),
                    link: described.linktype,
                    is_one_of_several: all.len() > 1,
                });
                let is_outbound = |option: &_| matches!(option, EnhancedPacketOption::Flags(flags) if flags & 3 == OUTBOUND);
                visit(interface.map(|interface| CapturedPacket {
                    interface,
                    time: packet.timestamp,
                    bytes: &packet.data,
                    original_len: packet.original_len,
                    is_outgoing: packet.options.iter().any(is_outbound),
                }))?;
            }
            Ok((Block::SimplePacket(_) | Block::Packet(_), _)) => visit(None)?,
            Ok((Block::SectionHeader(_), _)) => section += 1,
            Ok(_) => {}
            Err(error) => return Ok(Some(error.into())),
        }
    }
    Ok(None)
}
