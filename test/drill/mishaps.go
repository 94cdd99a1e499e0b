package main

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"
)

// A mishap is one way to break a fleet. It returns once the part is back.
type mishap struct {
	name string
	do   func()
}

func (f *fleet) mishaps(random *rand.Rand) []mishap {
	outage := func(begin, end func()) func() {
		return func() {
			begin()
			pause(random)
			end()
		}
	}
	return []mishap{
		{"kill-worker", func() { f.kill(2 + random.IntN(2)) }},
		{"kill-api", func() { f.kill(random.IntN(2)) }},
		{"freeze-redis", outage(f.redis.Freeze, f.redis.Thaw)},
		{"restart-redis", outage(f.redis.Down, func() { f.redis.Up() })},
		{"freeze-postgres", outage(f.postgres.Freeze, f.postgres.Thaw)},
		{"restart-postgres", outage(f.postgres.Down, func() { f.postgres.Up() })},
	}
}

func pause(random *rand.Rand) {
	time.Sleep(time.Duration(300+random.IntN(2200)) * time.Millisecond)
}

// find returns the mishap of that name.
func (f *fleet) find(mishaps []mishap, name string) mishap {
	i := slices.IndexFunc(mishaps, func(m mishap) bool { return m.name == name })
	if i < 0 {
		var names []string
		for _, m := range mishaps {
			names = append(names, m.name)
		}
		f.Fatal(fmt.Sprintf("no fault is called %q; there are %s", name, strings.Join(names, ", ")))
	}
	return mishaps[i]
}

// suffer has a mishap happen, and puts the drops from now on down to it.
func (f *fleet) suffer(m mishap) {
	f.lastMishap.Store(&m.name)
	m.do()
}
