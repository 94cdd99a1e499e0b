package main

import (
	"context"
	"math/rand/v2"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/lastcall/lastcall/infra/wait"
	"github.com/lastcall/lastcall/test/rig"
)

// The requests of each measure, of which the slowest counts. Most filters match little or nothing.
var operatorRequests = []struct {
	measure, route string
	queries        []string
}{
	{"slowest list ms", "/jobs/search?", []string{
		"", "status=failed", "status=waiting", "status=running", "status=retrying", "status=completed&type=type+3",
		"tenant=nobody", "key=none", "error=none", "status=failed&error=none", "status=waiting&key=none",
		"status=failed&blocks=order", "status=failed&type=rare", "limit=200",
	}},
	{"slowest count ms", "/jobs/counts?", []string{"", "type=broken", "tenant=nobody", "key=none", "error=none"}},
	{"slowest grouping ms", "/jobs/failures?", []string{"", "type=rare", "tenant=nobody", "error=none"}},
}

var consolePages = []string{
	"/", "/jobs", "/jobs?status=failed", "/jobs?status=waiting&tenant=nobody", "/jobs?status=completed&type=type+3",
	"/failures", "/tasks", "/schedules", "/instances", "/shutdowns",
}

func operatorMeasures() (measures []string) {
	for _, requests := range operatorRequests {
		measures = append(measures, requests.measure)
	}
	return append(measures, "slowest page ms", "retry 100,000 s", "cancel 100,000 s")
}

// operating times what an operator does in an incident, on a very large table.
func operating(b *bench, _ contender) (took []float64) {
	port, admin := rig.Port(), rig.Addr(rig.Port())
	b.start(ours, "api", "PORT="+strconv.Itoa(port), "ADMIN_ADDR="+admin)
	b.addJobs(7_900_000, "", "default", "completed", "0")
	b.addJobs(1_000_000, "broken", "default", "failed", "0")
	b.addJobs(100_000, "rare", "default", "failed", "0")
	b.addJobs(500_000, "unknown", "default", "pending", "0")
	b.addJobs(500_000, "later", "default", "pending", "1 day")

	for _, requests := range operatorRequests {
		slowest := 0.0
		for _, query := range requests.queries {
			slowest = max(slowest, b.timeGet("http://"+rig.Addr(port)+requests.route+query))
		}
		took = append(took, slowest)
	}
	slowest := 0.0
	for _, page := range consolePages {
		time.Sleep(2100 * time.Millisecond) // until the answers that pages share are forgotten
		slowest = max(slowest, b.timeGet("http://"+admin+page))
	}
	took = append(took, slowest)
	for _, verb := range []string{"retry", "cancel"} {
		began := time.Now()
		rig.Must(b, rig.Command(b.env(), b.starter, "jobs", verb, "--type", "rare", "--yes").Run())
		took = append(took, time.Since(began).Seconds())
	}
	return took
}

// openConsoles keeps each of ten pages refreshing as a browser would, until it is told to stop.
func (b *bench) openConsoles(admin string) (stop func()) {
	ctx, cancel := context.WithCancel(background)
	var browsers sync.WaitGroup
	for _, page := range consolePages {
		browsers.Go(func() {
			for rest := rand.N(2 * time.Second); wait.For(ctx, rest); rest = 2 * time.Second {
				b.timeGet("http://" + admin + page)
			}
		})
	}
	return func() {
		cancel()
		browsers.Wait()
	}
}

func (b *bench) timeGet(url string) float64 {
	request, err := http.NewRequest(http.MethodGet, url, nil)
	rig.Must(b, err)
	request.Header.Set("Authorization", "Bearer "+token)
	began := time.Now()
	response, err := http.DefaultClient.Do(request)
	rig.Must(b, err)
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		b.Fatal(url, response.Status)
	}
	return ms(time.Since(began))
}
