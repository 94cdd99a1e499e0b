package jobsource

import "testing"

func TestAnOlderReadDoesNotUndoAPause(t *testing.T) {
	p := pauses{reading: 2}
	p.note(2, map[string]bool{"mail": true}, nil)
	p.note(1, nil, nil)
	if !p.known()["mail"] {
		t.Error("the pause is forgotten")
	}
}
