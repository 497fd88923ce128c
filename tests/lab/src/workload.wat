;; What the tests run under a Wasm shim. An entry point names a function after a `#`.
(module
  (import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "poll_oneoff" (func $poll (param i32 i32 i32 i32) (result i32)))
  (memory (export "memory") 1)
  ;; One buffer to write: it starts at 16, and is 8 bytes long.
  (data (i32.const 0) "\10\00\00\00\08\00\00\00")
  (data (i32.const 16) "started\n")
  (func $greet
    (drop (call $write (i32.const 1) (i32.const 0) (i32.const 1) (i32.const 8))))

  ;; Sleeps for a day, by a subscription at 64 to the monotonic clock.
  (func (export "_start")
    (call $greet)
    (i32.store (i32.const 80) (i32.const 1))
    (i64.store (i32.const 88) (i64.const 86_400_000_000_000))
    (drop (call $poll (i32.const 64) (i32.const 128) (i32.const 1) (i32.const 8))))

  ;; Fills 256 MiB, which are 4096 pages, and ends.
  (func (export "fill")
    (call $greet)
    (drop (memory.grow (i32.const 4096)))
    (memory.fill (i32.const 0x1_0000) (i32.const 1) (i32.const 0x1000_0000))))
