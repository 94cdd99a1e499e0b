package model

import (
	"fmt"
	"slices"
	"time"

	"github.com/lastcall/lastcall/services/jobs"
)

var (
	queues = []string{"red", "green", "blue"}
	types  = []string{"x", "y"}
)

// A key is a limit, or with a span a rate.
type key struct {
	name    string
	maximum int
	span    time.Duration
}

// terms are the options of a job that decide when it may start.
type terms struct {
	queue, jobType        string
	tenant, order, unique string
	limits, rates         []key
}

func (t terms) options() []jobs.Option {
	options := []jobs.Option{jobs.Queue(t.queue), jobs.Tenant(t.tenant)}
	for _, limit := range t.limits {
		options = append(options, jobs.Limit(limit.name, limit.maximum))
	}
	for _, rate := range t.rates {
		options = append(options, jobs.Rate(rate.name, rate.maximum, rate.span))
	}
	if t.order != "" {
		options = append(options, jobs.InOrder(t.order))
	}
	if t.unique != "" {
		options = append(options, jobs.Unique(t.unique))
	}
	return options
}

// A world is the keys of one play.
type world struct {
	limits, rates   []key
	orders, tenants int
	mixed           int     // the percentage of keys that get another maximum than their usual one
	common          []terms // many jobs have these, and so form long lines
	unique          []terms // one for each unique key, as a replacement keeps the first job's terms
}

func newWorld(d dice) world {
	w := world{orders: pick(d, 2, 5, 12), tenants: pick(d, 1, 3, 20), mixed: pick(d, 0, 10, 40)}
	for n := range pick(d, 2, 4, 10) {
		w.limits = append(w.limits, key{name: fmt.Sprint("limit", n), maximum: pick(d, 1, 2, 2, 3, 5)})
	}
	for n := range 3 {
		span := pick(d, 600*time.Millisecond, time.Second)
		w.rates = append(w.rates, key{name: fmt.Sprint("rate", n), maximum: pick(d, 4, 6), span: span})
	}
	for range 15 {
		w.common = append(w.common, w.freshTerms(d))
	}
	for n := range 6 {
		t := w.freshTerms(d)
		t.unique = fmt.Sprint("unique", n)
		w.unique = append(w.unique, t)
	}
	return w
}

func (w world) terms(d dice) terms {
	if d.percent(50) {
		return pick(d, w.common...)
	}
	return w.freshTerms(d)
}

// crowd returns more jobs than one rate or limit has room for. Some have a second key, and so
// may be unable to use the room that they are offered. A limit is the crowd's own, so that no
// later job makes up for a wake-up that was lost.
func (w world) crowd(d dice) (all []terms) {
	t := terms{limits: []key{{name: fmt.Sprint("crowd", d.Uint32()), maximum: 1}}}
	if d.percent(35) {
		t = terms{rates: []key{pick(d, w.rates...)}}
	}
	spread := d.percent(30) // over queues and types
	for n := range 9 {
		if n == 0 || spread {
			t.queue = pick(d, queues...)
			t.jobType = pick(d, types...)
		}
		member := t
		member.tenant = fmt.Sprint("tenant", d.IntN(w.tenants))
		member.limits = slices.Concat(t.limits, w.some(d, w.limits, d.IntN(2)))
		all = append(all, member)
	}
	return all
}

func (w world) freshTerms(d dice) terms {
	t := terms{queue: pick(d, queues...), jobType: pick(d, types...)}
	if d.percent(50) {
		t.tenant = fmt.Sprint("tenant", d.IntN(w.tenants))
	}
	if d.percent(30) {
		t.order = fmt.Sprint("order", d.IntN(w.orders))
	}
	t.limits = w.some(d, w.limits, pick(d, 0, 0, 1, 1, 2))
	if d.percent(6) {
		t.rates = w.some(d, w.rates, pick(d, 1, 1, 2))
	}
	return t
}

func (w world) some(d dice, from []key, n int) (keys []key) {
	for _, i := range d.Perm(len(from))[:n] {
		k := from[i]
		if d.percent(w.mixed) {
			k.maximum = max(1, k.maximum+pick(d, -1, 1, 2))
		}
		keys = append(keys, k)
	}
	return keys
}
