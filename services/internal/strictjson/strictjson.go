// Package strictjson decodes JSON with errors that are fit to show its author.
package strictjson

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"reflect"
	"strings"
	"sync"
)

// A decoder costs more to make than a small value does to decode, so one that
// has read all of its text is kept for the next.
type decoder struct {
	*json.Decoder
	source bytes.Reader
}

const maxKept = 4 << 20

var strict, lenient sync.Pool

func newDecoder(known bool) *decoder {
	d := &decoder{}
	d.Decoder = json.NewDecoder(&d.source)
	if d.UseNumber(); known {
		d.DisallowUnknownFields()
	}
	return d
}

// Decode reads exactly one value. A number in an interface keeps its digits.
// With known set, a field that into lacks is an error.
func Decode(text []byte, into any, known bool) error {
	if len(text) > maxKept && !known && !hasInterface(reflect.TypeOf(into), map[reflect.Type]bool{}) {
		return explain(json.Unmarshal(text, into)) // a decoder would copy the text, several times
	}
	pool := &lenient
	if known {
		pool = &strict
	}
	d, ok := pool.Get().(*decoder)
	if !ok {
		d = newDecoder(known)
	}
	text = bytes.TrimSpace(text)
	d.source.Reset(text)
	end := d.InputOffset() + int64(len(text))
	err := d.Decode(into)
	if err == nil && d.InputOffset() < end {
		return errors.New("there is text after the JSON value")
	} else if err == nil {
		if d.source.Reset(nil); len(text) <= maxKept {
			pool.Put(d)
		}
		return nil
	}
	return explain(err)
}

func explain(err error) error {
	_, malformed := errors.AsType[*json.SyntaxError](err)
	wrong, mistyped := errors.AsType[*json.UnmarshalTypeError](err)
	switch {
	case err == nil:
		return nil
	case malformed || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF):
		return fmt.Errorf("not valid JSON: %w", err)
	case mistyped && wrong.Field != "":
		return fmt.Errorf("field %q cannot be a JSON %s", wrong.Field, wrong.Value)
	case mistyped:
		return fmt.Errorf("it cannot be a JSON %s", wrong.Value)
	}
	return errors.New(strings.TrimPrefix(err.Error(), "json: "))
}

// hasInterface reports whether a value of a type could hold a number in an interface.
func hasInterface(t reflect.Type, seen map[reflect.Type]bool) bool {
	if seen[t] {
		return false
	}
	seen[t] = true
	switch t.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map:
		return hasInterface(t.Elem(), seen)
	case reflect.Struct:
		for field := range t.Fields() {
			if hasInterface(field.Type, seen) {
				return true
			}
		}
	}
	return t.Kind() == reflect.Interface
}
