package jobstore

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/lastcall/lastcall/infra/queue"
	"github.com/lastcall/lastcall/supervisor/defend"
)

// Unstorable ends the sentence of an error about text.
const Unstorable = "holds text that Postgres cannot store: a NUL, a lone surrogate or invalid UTF-8"

// Storable reports whether Postgres takes text.
func Storable(text string) bool { return utf8.ValidString(text) && !strings.Contains(text, "\x00") }

// escapes matches each escape in JSON; its group, those that Postgres refuses.
var escapes = regexp.MustCompile(`\\(?:u[dD][89abAB]..\\u[dD][c-fC-F]|(u0000|u[dD][89a-fA-F])|.)`)

// encode returns a payload, result or checkpoint as JSON that Postgres takes.
// A []byte is taken to be JSON already.
func encode(value any) (_ json.RawMessage, err error) {
	defer func() {
		if v := recover(); v != nil { // the scheduler encodes on a goroutine of its own
			err = errors.New("panicked while it was encoded: " + defend.Text(v))
		}
	}()
	if raw, ok := value.([]byte); ok {
		value = json.RawMessage(raw)
	}
	data, err := json.Marshal(value)
	if err != nil {
		return nil, fmt.Errorf("is not JSON: %w", err)
	}
	if len(data) > queue.MaxPayload {
		return nil, fmt.Errorf("has %d bytes; the limit is %d", len(data), queue.MaxPayload)
	}
	if !utf8.Valid(data) || hasRefusedEscape(data) {
		return nil, errors.New(Unstorable)
	}
	return data, nil
}

func hasRefusedEscape(data []byte) bool {
	if !bytes.Contains(data, []byte(`\u`)) {
		return false
	}
	for {
		match := escapes.FindSubmatchIndex(data)
		if match == nil {
			return false
		}
		if match[2] >= 0 {
			return true
		}
		data = data[match[1]:]
	}
}
