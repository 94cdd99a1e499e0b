// Package strictjson decodes JSON with errors that are fit to show its author.
package strictjson

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
)

// Decode reads exactly one value. A number in an interface keeps its digits.
// With known set, a field that into lacks is an error.
func Decode(text []byte, into any, known bool) error {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	if known {
		decoder.DisallowUnknownFields()
	}
	err := decoder.Decode(into)
	if err == nil {
		if len(bytes.TrimSpace(text[decoder.InputOffset():])) > 0 {
			return errors.New("there is text after the JSON value")
		}
		return nil
	}
	_, malformed := errors.AsType[*json.SyntaxError](err)
	wrong, mistyped := errors.AsType[*json.UnmarshalTypeError](err)
	switch {
	case malformed || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF):
		return fmt.Errorf("not valid JSON: %w", err)
	case mistyped && wrong.Field != "":
		return fmt.Errorf("field %q cannot be a JSON %s", wrong.Field, wrong.Value)
	case mistyped:
		return fmt.Errorf("it cannot be a JSON %s", wrong.Value)
	}
	return errors.New(strings.TrimPrefix(err.Error(), "json: "))
}
