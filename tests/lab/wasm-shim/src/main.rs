//! A WebAssembly shim for tests. Everything that containerd sees of it is runwasi's library, as
//! with the Wasmtime and Spin shims. Only the engine differs: Wasmi is far quicker to compile.

use anyhow::Result;
use containerd_shim_wasm::sandbox::Sandbox;
use containerd_shim_wasm::sandbox::context::RuntimeContext;
use containerd_shim_wasm::shim::{Cli, Shim};
use wasmi::{Engine, Linker, Module, Store};
use wasmi_wasi::{WasiCtx, WasiCtxBuilder};

fn main() {
    WasmiShim::run(None);
}

struct WasmiShim;

impl Shim for WasmiShim {
    type Sandbox = Interpreter;

    fn name() -> &'static str {
        "wasmtime"
    }
}

#[derive(Default)]
struct Interpreter;

impl Sandbox for Interpreter {
    /// Runs the module that the container's entry point names, and gives its exit code.
    async fn run_wasi(&self, container: &impl RuntimeContext) -> Result<i32> {
        let (entry_point, engine) = (container.entrypoint(), Engine::default());
        let module = Module::new(&engine, entry_point.source.as_bytes()?)?;
        let wasi = WasiCtxBuilder::new().inherit_stdio().args(container.args())?.build();
        let (mut store, mut linker) = (Store::new(&engine, wasi), Linker::new(&engine));
        wasmi_wasi::add_to_linker(&mut linker, |wasi: &mut WasiCtx| wasi)?;
        let instance = linker.instantiate_and_start(&mut store, &module)?;
        match instance.get_typed_func::<(), ()>(&store, &entry_point.func)?.call(&mut store, ()) {
            Ok(()) => Ok(0),
            Err(error) => Ok(error.i32_exit_status().ok_or(error)?),
        }
    }
}
