package queue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"iter"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	defaultPage, maxPage = 50, 200
	maxGroups            = 100

	// A search reads so many tasks in one call. It begins no further call after findPatience.
	stretchSize  = 1000
	findPatience = 40 * time.Millisecond
)

var listTasksScript = redis.NewScript(source("list_tasks"))

// ErrBadMatch is an operator's mistake in a filter or an action.
var ErrBadMatch = errors.New("invalid task filter")

// A TaskMatch is an operator's filter. It needs a queue and a state.
type TaskMatch struct {
	Queue string
	State TaskState
	Type  string
	Error string // part of the last error, in any case
	Kind  string // that of a [TaskGroup]
}

// Check returns an [ErrBadMatch] if m makes no sense.
func (m TaskMatch) Check() error {
	_, badKind := strconv.ParseUint(m.Kind, 16, 64)
	switch {
	case m.Queue == "":
		return fmt.Errorf("%w: it needs a queue", ErrBadMatch)
	case asynqStates[m.State] == "":
		return fmt.Errorf("%w: status must be waiting, scheduled, retrying, running, failed or completed", ErrBadMatch)
	case m.Kind != "" && badKind != nil:
		return fmt.Errorf("%w: kind must be that of a group of failures", ErrBadMatch)
	}
	return nil
}

// Values returns m as a URL's query.
func (m TaskMatch) Values() url.Values {
	query := url.Values{"queue": {m.Queue}, "status": {string(m.State)}, "type": {m.Type}, "error": {m.Error}, "kind": {m.Kind}}
	maps.DeleteFunc(query, func(_ string, values []string) bool { return values[0] == "" })
	return query
}

// String describes the tasks, as in `failed tasks in queue "default"`.
func (m TaskMatch) String() string {
	text := fmt.Sprintf("%s tasks in queue %q", m.State, m.Queue)
	if m.Type != "" {
		text += fmt.Sprintf(" of type %q", m.Type)
	}
	if m.Error != "" {
		text += fmt.Sprintf(" with %q in the last error", m.Error)
	}
	if m.Kind != "" {
		text += " with an error of kind " + m.Kind
	}
	return text
}

func (m TaskMatch) matches(t Task) bool {
	return (m.Type == "" || m.Type == t.Type) &&
		(m.Error == "" || strings.Contains(strings.ToLower(t.LastError), strings.ToLower(m.Error))) &&
		(m.Kind == "" || m.Kind == errorKind(t.LastError))
}

// particulars is the expression of lastcall_error_kind, which does this for jobs.
var particulars = regexp.MustCompile(
	`((?:status|code|HTTP|answered|returned|SQLSTATE)(?:: | |=)[A-Z]{0,2}\d\w{2,4}|[1-5]\d\d [A-Z])|[\w.+-]*[\d@][\w@.+-]*`)

// errorKind is the same for errors that begin alike, but for mail addresses and words with a digit.
func errorKind(text string) string {
	line, _, _ := strings.Cut(strings.TrimLeft(text[:min(len(text), 300)], " \t\r\n"), "\n")
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(particulars.ReplaceAllString(line, "$1"))) // a hash never fails
	return fmt.Sprintf("%016x", hash.Sum64())
}

// A TaskPage is a stretch of the tasks that match.
type TaskPage struct {
	Tasks   []Task
	Next    string // where to go on; empty at the end
	InState int    // all tasks in that queue and state

	// Partial is set if time ran out before the page was full. It may even be empty, and more may match.
	Partial  bool
	Searched int
}

// FindTasks returns the tasks that match, after the Next of an earlier page. Of the failed and completed
// the latest is first, and of the others the next. A page is a stretch of places, so tasks that come
// or go in between shift it.
func (c *Client) FindTasks(ctx context.Context, m TaskMatch, after string, limit int) (TaskPage, error) {
	start, badStart := strconv.ParseUint(cmp.Or(after, "0"), 10, 31)
	switch err := m.Check(); {
	case err != nil:
		return TaskPage{}, err
	case badStart != nil:
		return TaskPage{}, fmt.Errorf("%w: after must be the next of an earlier page", ErrBadMatch)
	case limit < 0 || limit > maxPage:
		return TaskPage{}, fmt.Errorf("%w: limit must be from 1 to %d", ErrBadMatch, maxPage)
	}
	limit = cmp.Or(limit, defaultPage)
	newest := m.State == TaskFailed || m.State == TaskCompleted

	var page TaskPage
	offset, began := int(start), time.Now()
	for size := limit; ; size = stretchSize {
		tasks, total, err := c.stretch(ctx, m, newest, offset, size)
		if err != nil {
			return TaskPage{}, err
		}
		page.InState = total
		for _, task := range tasks {
			if len(page.Tasks) == limit {
				break
			}
			offset++
			if m.matches(task) {
				page.Tasks = append(page.Tasks, task)
			}
		}
		page.Searched = offset - int(start)
		if offset >= total {
			return page, nil
		}
		isFull := len(page.Tasks) == limit
		if isFull || size == stretchSize && time.Since(began) > findPatience {
			page.Next = strconv.Itoa(offset)
			page.Partial = !isFull
			return page, nil
		}
	}
}

// stretch returns up to count of the tasks in m's queue and state, and how many there are in all.
func (c *Client) stretch(ctx context.Context, m TaskMatch, newest bool, offset, count int) ([]Task, int, error) {
	args := []any{prefixOf(m.Queue), asynqStates[m.State], newest, offset, count}
	reply, err := listTasksScript.Run(ctx, c.redis, nil, args...).StringSlice()
	if err != nil {
		return nil, 0, fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	var tasks []Task
	for fields := range slices.Chunk(reply[1:], 3) {
		tasks = append(tasks, newTask(m.Queue, fields[0], m.State, fields[1], fields[2]))
	}
	total, err := strconv.Atoi(reply[0])
	return tasks, total, err
}

// SelectTasks yields all tasks that match, each once, in batches. It begins with the newest, so workers
// that take tasks from the other end make it miss none.
func (c *Client) SelectTasks(ctx context.Context, m TaskMatch) iter.Seq2[[]SeenTask, error] {
	return func(yield func([]SeenTask, error) bool) {
		selected := map[string]bool{}
		for offset := 0; ; {
			tasks, _, err := c.stretch(ctx, m, true, offset, stretchSize)
			if err != nil {
				yield(nil, err)
				return
			}
			var batch []SeenTask
			for _, task := range tasks {
				if m.matches(task) && !selected[task.ID] {
					selected[task.ID] = true
					batch = append(batch, SeenTask{Queue: m.Queue, ID: task.ID, Seen: task.Seen})
				}
			}
			if len(tasks) == 0 || len(batch) > 0 && !yield(batch, nil) {
				return
			}
			offset += len(tasks)
		}
	}
}

// TaskFailures are the failed tasks of a queue by type and kind of error, the largest group first.
type TaskFailures struct {
	Groups []TaskGroup

	// Partial is set if groups may be missing or larger: only the latest were read, or there are too many groups.
	Partial  bool
	Searched int
}

// A TaskGroup is the failed tasks of a type whose errors differ only in numbers, IDs and mail addresses.
type TaskGroup struct {
	Type, Kind      string
	Error, Task     string // the text and ID of the latest
	Tasks           int
	FirstAt, LastAt time.Time
}

// TaskFailures groups the failed tasks of a queue.
func (c *Client) TaskFailures(ctx context.Context, queue string) (TaskFailures, error) {
	m := TaskMatch{Queue: queue, State: TaskFailed}
	if err := m.Check(); err != nil {
		return TaskFailures{}, err
	}
	var failures TaskFailures
	places := map[[2]string]int{}
	for began := time.Now(); ; {
		tasks, total, err := c.stretch(ctx, m, true, failures.Searched, stretchSize)
		if err != nil {
			return TaskFailures{}, err
		}
		for _, task := range tasks {
			name := [2]string{task.Type, errorKind(task.LastError)}
			if _, known := places[name]; !known {
				places[name] = len(failures.Groups)
				latest := TaskGroup{Type: name[0], Kind: name[1], Error: task.LastError, Task: task.ID, LastAt: task.At}
				failures.Groups = append(failures.Groups, latest)
			}
			group := &failures.Groups[places[name]]
			group.Tasks++
			group.FirstAt = task.At
		}
		failures.Searched += len(tasks)
		failures.Partial = failures.Searched < total
		if !failures.Partial || time.Since(began) > findPatience {
			break
		}
	}
	slices.SortStableFunc(failures.Groups, func(a, b TaskGroup) int { return b.Tasks - a.Tasks })
	if len(failures.Groups) > maxGroups {
		failures.Groups = failures.Groups[:maxGroups]
		failures.Partial = true
	}
	return failures, nil
}
