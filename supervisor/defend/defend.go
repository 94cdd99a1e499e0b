// Package defend makes the values that users' code returns, or panics with,
// safe to examine. lastcall's packages call it wherever they take one; it is of
// no use to an application.
package defend

import (
	"errors"
	"fmt"
	"reflect"
)

// maxWrapped is the number of errors past which a chain is taken to be a cycle.
const maxWrapped = 100_000

// Error returns err, unless its methods panic or it wraps itself. It then returns
// a plain error that says so. The usual case is a nil *T returned as an error.
func Error(err error) error {
	if err == nil {
		return nil
	}
	flaw := flawOf(err)
	if flaw == "" {
		return err
	}
	if value := reflect.ValueOf(err); value.Kind() == reflect.Pointer && value.IsNil() {
		return fmt.Errorf("a nil %T was given as an error; for success, return a plain nil", err)
	}
	return fmt.Errorf("%s (this %T %s)", Text(err), err, flaw)
}

// A probe is an error that no other wraps, so a search for it visits them all.
type probe struct{ error }

func flawOf(err error) (flaw string) {
	defer func() {
		if v := recover(); v != nil {
			flaw = "has a method that panics: " + Text(v)
		}
	}()
	if wrapsItself(err) {
		return "wraps itself"
	}
	_ = err.Error()
	_ = errors.Is(err, probe{})
	_ = errors.As(err, new(probe))
	return ""
}

func wrapsItself(err error) bool {
	unvisited := []error{err}
	for range maxWrapped {
		if len(unvisited) == 0 {
			return false
		}
		next := unvisited[0]
		unvisited = unvisited[1:]
		switch wrapper := next.(type) { //nolint:errorlint // this walks the chain itself
		case interface{ Unwrap() error }:
			unvisited = append(unvisited, wrapper.Unwrap())
		case interface{ Unwrap() []error }:
			unvisited = append(unvisited, wrapper.Unwrap()...)
		}
	}
	return true
}

// Text is fmt.Sprint, which survives a method that panics, but not one that
// panics with another such value.
func Text(value any) (text string) {
	defer func() {
		if recover() != nil {
			text = fmt.Sprintf("a %T that cannot be printed", value)
		}
	}()
	return fmt.Sprint(value)
}
