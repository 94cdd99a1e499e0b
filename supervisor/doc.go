// Package supervisor runs services as a tree, and stops them in order.
//
// A [Group] starts its children together and drains them together. A
// [Sequence] starts each once the one before is ready, and stops them in
// reverse. Both are services, so they nest. A [Runner] puts a tree under the
// process's signals and returns a [Report].
//
// Each service moves through these states:
//
//	Waiting → Starting → Running → Draining → Stopped
//	   ↓        ↑  ↓       ↓  ↓        ↓ timeout: Work ends
//	Skipped   Restarting ←─┘  ↓        ├→ TimedOut
//	                          ↓        ↓ a second later
//	            Finished or Failed     └→ Abandoned
//
// A service's context is detached from its parent's: it ends when that
// service's turn to stop has come, and no sooner. A failure anywhere stops the
// whole tree, unless the child that failed, or a supervisor above it, has a
// [Restart] policy.
//
// The package keeps no global state and never exits the process.
package supervisor
