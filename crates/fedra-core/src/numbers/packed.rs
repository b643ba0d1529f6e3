//! Unsigned integers of any width up to 64 bits, packed without gaps, least significant bit first.

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Packed {
    bits: u8,
    len: usize,
    bytes: Vec<u8>,
}

impl Packed {
    pub fn byte_len(bits: u8, len: u64) -> u64 {
        len.saturating_mul(bits.into()).div_ceil(8)
    }

    /// Packs the low `bits` of each value.
    pub fn new<T: bytemuck::Pod + Into<u64>>(bits: u8, values: &[T]) -> Packed {
        if usize::from(bits) == 8 * size_of::<T>() {
            return Packed { bits, len: values.len(), bytes: bytemuck::cast_slice(values).to_vec() };
        }
        let byte_len = Packed::byte_len(bits, values.len() as u64) as usize;
        let (mut bytes, mut pending, mut filled) = (Vec::with_capacity(byte_len + 8), 0u128, 0);
        for &value in values {
            pending |= u128::from(value.into() & low_bits(bits)) << filled;
            filled += bits;
            if filled >= 64 {
                bytes.extend((pending as u64).to_le_bytes());
                (pending, filled) = (pending >> 64, filled - 64);
            }
        }
        bytes.extend((pending as u64).to_le_bytes());
        bytes.truncate(byte_len);
        Packed { bits, len: values.len(), bytes }
    }

    pub fn of_bytes(bytes: Vec<u8>) -> Packed {
        Packed { bits: 8, len: bytes.len(), bytes }
    }

    /// From bytes that were received, if they are as many as the width and length call for.
    pub fn from_parts(bits: u8, len: usize, bytes: Vec<u8>) -> Option<Packed> {
        let fits = (1..=64).contains(&bits) && Packed::byte_len(bits, len as u64) == bytes.len() as u64;
        fits.then_some(Packed { bits, len, bytes })
    }

    pub fn bits(&self) -> u8 {
        self.bits
    }

    pub fn count(&self) -> usize {
        self.len
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn values(&self) -> impl Iterator<Item = u64> {
        let (mut words, mut pending, mut filled) = (self.bytes.chunks(8), 0u128, 0);
        (0..self.len).map(move |_| {
            if filled < self.bits {
                let (word, mut padded) = (words.next().unwrap_or_default(), [0; 8]);
                padded[..word.len()].copy_from_slice(word);
                (pending, filled) = (pending | u128::from(u64::from_le_bytes(padded)) << filled, filled + 64);
            }
            let value = pending as u64 & low_bits(self.bits);
            (pending, filled) = (pending >> self.bits, filled - self.bits);
            value
        })
    }

    /// Adds the values, of at most 32 bits, to `sums`, wrapping.
    pub(crate) fn add_to(&self, sums: &mut [u32]) {
        if self.bits == 32 {
            let words = self.bytes.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word));
            return sums.iter_mut().zip(words).for_each(|(sum, word)| *sum = sum.wrapping_add(word));
        }
        sums.iter_mut().zip(self.values()).for_each(|(sum, value)| *sum = sum.wrapping_add(value as u32));
    }
}

/// The largest value of this width.
pub fn low_bits(bits: u8) -> u64 {
    u64::MAX >> (64 - bits)
}

/// The width that holds every value up to `largest`.
pub fn width_of(largest: u64) -> u8 {
    largest.max(1).ilog2() as u8 + 1
}
