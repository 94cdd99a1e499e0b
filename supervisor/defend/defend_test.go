package defend_test

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"
	"testing"

	"github.com/lastcall/lastcall/supervisor/defend"
)

type cycle struct{}

func (cycle) Error() string   { return "round" }
func (c cycle) Unwrap() error { return c }

type carelessIs struct{ code int }

func (carelessIs) Error() string          { return "careless" }
func (e carelessIs) Is(target error) bool { return target.(carelessIs).code == e.code }

type unprintable struct{}

func (u unprintable) Error() string { panic(u) }

func TestAFlawedErrorIsReplacedByOneThatNamesTheFlaw(t *testing.T) {
	var missing *fs.PathError
	for want, err := range map[string]error{
		"a nil *fs.PathError":             missing,
		"open: <nil> (this *fmt.wrapErr":  fmt.Errorf("open: %w", missing),
		"round (this defend_test.cycle w": cycle{},
		"has a method that panics":        errors.Join(io.EOF, carelessIs{}),
		"cannot be printed":               unprintable{},
	} {
		safe := defend.Error(err)
		if errors.Is(safe, io.ErrClosedPipe) || !strings.Contains(safe.Error(), want) {
			t.Errorf("want %q in %q", want, safe)
		}
	}
}

func TestASoundErrorIsKept(t *testing.T) {
	wrapped := fmt.Errorf("read: %w", errors.Join(io.EOF, fs.ErrClosed))
	for _, err := range []error{nil, io.EOF, wrapped} {
		if got := defend.Error(err); got != err { //nolint:errorlint // the very same
			t.Errorf("%v became %v", err, got)
		}
	}
}
