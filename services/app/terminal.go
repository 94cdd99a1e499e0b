package app

import (
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode/utf16"

	"github.com/mattn/go-isatty"
)

// escaping returns text with each character that a terminal might act on, or not show, replaced.
func escaping(text string, escape func(rune) string) string {
	var out strings.Builder
	for _, r := range text { // a byte that is not UTF-8 comes as U+FFFD
		if strconv.IsPrint(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(escape(r))
		}
	}
	return out.String()
}

// asText makes users' text one line that is safe to print, with escapes such as \n and \x1b.
func asText(text string) string {
	return escaping(text, func(r rune) string { return strings.Trim(strconv.QuoteRune(r), "'") })
}

// asJSONText is asText for compact JSON, whose encoder lets through such as U+009B, which begins an escape sequence.
func asJSONText(text string) string {
	return escaping(text, func(r rune) (escape string) {
		for _, unit := range utf16.AppendRune(nil, r) {
			escape += fmt.Sprintf(`\u%04x`, unit)
		}
		return escape
	})
}

// A table prints columns, in which any text is only text.
type table struct{ *tabwriter.Writer }

func newTable(out io.Writer) table { return table{tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)} }

func (t table) row(cells ...any) {
	texts := make([]string, len(cells))
	for i, cell := range cells {
		texts[i] = asText(fmt.Sprint(cell))
	}
	fmt.Fprintln(t, strings.Join(texts, "\t"))
}

// section prints a heading and a block, unless that is empty.
func (t table) section(heading, text string) {
	if text != "" {
		t.row()
		t.row(heading)
		t.block(text)
	}
}

// block prints text of many lines. It is indented, so that none of them passes for one of lastcall's.
func (t table) block(text string) {
	for line := range strings.Lines(text) {
		t.row("  " + strings.ReplaceAll(strings.TrimSuffix(line, "\n"), "\t", "    "))
	}
}

// A progressLine tells how work that takes a while is going: in place on a terminal, else by a line each second.
type progressLine struct {
	out        *os.File
	isTerminal bool
	every      time.Duration
	last       time.Time
	isShown    bool
}

func newProgressLine(out *os.File) *progressLine {
	p := &progressLine{out: out, every: time.Second, last: time.Now()}
	if isatty.IsTerminal(out.Fd()) {
		p.isTerminal = true
		p.every = 100 * time.Millisecond
	}
	return p
}

func (p *progressLine) show(text string) {
	if time.Since(p.last) < p.every {
		return
	}
	p.last = time.Now()
	if !p.isTerminal {
		fmt.Fprintln(p.out, text)
		return
	}
	p.clear()
	fmt.Fprint(p.out, text)
	p.isShown = true
}

func (p *progressLine) clear() {
	if p.isShown {
		fmt.Fprint(p.out, "\r\x1b[K")
	}
	p.isShown = false
}
