package console

import (
	"cmp"
	"context"
	"net/url"
	"regexp"
	"slices"
	"strconv"

	"github.com/lastcall/lastcall/services/internal/jobstore"
)

type jobPage struct {
	Job      reading[jobstore.Detail]
	Gather   jobstore.GatherSummary // the one whose children are listed
	Children reading[[]jobstore.Summary]
	Paging   paging
}

func (c *Console) job(l *look) page {
	id := l.PathValue("id")
	p := jobPage{Job: c.readJob(l, id)}
	if isMissing(p.Job.Err) {
		return missing("jobs", "job", id)
	}
	if len(p.Job.Value.Gathers) > 0 {
		c.readChildren(l, &p)
	}
	return page{template: "job", Section: "jobs", Title: cmp.Or(p.Job.Value.Type, "Job"), Data: p}
}

func (c *Console) readJob(l *look, id string) reading[jobstore.Detail] {
	return read(l, postgres, "job "+id, func(ctx context.Context) (jobstore.Detail, error) { return c.Jobs.Detail(ctx, id) })
}

// readChildren takes the gather that the address names, or else one that has not ended.
func (c *Console) readChildren(l *look, p *jobPage) {
	job := p.Job.Value
	chosen := slices.IndexFunc(job.Gathers, func(g jobstore.GatherSummary) bool { return g.Name == l.query.Get("gather") })
	if chosen < 0 {
		chosen = slices.IndexFunc(job.Gathers, func(g jobstore.GatherSummary) bool { return g.Ended < g.Total })
	}
	gather := job.Gathers[max(chosen, 0)]
	offset, _ := strconv.Atoi(l.query.Get("after")) // none is the first page
	offset = min(max(offset, 0), gather.Total)

	query := url.Values{"gather": {gather.Name}}
	key := link("children "+job.ID, query, "after", strconv.Itoa(offset))
	p.Gather = gather
	p.Children = read(l, postgres, key, func(ctx context.Context) ([]jobstore.Summary, error) {
		return c.Jobs.Children(ctx, job.ID, gather.Name, offset, pageSize)
	})
	next := ""
	if offset+pageSize < gather.Total {
		next = strconv.Itoa(offset + pageSize)
	}
	query.Set("after", l.query.Get("after"))
	p.Paging = pagingOf(jobLink(job.ID), query, next)
}

func (p jobPage) Rows() []jobRow { return jobRows(p.Children.Value) }

// Buttons are always both, so that neither takes the other's place.
func (p jobPage) Buttons() []button {
	job := p.Job.Value
	return jobButtons(job.ID, job.Type, job.State, job.Seen)
}

// IsDueSomeTime is true of a pending job, unless it waits for its children.
func (p jobPage) IsDueSomeTime() bool {
	return p.Job.Value.Status == jobstore.Pending && !isNever(p.Job.Value.RunAt)
}

var jobIDs = regexp.MustCompile(`^job ([0-9a-f-]{36})`)

// Awaited is the ID of the job that holds this one back, if one does.
func (p jobPage) Awaited() string {
	if match := jobIDs.FindStringSubmatch(p.Job.Value.WaitingFor); match != nil {
		return match[1]
	}
	return ""
}

// UntoldError is the job's last error, unless its last run that is kept has told of one.
func (p jobPage) UntoldError() string {
	job := p.Job.Value
	if len(job.Runs) > 0 && job.Runs[len(job.Runs)-1].Error != "" {
		return ""
	}
	return job.LastError
}

func (c *Console) actOnJob(verb jobstore.Verb, past string) action {
	return func(ctx context.Context, query url.Values) outcome {
		id := query.Get("id")
		job, err := c.Jobs.Act(ctx, verb, id, query.Get("seen"))
		if err != nil {
			return failed(err, postgres).linking("See the job", jobLink(id))
		}
		return done("%s the %s job.", past, job.Type).linking(job.ID, jobLink(job.ID))
	}
}
