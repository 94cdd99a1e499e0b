package model

import (
	"fmt"
	"slices"
)

const (
	fairQueue = "fair" // no other act uses it
	fairSteps = 24

	// fairLead is how many jobs one tenant may start while another waits to start one. A round
	// gives it one, and a tenant that has just come may miss its place in the first.
	fairLead = 2
)

// contest has tenants compete for the slots of one worker, or for one limit. Places come
// free one at a time, and the worker is waited for, so its speed has no say in who is next.
func (p *play) contest() {
	p.setMood(stillAndKind)
	c := client{play: p, dice: p.dice, punctual: true}
	shared := terms{queue: fairQueue, jobType: pick(p.dice, types...)}
	slots := pick(p.dice, 1, 2, 5)
	if p.dice.percent(40) {
		shared.limits = []key{{name: "contested", maximum: 1}}
		slots = 100
	}
	names := p.dice.Perm(2 + p.dice.IntN(4))
	c.submitFor(names[0], shared, 2*fairSteps)
	w := p.fleet.hire([]string{fairQueue}, types, slots)
	p.fleet.workers = append(p.fleet.workers, w)
	w.awaitReady()
	p.awaitCalm()

	var first int
	p.locked(func() { first = len(p.runs) })
	cameAt := map[string]int{tenantName(names[0]): first}
	for step := range fairSteps {
		if n := 1 + step/2; step%2 == 0 && n < len(names) {
			c.submitFor(names[n], shared, pick(p.dice, 1, 4, fairSteps))
			p.locked(func() { cameAt[tenantName(names[n])] = len(p.runs) })
		}
		p.endAnyRun(p.dice)
		p.awaitCalm()
	}
	p.await("the claims are counted", func(rows []row) []string {
		p.locked(func() { p.auditTurns(cameAt, fairLead+p.claimsInVain(rows)) })
		return nil
	})
}

func tenantName(n int) string { return fmt.Sprint("rival", n) }

// submitFor puts a tenant's jobs in one line, or each in a line of its own.
func (c client) submitFor(tenant int, t terms, jobs int) {
	t.tenant = tenantName(tenant)
	all := slices.Repeat([]terms{t}, jobs)
	if c.dice.percent(50) {
		for n := range all {
			all[n].order = fmt.Sprint(t.tenant, "/", n)
		}
	}
	c.submit(nil, all...)
}

// claimsInVain counts those that a slow worker gave back. Each may have cost a tenant its turn.
func (l *ledger) claimsInVain(rows []row) (claims int) {
	for _, r := range rows {
		if j := l.jobs[r.ID]; j.queue == fairQueue {
			claims += r.Claims - len(j.runs)
		}
	}
	return claims
}

// auditTurns follows each tenant from the run at which it came, until it has no job waiting.
func (l *ledger) auditTurns(cameAt map[string]int, lead int) {
	for tenant, first := range cameAt {
		waiting := map[*job]bool{}
		for _, id := range l.ids {
			if j := l.jobs[id]; j.tenant == tenant && (len(j.runs) == 0 || slices.Index(l.runs, j.runs[0]) >= first) {
				waiting[j] = true
			}
		}
		passedBy := map[string]int{}
		for _, r := range l.runs[first:] {
			if r.job.tenant == tenant {
				delete(waiting, r.job)
				clear(passedBy)
				continue
			}
			passedBy[r.job.tenant]++
			if len(waiting) > 0 && passedBy[r.job.tenant] > lead {
				l.fault("%s started %d jobs while %s waited, the last being: %s", r.job.tenant, lead+1, tenant, l.story(r.job))
				break
			}
		}
	}
}
