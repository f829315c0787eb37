//! The wasmtime settings that the validator and the workers share.

use wasmtime::{Config, Enabled, Engine, PoolingAllocationConfig, ResourceLimiter};

use crate::limits::Overrun;

const MEMORIES: u32 = 4;
pub(crate) const TABLES: u32 = 16;
const CORE_INSTANCES: u32 = 64;
const TABLE_ELEMENTS: usize = 100_000;
/// Pages that are wiped between instances rather than handed back, which spares the next one its page faults.
const KEEP_RESIDENT: usize = 4 << 20;
/// An interpreter's memory, saved after it has started, has wide gaps. Past this it would get no copy-on-write image.
const LARGEST_SPARSE_IMAGE: u64 = 64 << 20;
/// A smaller component has little data to copy, and its worker starts sooner with no images to make.
const SMALLEST_WITH_IMAGES: usize = 2 << 20;

/// An engine for one tool's instance at a time.
pub(crate) fn for_tools() -> wasmtime::Result<Engine> {
    let mut pool = pool(1);
    pool.total_memories(MEMORIES).total_tables(TABLES).total_core_instances(CORE_INSTANCES);
    pool.max_memories_per_component(MEMORIES).max_tables_per_component(TABLES);
    pool.max_memories_per_module(MEMORIES).max_tables_per_module(TABLES);
    pool.max_core_instances_per_component(CORE_INSTANCES);
    Engine::new(config(pool).memory_guaranteed_dense_image_size(LARGEST_SPARSE_IMAGE))
}

/// The most that an image of this component's memory can take up, if it is worth having any. Without them its data is
/// copied into each instance.
pub(crate) fn room_for_images(compiled: &[u8]) -> Option<u64> {
    (compiled.len() >= SMALLEST_WITH_IMAGES).then_some(compiled.len() as u64)
}

/// An engine for `instances` of the validator at a time.
pub(crate) fn for_validator(instances: u32) -> wasmtime::Result<Engine> {
    let mut pool = pool(instances);
    pool.total_memories(instances).total_tables(instances).total_core_instances(instances);
    Engine::new(&config(pool))
}

fn pool(instances: u32) -> PoolingAllocationConfig {
    let mut pool = PoolingAllocationConfig::new();
    pool.total_component_instances(instances).total_stacks(instances).table_elements(TABLE_ELEMENTS);
    pool.linear_memory_keep_resident(KEEP_RESIDENT).table_keep_resident(KEEP_RESIDENT);
    pool.pagemap_scan(Enabled::Auto);
    pool
}

fn config(pool: PoolingAllocationConfig) -> Config {
    let mut config = Config::new();
    config.consume_fuel(true).allocation_strategy(pool);
    config.wasm_memory64(false).wasm_backtrace_max_frames(None);
    config.generate_address_map(false).native_unwind_info(false);
    config
}

/// Bytes left for all of an instance's memories and tables. wasmtime's own limit is per memory.
pub(crate) struct MemoryBudget(pub(crate) u64);

impl MemoryBudget {
    fn spend(&mut self, bytes: usize) -> wasmtime::Result<bool> {
        self.0 = self.0.checked_sub(bytes as u64).ok_or(Overrun::Memory)?;
        Ok(true)
    }
}

impl ResourceLimiter for MemoryBudget {
    fn memory_growing(&mut self, now: usize, wanted: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        self.spend(wanted.saturating_sub(now))
    }

    fn table_growing(&mut self, now: usize, wanted: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        self.spend(wanted.saturating_sub(now).saturating_mul(size_of::<usize>()))
    }
}
