//! The host's side of the `tool` world.

wasmtime::component::bindgen!({
    path: "wit/tool",
    world: "tool",
    imports: { default: trappable },
    exports: { default: async },
    additional_derives: [serde::Serialize, serde::Deserialize],
});
