//go:build !linux

package parent

// ReapDuring calls fn. Only on Linux is a program ever PID 1.
func ReapDuring(fn func()) { fn() }
