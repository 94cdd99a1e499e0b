package jobstore

import (
	"context"
	"sync"
	"time"

	"github.com/lib/pq"
)

const (
	// firstProgressAfter spares a quick job all writes but the one at its end.
	firstProgressAfter = 100 * time.Millisecond
	progressEvery      = 500 * time.Millisecond
)

var storeProgressSQL = statement("store_progress")

// JobProgress is how far a job has come. Package jobs documents it.
type JobProgress struct {
	Done  int64 `json:"done"`
	Total int64 `json:"total"`
}

// Scan reads an array of the two numbers, or NULL.
func (p *JobProgress) Scan(column any) error {
	var pair pq.Int64Array
	err := pair.Scan(column)
	*p = JobProgress{}
	if len(pair) == 2 {
		*p = JobProgress{Done: pair[0], Total: pair[1]}
	}
	return err
}

// runProgress is what a run has reported.
type runProgress struct {
	writing sync.Mutex // keeps the writes in order; it is taken before mu

	mu     sync.Mutex
	latest JobProgress
	unsent bool
	timer  *time.Timer // set while a write is due or under way
	ended  bool
}

// SetProgress notes the run's progress, and has it stored soon.
func (c *Claim) SetProgress(progress JobProgress) {
	p := &c.progress
	p.mu.Lock()
	defer p.mu.Unlock()
	p.latest = progress
	p.unsent = true
	if p.timer == nil && !p.ended {
		p.timer = time.AfterFunc(firstProgressAfter, c.progressTick)
	}
}

// progressTick goes on for as long as each tick has something to store.
func (c *Claim) progressTick() {
	tried := c.storeProgress()
	p := &c.progress
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.ended && (tried || p.unsent) {
		p.timer.Reset(progressEvery)
	} else {
		p.timer = nil
	}
}

// EndProgress ends the run's reports. With flush it returns once the last is
// stored, so that whoever sees the outcome sees that too.
func (c *Claim) EndProgress(flush bool) {
	p := &c.progress
	p.mu.Lock()
	p.ended = true
	timer := p.timer
	p.mu.Unlock()
	if timer == nil {
		return
	}
	timer.Stop()
	if flush {
		c.storeProgress()
	}
}

// storeProgress reports whether there was anything to store. What fails is left for the next call.
func (c *Claim) storeProgress() (tried bool) {
	p := &c.progress
	p.writing.Lock()
	defer p.writing.Unlock()
	p.mu.Lock()
	latest, unsent := p.latest, p.unsent
	p.unsent = false
	p.mu.Unlock()
	if !unsent {
		return false
	}
	if err := c.store.progressWrites.Do(context.Background(), progressWrite{c.Ref, latest}); err != nil {
		p.mu.Lock()
		p.unsent = true
		p.mu.Unlock()
	}
	return true
}

type progressWrite struct {
	claim    Ref
	progress JobProgress
}

func (progressWrite) size() int { return 0 } // the batch's limit on items comes first

func (s *Store) flushProgress(writes []progressWrite) error {
	var ids pq.StringArray
	var numbers, done, totals pq.Int64Array
	for _, write := range writes {
		ids = append(ids, write.claim.ID)
		numbers = append(numbers, write.claim.Number)
		done = append(done, write.progress.Done)
		totals = append(totals, write.progress.Total)
	}
	ctx, cancel := context.WithTimeout(context.Background(), queryTimeout)
	defer cancel()
	_, err := s.pool.Own.ExecContext(ctx, storeProgressSQL, ids, numbers, done, totals)
	return err
}
