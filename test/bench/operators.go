package main

import (
	"net/http"
	"strconv"
	"time"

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

func operatorMeasures() (measures []string) {
	for _, requests := range operatorRequests {
		measures = append(measures, requests.measure)
	}
	return append(measures, "retry 100,000 s", "cancel 100,000 s")
}

// operating times what an operator does in an incident, on a very large table.
func operating(b *bench, _ contender) (took []float64) {
	port := rig.Port()
	b.start(ours, "api", "PORT="+strconv.Itoa(port))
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
	for _, verb := range []string{"retry", "cancel"} {
		began := time.Now()
		rig.Must(b, rig.Command(b.env(), b.starter, "jobs", verb, "--type", "rare", "--yes").Run())
		took = append(took, time.Since(began).Seconds())
	}
	return took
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
