package executor

// A Fault is the error of a run that did not simply return one, with what else is known.
type Fault struct {
	Err      error
	Panicked bool
	TimedOut bool
	Stack    string // where the handler panicked, or hangs
}

func (f *Fault) Error() string { return f.Err.Error() }

func (f *Fault) Unwrap() error { return f.Err }
