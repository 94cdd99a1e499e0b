package api

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/lastcall/lastcall/services/internal/strictjson"
)

// JSON answers with a status and a value.
func JSON(w http.ResponseWriter, status int, value any) {
	body := borrow()
	defer release(body)
	if err := json.NewEncoder(body).Encode(value); err != nil {
		panic(err) // a mistake in the program, which the server logs and answers with 500
	}
	w.Header()["Content-Type"] = []string{"application/json"}
	w.WriteHeader(status)
	_, _ = w.Write(body.Bytes()) // the client may be gone
}

var buffers sync.Pool

func borrow() *bytes.Buffer {
	if b, ok := buffers.Get().(*bytes.Buffer); ok {
		return b
	}
	return new(bytes.Buffer)
}

func release(b *bytes.Buffer) {
	b.Reset()
	if b.Cap() <= 64<<10 {
		buffers.Put(b)
	}
}

// Error answers with a status and {"error": message}.
func Error(w http.ResponseWriter, status int, message string) {
	JSON(w, status, map[string]string{"error": message})
}

// Decode reads a JSON body into the struct that into points to; an empty body
// leaves it as it is. If the body is too large, is not JSON, or has a field
// that the struct lacks, Decode answers the request and returns false.
func Decode(w http.ResponseWriter, r *http.Request, into any) bool {
	body := borrow()
	defer release(body)
	_, err := body.ReadFrom(r.Body)
	if limit, ok := errors.AsType[*http.MaxBytesError](err); ok {
		tooLarge(w, limit.Limit)
		return false
	}
	text := bytes.TrimSpace(bytes.TrimPrefix(body.Bytes(), []byte("\uFEFF")))
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		timedOut(w)
	case err != nil:
		Error(w, http.StatusBadRequest, "the body ended early")
	case len(text) == 0:
		return true
	case !takesJSON(r.Header):
		Error(w, http.StatusUnsupportedMediaType, "the body must be uncompressed application/json")
	case !utf8.Valid(text):
		Error(w, http.StatusBadRequest, "the body is not valid UTF-8")
	default:
		if err = strictjson.Decode(text, into, true); err == nil {
			return true
		}
		Error(w, http.StatusBadRequest, "bad body: "+err.Error())
	}
	return false
}

// takesJSON allows the form type, which is what curl -d sends.
func takesJSON(h http.Header) bool {
	kind, _, _ := strings.Cut(strings.ToLower(h.Get("Content-Type")), ";")
	kind = strings.TrimSpace(kind)
	if encoding := h.Get("Content-Encoding"); encoding != "" && encoding != "identity" {
		return false
	}
	isJSON := kind == "application/json" || strings.HasSuffix(kind, "+json")
	return isJSON || kind == "" || kind == "application/x-www-form-urlencoded"
}

// A Duration is a [time.Duration] that JSON shows as text, such as "1m30s".
type Duration time.Duration

// MarshalText implements [encoding.TextMarshaler].
func (d Duration) MarshalText() ([]byte, error) { return []byte(time.Duration(d).String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (d *Duration) UnmarshalText(text []byte) error {
	parsed, err := time.ParseDuration(string(text))
	if err != nil && len(text) > 0 {
		return fmt.Errorf(`%.40q is not a duration such as "30s"`, text)
	}
	*d = Duration(parsed)
	return nil
}
