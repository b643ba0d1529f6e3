//! Sends a frame straight from the memory that holds its tensors.

use std::convert::Infallible;
use std::sync::Arc;

use bytes::Bytes;
use fedra_core::wire::Framed;
use futures_util::Stream;

struct Part<T> {
    frame: Arc<T>,
    index: usize,
}

impl<T: Framed> AsRef<[u8]> for Part<T> {
    fn as_ref(&self) -> &[u8] {
        self.frame.bulk()[self.index]
    }
}

/// The frame's length, and its bytes.
pub fn stream<T: Framed + Send + Sync + 'static>(
    frame: &Arc<T>,
) -> (u64, impl Stream<Item = Result<Bytes, Infallible>> + use<T>) {
    let bulk = (0..frame.bulk().len()).map(|index| Bytes::from_owner(Part { frame: frame.clone(), index }));
    let parts: Vec<Bytes> =
        std::iter::once(frame.head().into()).chain(bulk).filter(|part| !part.is_empty()).collect();
    (parts.iter().map(|part| part.len() as u64).sum(), futures_util::stream::iter(parts.into_iter().map(Ok)))
}
