//! Tells delta ADS from other calls, by the `:path` in the proxy's headers.

use loona_hpack::Decoder;

use super::frame::Frame;

const DELTA_ADS: &[u8] = b"/envoy.service.discovery.v3.AggregatedDiscoveryService/DeltaAggregatedResources";
/// Envoy Gateway allows 4 KiB.
const MAX_TABLE: usize = 64 << 10;

pub(super) struct Paths {
    /// `None` after headers that could not be read, since later ones may refer to them. Their streams are passed on
    /// like any other call, and the proxy counts as one that is not connected to a relay.
    decoder: Option<Decoder<'static>>,
    last_stream: u32,
}

impl Default for Paths {
    fn default() -> Self {
        let mut decoder = Decoder::new();
        decoder.set_max_allowed_table_size(MAX_TABLE);
        Self { decoder: Some(decoder), last_stream: 0 }
    }
}

impl Paths {
    /// It has to see all of the proxy's HEADERS, in order.
    pub(super) fn opens_delta_ads(&mut self, headers: &Frame) -> bool {
        let mut is_delta_ads = false;
        self.decoder.take_if(|decoder| {
            let decoded = decoder.decode_with_cb(&headers.header_block(), |name, value| {
                is_delta_ads |= *name == *b":path" && *value == *DELTA_ADS;
            });
            decoded.is_err()
        });
        let is_new = headers.stream > self.last_stream;
        self.last_stream = self.last_stream.max(headers.stream);
        is_delta_ads && is_new
    }
}
