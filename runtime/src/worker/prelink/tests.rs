use wasmtime::Store;

use super::merged::FEWEST_LINKS;
use super::*;
use crate::sandbox::engine;

/// A main module and two libraries, as a dynamic linker leaves them. `more` goes into the last.
fn libraries(more: &str, further: &str) -> Vec<u8> {
    let shared = r#"(import "env" "memory" (memory 1)) (import "env" "table" (table 4 funcref))
        (import "env" "count" (global $count (mut i32)))"#;
    let many = |line: &str| (0..FEWEST_LINKS).map(|n| line.replace('N', &n.to_string())).collect::<String>();
    let exports = many(r#"(export "N" (func $one))"#);
    let imports = many(r#"(import "env" "N" (func (result i32)))"#);
    let text = format!(
        r#"(component
          (import "double" (func $double (param "n" u32) (result u32)))
          (core module $main
            (memory (export "memory") 1) (table (export "table") 4 funcref)
            (global (export "count") (mut i32) (i32.const 5)) (global (export "base") i32 (i32.const 2))
            (func $one (result i32) i32.const 1) {exports}
            (elem (i32.const 1) $one $one) (data (i32.const 0) "\07\07\07"))
          (core module $first {shared} {imports}
            (import "env" "base" (global $base i32))
            (import "host" "double" (func $double (param i32) (result i32)))
            (global $own (mut i32) (i32.const 30))
            (func $bump (result i32)
              (global.set $count (call $double (global.get $count))) (global.get $own))
            (elem (global.get $base) $bump $double) (data (global.get $base) "\09") (data "\01")
            (export "double" (func $double)))
          (core module $second (type (func (param f32))) (type $get (func (result i32))) {shared}
            (import "first" "double" (func $twice (param i32) (result i32)))
            (import "host" "double" (func $double (param i32) (result i32)))
            (table $own 1 funcref) (elem $later func $hundred) (data $passive "\0b")
            (func $hundred (result i32) i32.const 100)
            (func $digits (param i32 i32) (result i32)
              (i32.add (i32.mul (local.get 0) (i32.const 100)) (local.get 1)))
            (func (export "run") (result i32)
              (memory.init $passive (i32.const 1) (i32.const 0) (i32.const 1))
              (table.init $own $later (i32.const 0) (i32.const 0) (i32.const 1))
              (i32.add (call_indirect (type $get) (i32.const 1)) (call_indirect (type $get) (i32.const 2)))
              (call $digits (global.get $count))
              (call $digits (call $twice (i32.load8_u (i32.const 1))))
              (call $digits (call $double (i32.load8_u (i32.const 2))))
              (i32.add (call_indirect $own (type $get) (i32.const 0))))
            {more})
          (core instance $env (instantiate $main))
          (core func $lowered (canon lower (func $double)))
          (core instance $host (export "double" (func $lowered)))
          (core instance $first (instantiate $first (with "env" (instance $env)) (with "host" (instance $host))))
          (core instance $second (instantiate $second
            (with "env" (instance $env)) (with "first" (instance $first)) (with "host" (instance $host))))
          {further}
          (func (export "run") (result u32) (canon lift (core func $second "run"))))"#
    );
    wat::parse_str(text).unwrap()
}

/// The results of two calls in each of two instances.
fn results(component: &[u8]) -> [[u32; 2]; 2] {
    let engine = engine::for_tools().unwrap();
    let component = wasmtime::component::Component::new(&engine, component).unwrap();
    let mut linker = wasmtime::component::Linker::new(&engine);
    linker.root().func_wrap("double", |_, (number,): (u32,)| Ok((number * 2,))).unwrap();
    [(); 2].map(|()| {
        let mut store = Store::new(&engine, ());
        store.set_fuel(10_000).unwrap();
        let instance = linker.instantiate(&mut store, &component).unwrap();
        let run = instance.get_typed_func::<(), (u32,)>(&mut store, "run").unwrap();
        [(); 2].map(|()| run.call(&mut store, ()).unwrap().0)
    })
}

#[test]
fn linked_libraries_give_the_same_results_from_one_module() {
    let original = libraries("", "");
    let linked = prelink(&original).unwrap();
    assert_eq!(results(&original), [[31_102_318, 31_202_318]; 2]);
    assert_eq!(results(&linked), results(&original));
    let has_code = |payload: &Payload| matches!(payload, Payload::CodeSectionStart { .. });
    assert_eq!(Parser::new(0).parse_all(&linked).flatten().filter(has_code).count(), 1);
}

#[test]
fn what_might_behave_differently_is_left_as_it_is() {
    for (more, further, why) in [
        ("(func $start) (start $start)", "", "runs code"),
        ("", "(core instance (instantiate $main))", "twice"),
        ("", "(component (core module $m) (core instance (instantiate $m)))", "inner component"),
        ("", r#"(export "main" (core module $main))"#, "exports a module"),
    ] {
        assert!(prelink(&libraries(more, further)).unwrap_err().to_string().contains(why), "{why}");
    }
    let built_in = include_bytes!("../../../components/files.wasm");
    assert!(prelink(built_in).is_err());
}
