;; The container of a Wasm class's proof. It prints `Probe::GREETING`, and sleeps until it is killed.
(module
  (import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "poll_oneoff" (func $poll (param i32 i32 i32 i32) (result i32)))
  (memory (export "memory") 1)
  ;; One buffer to write: it starts at 16, and is 30 bytes long.
  (data (i32.const 0) "\10\00\00\00\1e\00\00\00")
  (data (i32.const 16) "Shimwright's probe is running\n")
  (func (export "_start")
    (drop (call $write (i32.const 1) (i32.const 0) (i32.const 1) (i32.const 8)))
    ;; A subscription at 64, which is all zeros but for its clock (monotonic) and its time (a minute).
    (i32.store (i32.const 80) (i32.const 1))
    (i64.store (i32.const 88) (i64.const 60_000_000_000))
    (loop $sleep
      (br_if $sleep (i32.eqz (call $poll (i32.const 64) (i32.const 128) (i32.const 1) (i32.const 8)))))))
