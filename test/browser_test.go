package test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"

	"github.com/lastcall/lastcall/test/rig"
)

// A tab is Chromium on the console. Its methods wait on conditions, and never for a time.
type tab struct {
	t    *testing.T
	ctx  context.Context
	base string
}

func openBrowser(t *testing.T) context.Context {
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath("chromium"), chromedp.DisableGPU,
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.WSURLReadTimeout(2*time.Minute))
	ctx, closeBrowser := chromedp.NewExecAllocator(context.Background(), options...)
	t.Cleanup(closeBrowser)
	ctx, closeTab := chromedp.NewContext(ctx)
	t.Cleanup(closeTab)
	rig.Must(t, chromedp.Do(ctx, chromedp.Navigate("about:blank")))
	return ctx
}

func (b tab) do(actions ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, 2*time.Minute)
	defer cancel()
	rig.Must(b.t, chromedp.Do(ctx, actions...))
}

// prelude is what the tests' scripts may use.
const prelude = `
	const $ = (selector) => document.querySelector(selector), all = (selector) => [...document.querySelectorAll(selector)];
	const button = (label) => all("button").find((b) => b.ariaLabel?.startsWith(label) && !b.ariaDisabled);
	const atRest = () => !$("[data-settling], [aria-busy]") && $("#freshness").innerText;`

func evaluate[T any](b tab, script string, args ...any) (T, error) {
	ctx, cancel := context.WithTimeout(b.ctx, 2*time.Minute)
	defer cancel()
	return chromedp.Run(ctx, chromedp.Evaluate[T]("{"+prelude+fmt.Sprintf(script, args...)+"}", chromedp.EvalAwaitPromise))
}

func value[T any](b tab, script string, args ...any) T {
	b.t.Helper()
	result, err := evaluate[T](b, script, args...)
	rig.Must(b.t, err)
	return result
}

func (b tab) run(script string, args ...any) {
	b.t.Helper()
	value[bool](b, script+"; true", args...)
}

// until takes an error for "not yet", as the page may be loading.
func (b tab) until(condition string, args ...any) {
	b.t.Helper()
	var err error
	held := rig.Within(2*time.Minute, func() (holds bool) {
		holds, err = evaluate[bool](b, "Boolean("+condition+")", args...)
		return holds
	})
	if !held {
		b.t.Fatalf("gave up waiting until %s (%v); the page says:\n%.3000s", fmt.Sprintf(condition, args...), err, b.text("body"))
	}
}

func (b tab) text(selector string) string {
	b.t.Helper()
	return value[string](b, `$(%q).innerText.replace(/\s+/g, " ")`, selector)
}

func (b tab) shows(selector, text string) {
	b.t.Helper()
	b.until(`$(%[1]q).checkVisibility() && $(%[1]q).innerText.replace(/\s+/g, " ").includes(%q)`, selector, text)
}

// open waits for a page that has the text.
func (b tab) open(path, text string) {
	b.t.Helper()
	b.pointAway()
	b.do(chromedp.Navigate(b.base + path))
	b.shows("main", text)
	b.until("atRest()")
}

// refresh returns once the script has dealt with an answer that it asked for after the call.
func (b tab) refresh() {
	b.t.Helper()
	now := value[int64](b, `const now = Date.now(); document.dispatchEvent(new Event("visibilitychange")); now`)
	b.until(`$("#freshness").dataset.askedAt >= %d`, now)
}

// press activates a button as a keyboard would, once it takes clicks.
func (b tab) press(label string) {
	b.t.Helper()
	b.until(`atRest() && button(%[1]q) && (button(%[1]q).click(), true)`, label)
}

type point struct{ X, Y float64 }

// pointAt rests the mouse on a button.
func (b tab) pointAt(label string) (p point) {
	b.t.Helper()
	rig.Until(b.t, "the mouse is on "+label, func() bool {
		b.until("button(%q)", label)
		p = value[point](b, `const box = button(%q)?.getBoundingClientRect() ?? new DOMRect();
			({X: box.x + box.width / 2, Y: box.y + box.height / 2})`, label)
		b.do(chromedp.MouseEvent(chromedp.MouseMoved, p.X, p.Y))
		return value[bool](b, `Boolean(atRest() && button(%q)?.matches(":hover"))`, label)
	})
	return p
}

func (b tab) pointAway() {
	b.t.Helper()
	b.do(chromedp.MouseEvent(chromedp.MouseMoved, 1, 1))
}

// click is the nth of a series, as the second is of a double click.
func (b tab) click(p point, nth int) {
	b.t.Helper()
	b.do(chromedp.MouseClickXY(p.X, p.Y, chromedp.ClickCount(nth)))
}

// space moves the space bar down or up.
func (b tab) space(move input.DispatchKeyEventType) {
	b.t.Helper()
	event := input.DispatchKeyEventParams{Type: move, Key: " ", Code: "Space", WindowsVirtualKeyCode: ' '}
	if move == input.DispatchKeyEventTypeKeyDown {
		event.Text = " "
	}
	_, err := chromedp.Call(b.ctx, input.DispatchKeyEvent, event)
	rig.Must(b.t, err)
}
