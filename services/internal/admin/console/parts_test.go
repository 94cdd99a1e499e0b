package console

import (
	"net/url"
	"testing"
)

func TestASearchThatFindsNothingGoesOnUpToALimit(t *testing.T) {
	query := url.Values{"tenant": {"acme"}}
	pages := 0
	for goOn := true; goOn && pages < 100; pages++ {
		p := pagingOf("/jobs", query, "cursor")
		p.cutShort(query, mostSearched/4, 0)
		next, err := url.Parse(p.Next)
		if err != nil {
			t.Fatal(err)
		}
		query = next.Query()
		goOn = p.GoOn
	}
	if pages != 4 || query.Encode() != "after=cursor&tenant=acme" {
		t.Errorf("after %d pages the next is %s", pages, query.Encode())
	}

	p := pagingOf("/jobs", query, "cursor")
	p.cutShort(query, 10, 1)
	if p.GoOn {
		t.Error("it goes on past what it has found")
	}
}
