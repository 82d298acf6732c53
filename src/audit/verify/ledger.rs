//! Stores the hash links of one stream in about 32 bytes per record, in whatever order the records arrive.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

const CHUNK: u64 = 16;

/// The first half of a SHA-256. That is still too long for anyone to find a second preimage.
pub(crate) type Fingerprint = [u8; 16];

/// Hashes the text of `hash` instead of decoding it, so that a malformed hash has a fingerprint too.
pub(crate) fn fingerprint(hash: &str) -> Fingerprint {
    let digest = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, hash.as_bytes());
    digest.as_ref().first_chunk().copied().unwrap_or_default()
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct HashLink {
    pub prev: Fingerprint,
    pub hash: Fingerprint,
}

/// Links are kept in chunks of [`CHUNK`] consecutive positions, which saves a map entry for each record.
#[derive(Default)]
pub(crate) struct Ledger(BTreeMap<u64, Box<[Option<HashLink>; 16]>>);

impl Ledger {
    /// Stores the link if its position is free. Otherwise returns the link that is already there.
    pub(crate) fn claim(&mut self, seq: u64, link: HashLink) -> Option<HashLink> {
        let slot = &mut self.0.entry(seq / CHUNK).or_default()[(seq % CHUNK) as usize];
        let earlier = *slot;
        slot.get_or_insert(link);
        earlier
    }

    pub(crate) fn get(&self, seq: u64) -> Option<HashLink> {
        self.0.get(&(seq / CHUNK))?[(seq % CHUNK) as usize]
    }

    pub(crate) fn links(&self) -> impl DoubleEndedIterator<Item = (u64, HashLink)> {
        self.0.iter().flat_map(|(chunk, links)| {
            links
                .iter()
                .enumerate()
                .filter_map(move |(at, link)| link.map(|link| (chunk * CHUNK + at as u64, link)))
        })
    }

    pub(crate) fn retain(&mut self, positions: &RangeInclusive<u64>) {
        self.0.retain(|chunk, links| {
            for (link, at) in links.iter_mut().zip(0..) {
                link.take_if(|_| !positions.contains(&(chunk * CHUNK + at)));
            }
            links.iter().any(Option::is_some)
        });
    }

    /// How many of the positions from `first` to `last` are taken.
    pub(crate) fn count(&self, first: u64, last: u64) -> u64 {
        if first > last {
            return 0;
        }
        let chunks = self.0.range(first / CHUNK..=last / CHUNK);
        let taken = chunks.flat_map(|(chunk, links)| {
            let offsets = links.iter().zip(0..).filter(|(link, _)| link.is_some());
            offsets.map(move |(_, at)| chunk * CHUNK + at)
        });
        taken.filter(|seq| (first..=last).contains(seq)).count() as u64
    }

    /// The first and the last position.
    pub(crate) fn extent(&self) -> Option<(u64, u64)> {
        let (first, _) = self.links().next()?;
        let (last, _) = self.links().next_back()?;
        Some((first, last))
    }
}
