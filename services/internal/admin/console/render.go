package console

import (
	"bytes"
	"cmp"
	"embed"
	"fmt"
	"hash/crc32"
	"html/template"
	"io/fs"
	"net/http"
	"strings"
	"sync"
	"time"
)

const contentPolicy = "default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'; form-action 'self'"

var (
	//go:embed assets
	assets embed.FS

	//go:embed *.html
	templateFiles embed.FS
)

// directionMarks shows as escapes the characters by which users' text would reverse the page's own.
var directionMarks = strings.NewReplacer(
	"\u202a", `\u202a`, "\u202b", `\u202b`, "\u202d", `\u202d`, "\u202e", `\u202e`,
	"\u2066", `\u2066`, "\u2067", `\u2067`, "\u2068", `\u2068`)

// templates has each file together with the layout and the parts.
var templates = sync.OnceValue(func() map[string]*template.Template {
	shared := template.Must(template.New("layout.html").Funcs(funcs).ParseFS(templateFiles, "layout.html", "parts.html"))
	files, _ := fs.Glob(templateFiles, "*.html") // the pattern is sound
	byName := map[string]*template.Template{}
	for _, file := range files {
		byName[strings.TrimSuffix(file, ".html")] = template.Must(template.Must(shared.Clone()).ParseFS(templateFiles, file))
	}
	return byName
})

// assetsVersion tells an open page that a deploy has changed its script or its style.
var assetsVersion = sync.OnceValue(func() string {
	sum := crc32.NewIEEE()
	files, _ := fs.Glob(assets, "assets/*") // the pattern is sound
	for _, file := range files {
		content, _ := assets.ReadFile(file) // it is embedded
		_, _ = sum.Write(content)
	}
	return fmt.Sprintf("%08x", sum.Sum32())
})

// A page is a template and what it shows.
type page struct {
	template string
	status   int    // zero for 200
	redirect string // if set, nothing else counts

	Section string // its entry in the navigation
	Title   string
	Data    any // of the type that the template expects
}

// A frame is what the layout shows.
type frame struct {
	page
	Name, Version string
	Assets        string
	Age           time.Duration // of the oldest reading
	Patience      time.Duration // after which the script takes this process for gone
}

func (c *Console) showing(show func(*look) page) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		l := &look{Request: r, query: r.URL.Query(), readings: &c.readings, oldest: time.Now()}
		began := l.oldest
		p := show(l)
		c.render(w, r, p, began.Sub(l.oldest))
	}
}

func (c *Console) render(w http.ResponseWriter, r *http.Request, p page, age time.Duration) {
	w.Header().Set("Cache-Control", "no-store")
	if p.redirect != "" {
		http.Redirect(w, r, p.redirect, http.StatusSeeOther)
		return
	}
	var html bytes.Buffer
	err := templates()[p.template].Execute(&html, frame{
		page: p, Name: c.Name, Version: c.Version, Assets: assetsVersion(), Age: age, Patience: 3 * c.Timeout,
	})
	if err != nil {
		c.log.Error("the console cannot show a page", "page", p.template, "error", err)
		http.Error(w, "This page cannot be shown. The log says why.", http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.Header().Set("Content-Security-Policy", contentPolicy)
	w.WriteHeader(cmp.Or(p.status, http.StatusOK))
	_, _ = directionMarks.WriteString(w, html.String()) // the client may be gone
}
