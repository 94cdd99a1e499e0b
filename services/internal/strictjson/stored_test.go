package strictjson

import "testing"

func TestAStoredValueMayGainOrLoseFieldsButNotBoth(t *testing.T) {
	type pair struct{ A, B int }
	for text, fits := range map[string]bool{
		`{"A":1,"B":2}`: true, `{"A":1}`: true, `{"a":1,"B":2,"C":3}`: true,
		`{"A":1,"C":3}`: false, `{"A":"1"}`: false, `[]`: false,
	} {
		got, err := DecodeStored[map[string][]pair]([]byte(`{"key":[` + text + `]}`))
		if (err == nil) != fits || fits && got["key"][0].A != 1 {
			t.Error(text, got, err)
		}
	}
	type optional struct {
		A int `json:",omitempty"`
	}
	if got, err := DecodeStored[optional]([]byte(`{"C":3}`)); err == nil {
		t.Error(got)
	}
}

func TestAStoredNullFitsOnlyATypeThatHasOne(t *testing.T) {
	if _, err := DecodeStored[int]([]byte("null")); err == nil {
		t.Error("it was taken for 0")
	}
	if _, err := DecodeStored[[]int]([]byte("null")); err != nil {
		t.Error(err)
	}
}
