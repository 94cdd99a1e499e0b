package main

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/hibiken/asynq"
	"github.com/lib/pq"

	"github.com/lastcall/lastcall/test/rig"
)

const (
	jobEvery    = 10 // requests
	closeEvery  = 3  // requests, where no proxy opens the connections
	maxInFlight = 2000
)

// A tally is the ledger of one phase. An answer is the application's, be it a
// 503; a request that nginx had to answer itself was dropped.
type tally struct {
	sent, answered          int
	tasks, run, twice, lost int // of those accepted
	jobs, jobsLost          int
	accepted                []acceptance // of jobs
	keyed                   int          // of those
	overLimit, outOfOrder   int          // runs
	rows, counter           int          // since the start
	settled                 time.Duration
	drops                   map[string]int // by what the client got, and after which mishap
	refused                 int            // of those dropped
	waits                   []time.Duration
}

func (t tally) printDrops() {
	for _, cause := range slices.Sorted(maps.Keys(t.drops)) {
		fmt.Fprintf(os.Stderr, "  %d dropped: %s\n", t.drops[cause], cause)
	}
}

func (t tally) String() string {
	jobs := "-\t-\t-\t-\t-\t-"
	if t.jobs > 0 {
		jobs = fmt.Sprintf("%d\t%d\t%d of %d\t%s", t.jobs, t.jobsLost, t.counter, t.rows, t.keysRow())
	}
	return fmt.Sprintf("%d\t%d\t%d\t%d\t%d\t%d\t%d\t%s\t%v\t",
		t.sent, t.answered, t.sent-t.answered, t.tasks, t.run, t.twice, t.lost, jobs, t.settled.Round(time.Second))
}

func (f *fleet) run(p phase) (t tally) {
	t.drops = map[string]int{}
	f.lastMishap.Store(new("no fault"))
	stop := make(chan struct{})
	go func() {
		defer close(stop)
		p.do()
	}()
	tasks, jobs := f.load(&t, p.jobsOnly, stop)

	// Long enough for stock asynq to recover the tasks of a killed worker.
	ended := time.Now()
	rig.Within(200*time.Second, f.idle)
	t.settled = time.Since(ended)

	text, err := os.ReadFile(f.ledger)
	rig.Must(f, err)
	runs := map[string]int{}
	for id := range strings.FieldsSeq(string(text)) {
		runs[id]++
	}
	for _, id := range tasks {
		t.run += min(runs[strconv.Itoa(id)], 1)
		t.twice += min(runs[strconv.Itoa(id)]/2, 1)
	}
	t.tasks, t.lost, t.jobs = len(tasks), len(tasks)-t.run, len(jobs)
	if f.hasJobs {
		rig.Must(f, f.postgres.DB.QueryRow(`SELECT (SELECT n FROM counter), (SELECT count(*) FROM lastcall_jobs),
			(SELECT count(*) FROM (SELECT unnest($1::text[]) EXCEPT SELECT payload::text FROM lastcall_jobs WHERE status = 'completed') lost)`,
			pq.Array(jobs)).Scan(&t.counter, &t.rows, &t.jobsLost))
		f.auditKeys(&t)
	}
	return t
}

// load sends requests at a steady rate, whatever becomes of earlier ones, and
// never repeats one. It returns the numbers of the tasks and jobs accepted.
func (f *fleet) load(t *tally, jobsOnly bool, stop <-chan struct{}) (tasks, jobs []int) {
	client := &http.Client{Timeout: 30 * time.Second, Transport: &http.Transport{MaxIdleConnsPerHost: maxInFlight}}
	defer client.CloseIdleConnections()
	var mu sync.Mutex
	var all sync.WaitGroup
	slots := make(chan struct{}, maxInFlight)
	send := func(path string, id int, accepted *[]int) {
		defer func() { <-slots }()
		began := time.Now()
		status, err := f.post(client, path, id)
		took := time.Since(began)
		mu.Lock()
		defer mu.Unlock()
		t.sent++
		t.waits = append(t.waits, took)
		if errors.Is(err, syscall.ECONNREFUSED) {
			t.refused++
		}
		if status == http.StatusOK || status == http.StatusServiceUnavailable {
			t.answered++
		} else {
			t.drops[fmt.Sprintf("status %d for %s after %s", status, path, *f.lastMishap.Load())]++
		}
		if status == http.StatusOK {
			*accepted = append(*accepted, id)
		}
		if status == http.StatusOK && accepted == &jobs {
			t.accepted = append(t.accepted, acceptance{job: id, lastSent: int(f.lastID.Load())})
		}
	}

	for next := time.Now(); ; next = next.Add(time.Second / time.Duration(*rate)) {
		select {
		case <-stop:
			all.Wait()
			return tasks, jobs
		case <-time.After(time.Until(next)):
		}
		id := int(f.lastID.Add(1))
		if f.hasJobs && id%jobEvery == 0 {
			slots <- struct{}{}
			all.Go(func() { send("/job", id, &jobs) })
		} else if !jobsOnly {
			slots <- struct{}{}
			all.Go(func() { send("/task", id, &tasks) })
		}
	}
}

func (f *fleet) post(client *http.Client, path string, id int) (status int, err error) {
	request, err := http.NewRequest(http.MethodPost, fmt.Sprintf("http://%s%s?id=%d", rig.Addr(f.front), path, id), nil)
	if err != nil {
		return 0, err
	}
	request.Close = f.direct && id%closeEvery == 0
	response, err := client.Do(request)
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	if _, err := io.Copy(io.Discard, response.Body); err != nil {
		return 0, err
	}
	return response.StatusCode, nil
}

func (f *fleet) idle() bool {
	q, err := asynq.NewInspectorFromRedisClient(f.redis.Client).GetQueueInfo("default")
	busy := err != nil || q.Size > q.Archived
	if !busy && f.hasJobs {
		err = f.postgres.DB.Get(&busy, "SELECT EXISTS (SELECT FROM lastcall_jobs WHERE status IN ('pending', 'running'))")
	}
	return err == nil && !busy
}
