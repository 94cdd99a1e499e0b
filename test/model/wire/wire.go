// Package wire is what a handler and the model say to each other. Each run has a
// connection of its own: a Start, then perhaps a Notice, and at last the model's Verdict.
package wire

import "time"

// A Payload says which submission a job's payload came from.
type Payload struct {
	Serial  int
	Padding string
}

// A Start is a handler's first act.
type Start struct {
	At      time.Time
	Worker  string
	PID     int
	Job     string
	Serial  int
	Padding int  // its length
	Last    bool // a failure is final
}

// A Notice says that the handler's context has ended, or that its worker drains.
type Notice struct{}

// A Verdict tells a handler how to return.
type Verdict struct {
	Ending Ending
	Delay  time.Duration // of a retry or a snooze
}

// An Ending is a way for a handler to return.
type Ending string

// The endings.
const (
	Complete     Ending = "complete"
	CompleteInTx Ending = "complete in a transaction"
	Retry        Ending = "retry"
	Snooze       Ending = "snooze"
	Yield        Ending = "yield"
	Fail         Ending = "fail"
)
