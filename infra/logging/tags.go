package logging

import (
	"context"
	"regexp"
	"strings"
)

// Tags say on whose behalf work is done. They travel in a context, and in the
// headers of the tasks and jobs that are made with it.
type Tags struct {
	RequestID               string
	TraceParent, TraceState string // W3C Trace Context
	TaskType, TaskID        string
}

type tagsKey struct{}

// WithTags returns a context that carries tags.
func WithTags(ctx context.Context, tags Tags) context.Context {
	return context.WithValue(ctx, tagsKey{}, &tags)
}

// TagsOf returns the tags that ctx carries, if any.
func TagsOf(ctx context.Context) Tags {
	if tags, ok := ctx.Value(tagsKey{}).(*Tags); ok {
		return *tags
	}
	return Tags{}
}

// SetRequestID gives a task that has no request ID one that its payload holds.
// Call it before the handler shares its context with other goroutines.
func SetRequestID(ctx context.Context, id string) {
	if tags, ok := ctx.Value(tagsKey{}).(*Tags); ok && tags.RequestID == "" {
		tags.RequestID = ParseTags(id, "", "").RequestID
	}
}

var traceParent = regexp.MustCompile(`^([0-9a-f]{2})-([0-9a-f]{32})-([0-9a-f]{16})-[0-9a-f]{2}(-.*)?$`)

// isTraceParent follows W3C Trace Context: no ID is all zeros, there is no
// version ff, and only a version after 00 may have more fields.
func isTraceParent(text string) bool {
	if text == "" || !isPlain(text, 512) {
		return false
	}
	fields := traceParent.FindStringSubmatch(text)
	if fields == nil {
		return false
	}
	version, trace, span, more := fields[1], fields[2], fields[3], fields[4]
	if version == "ff" || version == "00" && more != "" {
		return false
	}
	return strings.Trim(trace, "0") != "" && strings.Trim(span, "0") != ""
}

// ParseTags makes Tags of values from outside, and drops those that are malformed.
func ParseTags(requestID, parent, state string) (tags Tags) {
	if isPlain(requestID, 128) {
		tags.RequestID = requestID
	}
	if isTraceParent(parent) {
		tags.TraceParent = parent
		if isPlain(state, 512) {
			tags.TraceState = state
		}
	}
	return tags
}

// FromHeaders reads what [Tags.Headers] wrote.
func FromHeaders(headers map[string]string) Tags {
	return ParseTags(headers["request_id"], headers["traceparent"], headers["tracestate"])
}

// Headers yields the tags that a task inherits, by their header names.
func (t Tags) Headers(yield func(name, value string) bool) {
	for _, h := range [...][2]string{{"request_id", t.RequestID}, {"traceparent", t.TraceParent}, {"tracestate", t.TraceState}} {
		if h[1] != "" && !yield(h[0], strings.ToValidUTF8(h[1], "?")) {
			return
		}
	}
}

func (t Tags) traceID() string {
	_, rest, _ := strings.Cut(t.TraceParent, "-")
	id, _, _ := strings.Cut(rest, "-")
	return id
}

func isPlain(text string, limit int) bool {
	return len(text) <= limit && !strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' })
}
