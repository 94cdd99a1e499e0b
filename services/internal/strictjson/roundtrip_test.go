package strictjson_test

import (
	"encoding/json"
	"errors"
	"reflect"
	"testing"
	"time"

	"github.com/lastcall/lastcall/services/internal/strictjson"
)

type picky string

func (*picky) UnmarshalText([]byte) error { return errors.New("no") }

type hidden struct{ Name string }

type chain struct{ Next *chain }

func TestOnlyTypesThatAlwaysDecodeAgainRoundTrip(t *testing.T) {
	var deep *chain
	for range 10_001 {
		deep = &chain{deep}
	}
	type plain struct {
		Name   string
		At     *time.Time
		Counts map[int][]float64
	}
	for _, value := range []any{
		plain{"a", new(time.Now()), map[int][]float64{1: {2}}},
		struct{ Kinds []picky }{[]picky{"a"}},
		struct{ Kinds map[picky]int }{map[picky]int{"a": 1}},
		struct{ Err error }{errors.New("a")},
		struct{ *hidden }{&hidden{"a"}},
		*deep,
	} {
		text, err := json.Marshal(value)
		if err != nil {
			t.Fatal(err)
		}
		kind := reflect.TypeOf(value)
		err = strictjson.Decode(text, reflect.New(kind).Interface(), true)
		if strictjson.RoundTrips(kind) != (err == nil) {
			t.Errorf("RoundTrips is wrong about %s, whose decoding gives %v", kind, err)
		}
	}
}
