package console

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func newReadings(t *testing.T) (*readings, func(func(context.Context) (int32, error)) reading[int32]) {
	all := &readings{ctx: t.Context(), timeout: 3 * time.Second, byKey: map[string]*sharedReading{}}
	return all, func(ask func(context.Context) (int32, error)) reading[int32] {
		return read(&look{Request: httptest.NewRequest(http.MethodGet, "/", nil), readings: all}, postgres, "key", ask)
	}
}

func TestTenOpenPagesShareTheirQueries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		all, look := newReadings(t)
		var queries atomic.Int32
		query := func(ctx context.Context) (int32, error) {
			time.Sleep(300 * time.Millisecond)
			return queries.Add(1), ctx.Err()
		}
		var pages sync.WaitGroup
		for i := range 10 {
			pages.Go(func() {
				time.Sleep(time.Duration(i) * 200 * time.Millisecond)
				for range 30 { // a minute
					if r := look(query); r.Err != nil || r.Value == 0 {
						t.Error(r)
					}
					time.Sleep(2 * time.Second)
				}
			})
		}
		pages.Wait()
		if n := queries.Load(); n < 15 || n > 22 {
			t.Errorf("%d queries, where about 20 would take a tenth of the time", n)
		}

		before := look(query).Value
		all.forget()
		if after := look(query).Value; after == before {
			t.Error("what was read before an action is shown after it")
		}
	})
}

func TestAServerThatHangsIsAskedOnceAndHoldsUpNoPage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, look := newReadings(t)
		var queries atomic.Int32
		thaw := make(chan struct{})
		defer close(thaw)
		for range 3 {
			r := look(func(context.Context) (int32, error) {
				queries.Add(1)
				<-thaw
				return 1, nil
			})
			if !errors.Is(r.Err, errNoAnswer) || queries.Load() != 1 {
				t.Error(r, queries.Load())
			}
		}
	})
}
