/// Bounds on one workflow and its values.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub file_bytes: u64,
    pub nodes: u64,
    pub depth: u64,
    pub map_items: u64,
    pub value_bytes: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self { file_bytes: 8 << 20, nodes: 20_000, depth: 16, map_items: 1_000_000, value_bytes: 64 << 20 }
    }
}
