package console

import (
	"fmt"
	"time"

	"github.com/lastcall/lastcall/services/internal/history"
)

// The chart has two strips, each to its own scale, as failures would vanish beside completions.
// Its measures are percentages of a strip.
const (
	chartMinutes = 60
	minuteWidth  = 100.0 / chartMinutes
	thinnestBar  = 3.0 // so that one failure shows
	labelWidth   = 18.0
	namedDeploys = 5
)

type chart struct {
	Total                 history.Runs
	Completions, Failures strip
	Deploys               []deployMark
}

type strip struct {
	Peak int // runs in a minute
	Bars []bar
}

type bar struct {
	Class, Title        string
	X, Y, Width, Height percent
}

type deployMark struct {
	history.Deploy
	X        percent
	Labelled bool // the next leaves room for its label
	Leftward bool // its label would pass the edge
}

type percent float64

func (p percent) String() string { return fmt.Sprintf("%.2f%%", float64(p)) }

func newChart(activity history.Activity, since time.Time) chart {
	x := func(t time.Time) percent { return percent(t.Sub(since).Minutes() * minuteWidth) }
	var c chart
	for _, m := range activity.Minutes {
		c.Total.Add(m.Runs)
		c.Completions.Peak = max(c.Completions.Peak, m.Completed)
		c.Failures.Peak = max(c.Failures.Peak, m.WillRetry+m.Failed)
	}
	for _, m := range activity.Minutes {
		title := fmt.Sprintf("%s: %s completed, %s to be retried, %s failed for good",
			m.Start.UTC().Format("15:04 UTC"), number(m.Completed), number(m.WillRetry), number(m.Failed))
		c.Completions.add(bar{Class: "completed", Title: title, X: x(m.Start)}, m.Completed)
		if m.WillRetry > 0 { // behind the other, and so on top of it
			c.Failures.add(bar{Class: "will-retry", Title: title, X: x(m.Start)}, m.WillRetry+m.Failed)
		}
		c.Failures.add(bar{Class: "failed", Title: title, X: x(m.Start)}, m.Failed)
	}
	for i, d := range activity.Deploys {
		mark := deployMark{Deploy: d, X: min(x(d.At), 100), Labelled: true}
		mark.Leftward = mark.X > 100-labelWidth
		if i > 0 && mark.X-c.Deploys[i-1].X < 2*labelWidth {
			c.Deploys[i-1].Labelled = !mark.Leftward && mark.X-c.Deploys[i-1].X >= labelWidth
		}
		c.Deploys = append(c.Deploys, mark)
	}
	return c
}

func (s *strip) add(b bar, runs int) {
	if runs == 0 {
		return
	}
	b.Width = minuteWidth * 0.8
	b.Height = max(100*percent(runs)/percent(s.Peak), thinnestBar)
	b.Y = 100 - b.Height
	s.Bars = append(s.Bars, b)
}

// LatestDeploys are those that the chart names below it.
func (c chart) LatestDeploys() []deployMark { return c.Deploys[max(len(c.Deploys)-namedDeploys, 0):] }
