//! The keys that were added lately, in a table that stays in a CPU's own cache.

use super::hash::Hash;
use crate::word::Word;
use bytemuck::Zeroable;

const WORDS: u32 = 1 << 16;

/// Each word has the low halves of two keys. A new one pushes the older out.
#[derive(Zeroable)]
#[repr(transparent)]
pub struct RecentKeys([Word; WORDS as usize]);

impl RecentKeys {
    #[inline(always)]
    fn word(&self, key: Hash) -> &Word {
        &self.0[key.index(WORDS) as usize]
    }

    #[inline(always)]
    pub fn has(&self, key: Hash) -> bool {
        let word = self.word(key).get();
        word as u32 == key.0 as u32 || (word >> 32) as u32 == key.0 as u32
    }

    #[inline(always)]
    pub fn add(&self, key: Hash) {
        let word = self.word(key);
        word.set(word.get() << 32 | u64::from(key.0 as u32));
    }

    pub fn clear(&self) {
        self.0.iter().for_each(|word| word.set(0));
    }
}
