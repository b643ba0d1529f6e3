//! From bytes to UTF-8.

use std::cell::Cell;
use std::io::{self, BufRead, BufReader, Cursor, Read};

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;

const SAMPLE_BYTES: u64 = 128 << 10;

pub type Guess = Cell<Option<&'static Encoding>>;

/// Text in its `stated` encoding, or its byte-order mark's, or else the one that is left in `guess`.
pub fn decoded<'a>(
    bytes: impl Read + 'a,
    stated: Option<&'static Encoding>,
    guess: &'a Guess,
) -> impl Read + 'a {
    let marked = DecodeReaderBytesBuilder::new()
        .encoding(stated)
        .bom_override(true)
        .utf8_passthru(true)
        .strip_bom(true)
        .build(bytes);
    Text {
        rest: BufReader::with_capacity(64 << 10, Box::new(marked)),
        guess: stated.is_none().then_some(guess),
    }
}

/// ASCII is the same in every encoding, so the guess waits for the first byte that is not, however far down.
struct Text<'a> {
    rest: BufReader<Box<dyn Read + 'a>>,
    guess: Option<&'a Guess>,
}

impl Read for Text<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if let Some(guess) = self.guess
            && !self.rest.fill_buf()?.is_ascii()
        {
            let (mut rest, mut sample) =
                (std::mem::replace(&mut self.rest, BufReader::new(Box::new(io::empty()))), Vec::new());
            rest.by_ref().take(SAMPLE_BYTES).read_to_end(&mut sample)?;
            let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
            detector.feed(&sample, false);
            guess.set(Some(detector.guess(None, Utf8Detection::Allow)).filter(|&encoding| encoding != UTF_8));
            let decoder = DecodeReaderBytesBuilder::new()
                .encoding(guess.get())
                .utf8_passthru(true)
                .build(Cursor::new(sample).chain(rest));
            self.rest = BufReader::new(Box::new(decoder));
            self.guess = None;
        }
        self.rest.read(buffer)
    }
}
