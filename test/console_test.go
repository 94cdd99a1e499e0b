package test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/hibiken/asynq"

	"github.com/lastcall/lastcall/test/rig"
)

// A desk is an app behind a proxy, and a browser on its console. The tests take turns at one.
type desk struct {
	tab
	site        *site
	app         instance
	admin       int
	postgres    rig.Postgres
	redisServer rig.Redis
	broken      atomic.Bool // the proxy cannot reach the app
}

func TestTheConsoleInChromium(t *testing.T) {
	need(t, "chromium")
	d := &desk{site: newSite(t)}
	d.postgres, d.redisServer = d.site.usePostgres(), d.site.useRedis()
	d.app, d.admin = d.site.startWithAdmin("HEALTH_CHECK_TIMEOUT=3s", "WORKER_SHUTDOWN_TIMEOUT=1s")
	d.tab = tab{t, openBrowser(t), "http://operator:" + token + "@" + d.startProxy(t)}
	_, err := chromedp.Call(d.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
		Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: "dark"}},
	})
	rig.Must(t, err)

	for _, test := range []struct {
		name string
		run  func()
	}{
		{"an action applies once, to what the operator saw", d.actsOnce},
		{"a stale page cannot cancel a job that runs", d.refusesWhatIsStale},
		{"an action says what happened, or that it was lost", d.tellsTheOutcome},
		{"all that match are retried after a question", d.retriesAll},
		{"the keyboard outlasts a refresh", d.keepsTheKeyboard},
		{"every page fits a phone, and keeps text as text", d.fitsAPhone},
		{"a page says how old it is, and when contact is lost", d.tellsItsAge},
		{"what is unknown is shown as unknown", d.admitsIgnorance},
		{"a restart behind a proxy leaves no banner", d.outlastsARestart},
	} {
		t.Run(test.name, func(t *testing.T) {
			d.t = t
			d.do(chromedp.EmulateViewport(1200, 900))
			test.run()
		})
	}
}

func (d *desk) startProxy(t *testing.T) (addr string) {
	badGateway := func(w http.ResponseWriter, _ *http.Request, _ error) {
		w.WriteHeader(http.StatusBadGateway)
		fmt.Fprint(w, "<html><body><h1>502 Bad Gateway</h1><hr>nginx</body></html>")
	}
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: rig.Addr(d.admin)})
	proxy.ErrorHandler = badGateway
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if d.broken.Load() {
			badGateway(w, r, nil)
			return
		}
		proxy.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

// addFailed adds a job that has just failed. No worker takes it again, unless it is "endless".
func (d *desk) addFailed(jobType string) (id string) {
	d.t.Helper()
	tx := d.site.db.MustBegin()
	rig.Must(d.t, tx.Get(&id, `INSERT INTO lastcall_jobs (id, type, queue, payload, max_attempts, timeout_ms, run_at)
		VALUES (gen_random_uuid(), $1, 'default', '{}', 1, 3600000, now()) RETURNING id`, jobType))
	tx.MustExec(`UPDATE lastcall_jobs SET status = 'failed', finished_at = clock_timestamp(), last_error = $2 WHERE id = $1`,
		id, "no luck with "+jobType)
	rig.Must(d.t, tx.Commit())
	return id
}

func failedOf(jobType string) string { return "/jobs?status=failed&type=" + url.QueryEscape(jobType) }

// refreshTo has the browser fetch the page once that has the text.
func (d *desk) refreshTo(path, text string) {
	d.t.Helper()
	rig.Until(d.t, path+" has "+text, func() bool { return strings.Contains(do(d.admin, "GET "+path, ""), text) })
	d.refresh()
}

func (d *desk) status(id string) (status string) {
	d.t.Helper()
	rig.Must(d.t, d.site.db.Get(&status, "SELECT status FROM lastcall_jobs WHERE id = $1", id))
	return status
}

func (d *desk) actsOnce() {
	second, first := d.addFailed("once"), d.addFailed("once")
	d.open(failedOf("once"), first)
	cancel := d.pointAt("Cancel once job " + first)

	// A refresh puts no other job under a pointer that rests.
	newest := d.addFailed("once")
	d.refreshTo(failedOf("once"), newest)
	d.shows("#freshness", "Held under the pointer")
	has(d.t, d.text("main"), first, second, "!"+newest)

	// The second click comes when the first has had its full effect, as it does on a fast server.
	d.click(cancel, 1)
	d.shows("#notice", "Cancelled the once job")
	d.until("atRest()")
	d.click(cancel, 2)
	d.until("atRest()")
	equal(d.t, "the jobs", d.status(newest)+" "+d.status(first)+" "+d.status(second), "failed cancelled failed")

	// A finger rests nowhere, so the list may move just as it comes down.
	d.pointAway()
	d.shows("main", newest)
	d.run(`new MutationObserver((_, observer) => {
		if (all(".rows > li").length < 4) return;
		observer.disconnect();
		button("Cancel once job %s").dispatchEvent(new MouseEvent("click", {bubbles: true, cancelable: true, detail: 1}));
	}).observe($("main"), {childList: true, subtree: true})`, second)
	d.addFailed("once")
	d.shows("#notice", "Nothing was done, as the page had just changed")
	equal(d.t, "the job that had moved", d.status(second), "failed")

	d.open("/", "critical")
	pause := d.pointAt("Pause critical")
	d.click(pause, 1)
	d.until(`button("Resume critical") && atRest()`)
	d.click(pause, 2)
	d.until("atRest()")
	equal(d.t, "paused in Redis", d.site.redis.Exists(d.t.Context(), "asynq:{critical}:paused").Val(), 1)
	d.click(pause, 1)
	d.shows("#notice", "Resumed the queue critical")
}

func (d *desk) refusesWhatIsStale() {
	for i, isItsOwnPage := range []bool{false, true} {
		id, path := d.addFailed("endless"), failedOf("endless")
		if isItsOwnPage {
			path = "/jobs/" + id
		}
		d.open(path, id)
		d.pointAt("Cancel endless job") // which keeps the page as it is
		has(d.t, d.app.do("POST /jobs/"+id+"/retry", ""), "20")
		d.app.AwaitCount("endless began", i+1)
		rig.Until(d.t, "the page has changed", func() bool { return !strings.Contains(do(d.admin, "GET "+path, ""), "seen=failed") })
		d.refresh()

		d.press("Cancel endless job")
		d.shows("#notice", "Nothing was done: it is no longer failed")
		equal(d.t, "the job", d.status(id), "running")
	}
	d.shows("h1", "running")
}

func (d *desk) tellsTheOutcome() {
	lost, retried := d.addFailed("told"), d.addFailed("told")
	d.open(failedOf("told"), retried)
	d.press("Retry told job " + retried)
	d.shows("#notice", "Retried the told job")
	d.shows("li[data-gone]", "Retried")
	equal(d.t, "the link", value[string](d.tab, `$("#notice a").pathname`), "/jobs/"+retried)

	d.broken.Store(true)
	d.press("Retry told job " + lost)
	d.shows("#notice", lost+"” may have been lost")
	equal(d.t, "the link", value[string](d.tab, `$("#notice a").pathname`), "/jobs/"+lost)
	d.shows("#contact", "does not answer")
	d.broken.Store(false)
	d.refresh()
	d.until(`$("#contact").hidden`)
	d.shows("#notice", "may have been lost") // which is as true as before
}

func (d *desk) retriesAll() {
	d.addFailed("many")
	d.open(failedOf("many"), d.addFailed("many"))
	d.press("Retry all")
	d.shows("main", `Retry 2 failed jobs of type "many"?`)
	equal(d.t, "failed before the answer", d.site.count("lastcall_jobs WHERE type = 'many' AND status = 'failed'"), 2)
	d.press("Retry 2")
	d.shows("main", "Retried 2")
}

func (d *desk) keepsTheKeyboard() {
	next, pressed := d.addFailed("keys"), d.addFailed("keys")
	d.open(failedOf("keys"), pressed)
	d.run(`button("Retry keys job %s").focus()`, pressed)
	newest := d.addFailed("keys")
	d.shows("main", newest)
	equal(d.t, "the focus after a refresh", value[string](d.tab, "document.activeElement.ariaLabel"), "Retry keys job "+pressed)

	d.until("atRest()")
	d.space(input.DispatchKeyEventTypeKeyDown)
	d.refreshTo(failedOf("keys"), d.addFailed("keys"))
	d.space(input.DispatchKeyEventTypeKeyUp)
	d.shows("#notice", pressed)

	d.until("atRest()")
	equal(d.t, "the focus after an action", value[string](d.tab, "document.activeElement.ariaLabel"), "Retry keys job "+pressed)
	d.do(chromedp.KeyEvent(kb.Tab + kb.Tab))
	equal(d.t, "the focus two tabs on", value[string](d.tab, "document.activeElement.pathname"), "/jobs/"+next)

	d.run(`$("input[name=tenant]").focus()`)
	d.do(chromedp.KeyEvent("ac"))
	d.shows("main", d.addFailed("keys"))
	d.do(chromedp.KeyEvent("me"))
	equal(d.t, "what was typed", value[string](d.tab, `$("input[name=tenant]").value`), "acme")
}

// flaws lists what is wrong with a page on a phone.
const flaws = `
	const buttons = all("main button").filter((b) => b.checkVisibility()), box = (e) => e.getBoundingClientRect();
	const label = (b) => b.ariaLabel ?? b.innerText;
	const gap = (a, b) => Math.max(a.left - b.right, b.left - a.right, a.top - b.bottom, b.top - a.bottom);
	[
		document.documentElement.scrollWidth > 390 && "it scrolls sideways",
		document.images.length > 0 && "text became markup",
		...all("section time, section dd, section button").map((e) => box(e).right > box(e.closest("section")).right && "off its card: " + e.innerText),
		...buttons.map((b) => Math.min(box(b).width, box(b).height) < 44 && "too small: " + label(b)),
		...buttons.map((b) => buttons.some((c) => c !== b && gap(box(b), box(c)) < 8) && "too close: " + label(b)),
		...buttons.map((b) => buttons.some((c) => c !== b && label(c) === label(b)) && "one label: " + label(b)),
		...performance.getEntriesByType("resource").map((r) => new URL(r.name).host !== location.host && "from elsewhere: " + r.name),
	].filter(Boolean).join("; ")`

func (d *desk) fitsAPhone() {
	const markup = `<img src=x>`
	long := markup + strings.Repeat("w", 200)
	d.addFailed(long)
	job := d.addFailed(long)
	d.site.db.MustExec(`INSERT INTO lastcall_stored_schedules VALUES
		($1, '0 0 1 1 *', 'Europe/Berlin', $1, '{}', '{}', 0, false, now(), $2, '2100-01-01', '2100-01-01')`, long, job)
	d.site.db.MustExec(`INSERT INTO lastcall_instances VALUES ($1, $1, $1, '{api}', now(), now(), json_build_object(
		'cause', $1::text, 'drains', json_build_array(json_build_object('service', $1::text, 'outcome', 'stopped'))))`, long)
	tasks := asynq.NewClientFromRedisClient(d.site.redis)
	for _, id := range []string{long, "other"} {
		_, err := tasks.Enqueue(asynq.NewTask("worker:ping", []byte(long)), asynq.TaskID(id), asynq.MaxRetry(0))
		rig.Must(d.t, err)
	}
	rig.Until(d.t, "the tasks have failed", func() bool { return d.site.state(long)+d.site.state("other") == "archived 0archived 0" })

	d.do(chromedp.EmulateViewport(390, 800))
	for path, text := range map[string]string{
		"/": markup, failedOf(long): markup, "/jobs/" + job: markup, "/failures": markup, "/tasks": markup,
		"/task?queue=default&id=" + url.QueryEscape(long): markup, "/task-failures?queue=default": "2 × worker:ping",
		"/schedules": markup, "/instances": markup, "/shutdowns": markup, "/find?id=x" + url.QueryEscape(long): markup,
	} {
		d.open(path, text)
		equal(d.t, "the flaws of "+path, value[string](d.tab, flaws), "")
	}
	equal(d.t, "the dark page", value[string](d.tab, "getComputedStyle(document.body).backgroundColor"), "rgb(19, 21, 25)")
}

func (d *desk) tellsItsAge() {
	const isGreen = `getComputedStyle($("#tree [data-state=running]")).color === "rgb(95, 207, 138)"`
	d.open("/", "This process")
	d.shows("#freshness", "Live")
	d.until(isGreen)

	d.run(`getSelection().selectAllChildren($("#tree"))`)
	d.refresh()
	d.run(`window.realNow = Date.now; Date.now = () => realNow() + 3 * 3600e3`)
	d.shows("#freshness", "Held for your selection, 3h old")
	d.until("!(" + isGreen + ")")
	d.run(`Date.now = realNow; getSelection().empty()`)
	d.shows("#freshness", "Live")

	d.app.Signal(syscall.SIGSTOP)
	defer d.app.Signal(syscall.SIGCONT)
	d.shows("#contact", "The process does not answer. This page is from")
	d.shows("#freshness", "No contact")
	d.until("!(" + isGreen + ")")
	d.app.Signal(syscall.SIGCONT)
	d.until(`$("#contact").hidden && ` + isGreen)
}

func (d *desk) admitsIgnorance() {
	d.open("/", "This process")
	d.postgres.Down()
	d.shows("#attention", "Postgres could not be read, so jobs, schedules and instances are unknown")
	d.shows("#tree", "database down")
	d.shows("#queues", "Jobs unknown Tasks Waiting")
	d.redisServer.Down()
	d.shows("#queues", "live workers: unknown")
	d.shows("#tree", "redis down")
	for _, path := range []string{"/jobs?status=failed", "/failures", "/tasks", "/instances", "/shutdowns", "/find?id=x"} {
		d.open(path, "Unknown, as")
		has(d.t, d.text("main"), "!None", "!Failed 0", "!Not found")
	}
	d.redisServer.Up()
	d.postgres.Up()

	// As if that had taken a minute. One instance had been silent since long before.
	rig.Until(d.t, "Postgres answers", func() bool { return d.site.count("lastcall_instances") > 0 })
	d.site.db.MustExec(`
		INSERT INTO lastcall_instances VALUES
			('peer', 'peer', 'v1', '{api}', now(), now()), ('killed', 'killed', 'v1', '{api}', now(), now() - interval '1 day');
		UPDATE lastcall_instances SET seen_at = seen_at - interval '1 minute'`)
	d.open("/instances", "peer unknown")
	has(d.t, d.text("main"), "running serves this page", "Ended")
	d.open("/shutdowns", "killed died")
}

func (d *desk) outlastsARestart() {
	d.open("/", "This process")
	d.shows("#program", "myapp")
	d.app.Kill()
	d.shows("#contact", "The process does not answer: status 502 came in its place.")
	has(d.t, d.text("body"), "!<html", "!nginx")

	rig.Start(d.t, d.site.command(starter, rig.Port(), "ADMIN_ADDR="+rig.Addr(d.admin)))
	d.shows("#program", "lastcall")
	d.until(`$("#contact").hidden && document.title.includes("lastcall")`)
}
