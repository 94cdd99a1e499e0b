package strictjson

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
)

// DecodeStored reads a value that another build may have written. Its type may have gained
// fields since, or lost some. One that has done both in one object is taken to have renamed
// a field, and is an error: the value would be dropped without a word.
func DecodeStored[T any](text []byte) (T, error) {
	var exact, value, zero T
	if string(text) == "null" && !hasNull(reflect.TypeFor[T]()) {
		return zero, errors.New("it cannot be a JSON null")
	}
	if Decode(text, &exact, true) == nil {
		return exact, nil
	}
	if err := Decode(text, &value, false); err != nil {
		return zero, err
	}
	kept, err := json.Marshal(&value)
	if err != nil {
		return zero, err
	}
	var before, after any
	if err := Decode(text, &before, false); err != nil {
		return zero, err
	}
	if err := Decode(kept, &after, false); err != nil {
		return zero, err
	}
	if err := findRename(before, after); err != nil {
		return zero, err
	}
	return value, nil
}

// hasNull reports whether a value of a type may be encoded as null.
func hasNull(t reflect.Type) bool {
	nilable := []reflect.Kind{reflect.Pointer, reflect.Slice, reflect.Map, reflect.Interface}
	return slices.Contains(nilable, t.Kind()) || reflect.PointerTo(t).Implements(reflect.TypeFor[json.Marshaler]())
}

// findRename compares what was stored with what its type has kept of it.
func findRename(stored, kept any) error {
	switch stored := stored.(type) {
	case []any:
		kept, _ := kept.([]any)
		for i := range min(len(stored), len(kept)) {
			if err := findRename(stored[i], kept[i]); err != nil {
				return err
			}
		}
	case map[string]any:
		if kept, ok := kept.(map[string]any); ok {
			return findRenamedField(stored, kept)
		}
	}
	return nil
}

func findRenamedField(stored, kept map[string]any) error {
	dropped, added := firstMissing(stored, kept), firstMissing(kept, stored)
	switch {
	case dropped != "" && added != "":
		return fmt.Errorf("it has the field %q, and no field %q", dropped, added)
	case dropped != "" && len(kept) == 0:
		return fmt.Errorf("it has the field %q, and none that the type knows", dropped)
	}
	for name, value := range stored {
		if err := findRename(value, kept[name]); err != nil {
			return err
		}
	}
	return nil
}

// firstMissing returns a field of one object that the other lacks. As in package json, case is no matter.
func firstMissing(of, in map[string]any) string {
	has := map[string]bool{}
	for name := range in {
		has[strings.ToLower(name)] = true
	}
	for _, name := range slices.Sorted(maps.Keys(of)) {
		if !has[strings.ToLower(name)] {
			return name
		}
	}
	return ""
}
