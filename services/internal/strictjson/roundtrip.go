package strictjson

import (
	"encoding"
	"encoding/json"
	"reflect"
	"slices"
	"time"
)

// ownForms are the interfaces by which a type decides on its JSON itself.
var ownForms = []reflect.Type{
	reflect.TypeFor[json.Marshaler](),
	reflect.TypeFor[json.Unmarshaler](),
	reflect.TypeFor[encoding.TextMarshaler](),
	reflect.TypeFor[encoding.TextUnmarshaler](),
}

// RoundTrips reports whether the JSON of every value of a struct type is certain
// to decode into that type again. In doubt it reports false.
func RoundTrips(t reflect.Type) bool { return t.Kind() == reflect.Struct && isPlain(t, nil) }

// isPlain takes the types that t is within, as a recursive one may nest too deep to decode.
func isPlain(t reflect.Type, within []reflect.Type) bool {
	if t == reflect.TypeFor[time.Time]() {
		return true
	}
	if slices.Contains(within, t) || slices.ContainsFunc(ownForms, reflect.PointerTo(t).Implements) {
		return false
	}
	within = append(within, t)
	switch t.Kind() {
	case reflect.Interface:
		return false
	case reflect.Pointer, reflect.Slice, reflect.Array:
		return isPlain(t.Elem(), within)
	case reflect.Map:
		return isPlain(t.Key(), within) && isPlain(t.Elem(), within)
	case reflect.Struct:
		for field := range t.Fields() {
			if field.Anonymous || !isPlain(field.Type, within) {
				return false
			}
		}
	}
	return true
}
