//! Quantized blocks as GGUF files hold them: making them from floats, and moving them to and from our layout.

use std::array;

use half::f16;

use super::{BLOCK, Blocks, GROUP, Scales};

/// The codes of one of a file's blocks. Types of short blocks use only the first row.
type Codes = [[u8; BLOCK]; GROUP / BLOCK];

impl Blocks {
    /// The elements in one of a file's blocks.
    pub const fn file_length(self) -> usize {
        match self.scales {
            Scales::Halves | Scales::Pairs => BLOCK,
            Scales::Sixes | Scales::Bytes => GROUP,
        }
    }

    const fn scale_bytes(self) -> usize {
        match self.scales {
            Scales::Halves => 2,
            Scales::Pairs => 4,
            Scales::Sixes => 16,
            Scales::Bytes => 18,
        }
    }

    /// The bytes in one of a file's blocks.
    pub const fn file_bytes(self) -> usize {
        self.scale_bytes() + self.file_length() * self.bits as usize / 8
    }

    /// Where a file's block has its scales, its high bits and its low bits.
    fn file_starts(self) -> [usize; 3] {
        match self.scales {
            Scales::Bytes => [192, 128, 0],
            _ => [0, self.scale_bytes(), self.scale_bytes() + self.file_length() * self.high_bits() / 8],
        }
    }

    /// For a long block's `row` of 32 codes: the first byte and the bit of their low parts, and of their high parts.
    fn long_places(self, row: usize) -> [(usize, usize); 2] {
        let [_, high, low] = self.file_starts();
        match self.scales {
            Scales::Bytes => [(low + row / 4 * 64 + row % 2 * 32, row / 2 % 2 * 4), (high + row / 4 * 32, row % 4 * 2)],
            _ => [(low + row / 2 * 32, row % 2 * 4), (high, row)],
        }
    }

    fn read_codes(self, block: &[u8], codes: &mut Codes) {
        let ([_, high, low], mask) = (self.file_starts(), (1 << self.high_bits()) - 1);
        if self.file_length() == BLOCK {
            codes[0] = array::from_fn(|at| {
                block[low + at % 16] >> (at / 16 * 4) & 15 | (block[high + at / 8] >> (at % 8) & mask) << 4
            });
            return;
        }
        for (row, codes) in codes.iter_mut().enumerate() {
            let [(low, low_bit), (high, high_bit)] = self.long_places(row);
            for ((code, low), high) in codes.iter_mut().zip(&block[low..]).zip(&block[high..]) {
                *code = low >> low_bit & 15 | (high >> high_bit & mask) << 4;
            }
        }
    }

    /// The block must be zeros.
    fn write_codes(self, codes: &Codes, block: &mut [u8]) {
        let [_, high, low] = self.file_starts();
        for (row, codes) in codes[..self.file_length() / BLOCK].iter().enumerate() {
            for (at, code) in codes.iter().enumerate() {
                let [(low, low_bit), (high, high_bit)] = match self.file_length() {
                    BLOCK => [(low + at % 16, at / 16 * 4), (high + at / 8, at % 8)],
                    _ => self.long_places(row).map(|(first, bit)| (first + at, bit)),
                };
                block[low] |= (code & 15) << low_bit;
                block[high] |= code >> 4 << high_bit;
            }
        }
    }

    /// Writes the codes of a group's block `at`.
    fn put_codes(self, codes: &[u8; BLOCK], group: &mut [u8], at: usize) {
        for (byte, (first, second)) in
            group[self.low_start() + 16 * at..].iter_mut().zip(codes.iter().zip(&codes[16..]))
        {
            *byte = first & 15 | second << 4;
        }
        let bits = self.high_bits();
        for word in 0..bits {
            let quads = codes.as_chunks::<4>().0[word * 4..][..8 / bits].iter().enumerate();
            let spread = quads.map(|(quad, codes)| (u32::from_le_bytes(*codes) >> 4 & 0x0303_0303) << (quad * bits));
            group[self.high_start() + 4 * (bits * at + word)..][..4]
                .copy_from_slice(&spread.sum::<u32>().to_le_bytes());
        }
    }

    /// Whether a file's block has its codes as we do.
    fn has_our_codes(self) -> bool {
        self.scales == Scales::Halves && self.high_bits() == 0
    }

    /// Our layout of a file's whole blocks.
    pub fn from_file(self, file: &[u8]) -> Vec<u8> {
        let (rows, scale_bytes) = (self.file_length() / BLOCK, self.scale_bytes());
        let (file_group, [scales, _, low]) = (GROUP / self.file_length() * self.file_bytes(), self.file_starts());
        let (mut ours, mut codes) = (vec![0; file.len().div_ceil(file_group) * self.group_bytes()], Codes::default());
        for (blocks, group) in file.chunks(file_group).zip(ours.chunks_mut(self.group_bytes())) {
            for (at, block) in blocks.chunks(self.file_bytes()).enumerate() {
                if self.has_our_codes() {
                    group[2 * at..][..2].copy_from_slice(&block[..2]);
                    let (from, to) = (block[low..].as_chunks::<16>().0, group[16..].as_chunks_mut::<16>().0);
                    to[at * from.len()..].iter_mut().zip(from).for_each(|(to, from)| *to = *from);
                    continue;
                }
                group[at * scale_bytes..][..scale_bytes].copy_from_slice(&block[scales..][..scale_bytes]);
                self.read_codes(block, &mut codes);
                (0..rows).for_each(|row| self.put_codes(&codes[row], group, at + row));
            }
        }
        ours
    }

    /// The reverse of [`from_file`](Self::from_file), for the first `elements`.
    pub fn to_file(self, ours: &[u8], elements: usize) -> Vec<u8> {
        let (length, scale_bytes, [scales, _, low]) = (self.file_length(), self.scale_bytes(), self.file_starts());
        let mut file = vec![0; elements / length * self.file_bytes()];
        for (index, block) in file.chunks_mut(self.file_bytes()).enumerate() {
            let (group, at) = (&ours[index * length / GROUP * self.group_bytes()..], index % (GROUP / length));
            block[scales..][..scale_bytes].copy_from_slice(&group[at * scale_bytes..][..scale_bytes]);
            if self.has_our_codes() {
                let bytes = self.file_bytes() - low;
                block[low..].copy_from_slice(&group[self.low_start() + at * bytes..][..bytes]);
            } else {
                let code = |row: usize, place| self.code(group, (at + row) % 8 * BLOCK + place) as u8;
                self.write_codes(&array::from_fn(|row| array::from_fn(|place| code(row, place))), block);
            }
        }
        file
    }

    /// Whether [`quantize`](Self::quantize) can make it.
    pub fn is_made_here(self) -> bool {
        self.has_our_codes()
    }

    /// Appends a file's blocks for whole blocks of floats, rounded as llama.cpp rounds them. It returns false if a
    /// number is not finite, or is too large for its scale to be a half.
    #[must_use]
    pub fn quantize(self, values: &[f32], file: &mut Vec<u8>) -> bool {
        assert!(self.is_made_here());
        let mut fits = true;
        for block in values.as_chunks::<BLOCK>().0 {
            // As integers, NaN is greater than any number, and the loop becomes vector code.
            let magnitude = f32::from_bits(block.iter().fold(0, |most, value| most.max(value.abs().to_bits())));
            let scale = match self.bits {
                8 => magnitude / 127.0,
                // The number of greatest magnitude takes the code 0, which has no mirror image.
                _ => block.iter().find(|value| value.abs() == magnitude).unwrap_or(&magnitude) / -8.0,
            };
            let (stored, inverse) = (f16::from_f32(scale), if scale == 0.0 { 0.0 } else { 1.0 / scale });
            fits &= stored.is_finite();
            file.extend(stored.to_le_bytes());
            if self.bits == 8 {
                // Half away from zero, without a call for each number.
                file.extend(block.map(|value| (value * inverse + 0.499_999_97f32.copysign(value)) as i8 as u8));
            } else {
                let codes = block.map(|value| ((value * inverse + 8.5) as u8).min(15));
                file.extend(array::from_fn::<_, 16, _>(|at| codes[at] | codes[at + 16] << 4));
            }
        }
        fits
    }
}
