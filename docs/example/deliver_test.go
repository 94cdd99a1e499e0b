package main

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/lastcall/lastcall/services/apptest"
)

// A receiver is a tenant's server, on loopback. It checks each signature.
type receiver struct {
	path string // of its endpoint

	mu     sync.Mutex
	secret string
	bodies []string
	times  []time.Time
}

// newReceiver adds an endpoint. answer gets each request's number, from 1.
func newReceiver(t *testing.T, a *apptest.App, tenant string, answer func(http.ResponseWriter, int)) *receiver {
	t.Helper()
	rc := &receiver{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { answer(w, rc.take(t, r)) }))
	t.Cleanup(server.Close)
	_, added := a.Do("POST /tenants/"+tenant+"/endpoints", `{"url":"`+server.URL+`/?token=hush"}`)
	var e endpoint
	if err := json.Unmarshal([]byte(added), &e); err != nil || e.ID == 0 {
		t.Fatal(added)
	}
	rc.mu.Lock()
	defer rc.mu.Unlock()
	rc.path = fmt.Sprintf("/tenants/%s/endpoints/%d", tenant, e.ID)
	rc.secret = e.Secret
	return rc
}

func (rc *receiver) take(t *testing.T, r *http.Request) int {
	body, _ := io.ReadAll(r.Body)
	rc.mu.Lock()
	defer rc.mu.Unlock()
	mac := hmac.New(sha256.New, []byte(rc.secret))
	mac.Write([]byte(r.Header.Get("Webhook-Id") + "." + r.Header.Get("Webhook-Timestamp") + "." + string(body)))
	if r.Header.Get("Webhook-Signature") != fmt.Sprintf("%x", mac.Sum(nil)) {
		t.Error("a wrong signature on", string(body))
	}
	rc.bodies = append(rc.bodies, string(body))
	rc.times = append(rc.times, time.Now())
	return len(rc.bodies)
}

// await waits until it has had so many requests, and returns their times.
func (rc *receiver) await(t *testing.T, want ...string) []time.Time {
	t.Helper()
	apptest.Eventually(t, fmt.Sprint("it has got ", want), func() bool {
		rc.mu.Lock()
		defer rc.mu.Unlock()
		return len(rc.bodies) >= len(want)
	})
	rc.mu.Lock()
	defer rc.mu.Unlock()
	if !slices.Equal(rc.bodies, want) {
		t.Fatalf("it got %v, not %v", rc.bodies, want)
	}
	return slices.Clone(rc.times)
}

func accept(http.ResponseWriter, int) {}

func publish(t *testing.T, a *apptest.App, tenant, subject string, data ...string) {
	t.Helper()
	for _, d := range data {
		status, answer := a.Do("POST /tenants/"+tenant+"/events", `{"subject":"`+subject+`","data":`+d+`}`)
		if status != http.StatusAccepted {
			t.Fatal(status, answer)
		}
	}
}

func awaitRows(t *testing.T, a *apptest.App, want int, from string) {
	t.Helper()
	apptest.Eventually(t, fmt.Sprint(want, " rows are in ", from), func() bool {
		var n int
		return a.DB.Get(&n, "SELECT count(*) FROM "+from) == nil && n == want
	})
}

func TestAPingArrives(t *testing.T) {
	t.Setenv("ALLOW_LOOPBACK", "true")
	a := apptest.Start(t, setup)
	rc := newReceiver(t, a, "acme", accept)
	if status, answer := a.Do("POST "+rc.path+"/ping", ""); status != http.StatusAccepted {
		t.Fatal(status, answer)
	}
	a.WaitIdle()

	rc.await(t, `{"ping":true}`)
	if status, answer := a.Do("POST /tenants/other/endpoints/1/ping", ""); status != http.StatusNotFound {
		t.Error(status, answer)
	}
}

func TestEventsArriveInOrderThroughAPauseAndARetry(t *testing.T) {
	t.Setenv("ALLOW_LOOPBACK", "true")
	a := apptest.Start(t, setup)
	busy := newReceiver(t, a, "acme", func(w http.ResponseWriter, n int) {
		if n == 1 {
			w.Header().Set("Retry-After", "1")
			w.WriteHeader(http.StatusTooManyRequests)
		}
	})
	paused := newReceiver(t, a, "acme", accept)
	other := newReceiver(t, a, "other", accept)
	began := time.Now()
	a.Do("POST "+paused.path+"/pause", `{"for":"1s"}`)
	publish(t, a, "acme", "order-1", "1", "2", "3")

	if times := busy.await(t, "1", "1", "2", "3"); times[1].Sub(times[0]) < time.Second {
		t.Error("the retry came early:", times)
	}
	if times := paused.await(t, "1", "2", "3"); times[0].Sub(began) < time.Second {
		t.Error("the pause ended early:", times)
	}
	awaitRows(t, a, 6, "receipts")
	awaitRows(t, a, 6, "lastcall_jobs")
	other.await(t)
}

func TestASlowReceiverHoldsUpNobodyElse(t *testing.T) {
	t.Setenv("ALLOW_LOOPBACK", "true")
	a := apptest.Start(t, setup)
	release := make(chan struct{})
	defer close(release)
	slow := newReceiver(t, a, "noisy", func(http.ResponseWriter, int) { <-release })
	for n := range 20 {
		publish(t, a, "noisy", fmt.Sprint("order-", n), "0")
	}
	quiet := newReceiver(t, a, "quiet", accept)
	publish(t, a, "quiet", "order-1", "1")
	quiet.await(t, "1")
	slow.await(t, "0", "0")
}

func TestAnEndpointThatIsGoneIsDisabledUntilItIsEnabled(t *testing.T) {
	t.Setenv("ALLOW_LOOPBACK", "true")
	a := apptest.Start(t, setup)
	published := make(chan struct{})
	gone := newReceiver(t, a, "acme", func(w http.ResponseWriter, _ int) {
		<-published
		w.WriteHeader(http.StatusGone)
	})
	publish(t, a, "acme", "order-1", "1", "2", "3")
	close(published)

	awaitRows(t, a, 3, "lastcall_jobs WHERE status = 'cancelled'")
	awaitRows(t, a, 1, "endpoints WHERE disabled_for = 'the endpoint answered 410'")
	awaitRows(t, a, 1, "lastcall_jobs WHERE type = 'tenant:notify'")
	gone.await(t, "1")

	publish(t, a, "acme", "order-2", "4")
	a.Do("POST "+gone.path+"/enable", "")
	publish(t, a, "acme", "order-2", "5")
	gone.await(t, "1", "5")
}

func TestLoopbackIsRefusedByDefault(t *testing.T) {
	t.Setenv("NOTICE_AFTER", "0s")
	a := apptest.Start(t, setup)
	rc := newReceiver(t, a, "acme", accept)
	publish(t, a, "acme", "order-1", "1")
	awaitRows(t, a, 1, "endpoints WHERE disabled_for LIKE '%not a public address'")
	apptest.Eventually(t, "the tenant is told", func() bool { return strings.Contains(a.Log(), "endpoints are disabled") })
	rc.await(t)
	if strings.Contains(a.Log(), "hush") {
		t.Error("the log has the URL")
	}
}

// These addresses are only classified. Nothing is dialled.
func TestWhichAddressesArePublic(t *testing.T) {
	for address, want := range map[string]bool{
		"203.0.113.7": true, "2001:db8::7": true,
		"127.0.0.1": false, "::1": false, "0.0.0.0": false, "10.0.0.7": false, "169.254.0.7": false,
		"100.64.0.7": false, "fd00::7": false, "64:ff9b::a00:7%1": false,
	} {
		if isPublic(netip.MustParseAddr(address)) != want {
			t.Error(address)
		}
	}
}
