package api_test

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"testing"
	"time"

	"github.com/gorilla/mux"

	"github.com/lastcall/lastcall/services/api"
	"github.com/lastcall/lastcall/services/apptest"
)

const form = "--b\r\nContent-Disposition: form-data; name=f; filename=f\r\n\r\ncontent\r\n--b--\r\n"

var upload = fmt.Sprintf(
	"%sContent-Type: multipart/form-data; boundary=b\r\nContent-Length: %d\r\n\r\n%s", post, len(form), form)

// spill parses an upload, and returns the name of the temporary file.
func spill(r *http.Request) (string, error) {
	if err := r.ParseMultipartForm(0); err != nil {
		return "", err
	}
	file, _, err := r.FormFile("f")
	if err != nil {
		return "", err
	}
	defer file.Close()
	return file.(*os.File).Name(), nil
}

func copying(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithCancel(r.Context())
		defer cancel()
		next.ServeHTTP(w, r.WithContext(ctx))
	})
}

func TestUploadsLeaveNoFile(t *testing.T) {
	t.Parallel()
	use := func(s *api.Server, middleware ...func(http.Handler) http.Handler) { s.Middleware = middleware }
	instead := func(h http.Handler) func(http.Handler) http.Handler {
		return func(http.Handler) http.Handler { return h }
	}
	then := func(h http.Handler, end func()) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			h.ServeHTTP(w, r)
			end()
		}
	}
	for name, setup := range map[string]func(s *api.Server, parse http.Handler){
		"a route": func(s *api.Server, parse http.Handler) { s.Router.Handle("/", parse) },
		"a panic": func(s *api.Server, parse http.Handler) {
			s.Router.Handle("/", then(parse, func() { panic("no") }))
		},
		"not found": func(s *api.Server, parse http.Handler) { s.Router.NotFoundHandler = parse },
		"in Use":    func(s *api.Server, parse http.Handler) { use(s, copying, instead(parse), copying) },
		"behind copies": func(s *api.Server, parse http.Handler) {
			use(s, copying)
			s.Router.Use(copying)
			s.Router.Handle("/", parse)
		},
		"in the router's middleware": func(s *api.Server, parse http.Handler) {
			s.Router.Use(instead(parse))
			s.Router.Handle("/", http.NotFoundHandler())
		},
		"a subrouter": func(s *api.Server, parse http.Handler) {
			sub := s.Router.NewRoute().Subrouter()
			sub.Use(copying)
			sub.Handle("/", parse)
		},
		"a mounted router": func(s *api.Server, parse http.Handler) {
			mounted := mux.NewRouter()
			mounted.Handle("/", parse)
			s.Router.PathPrefix("/").Handler(mounted)
		},
		"a mounted ServeMux": func(s *api.Server, parse http.Handler) {
			mounted := http.NewServeMux()
			mounted.Handle("/", parse)
			s.Router.PathPrefix("/").Handler(mounted)
		},
		"after a timeout": func(s *api.Server, parse http.Handler) {
			parsed, ended := make(chan struct{}), make(chan struct{})
			s.Observe = func(string, string, int, time.Duration) { close(ended) }
			use(s, func(next http.Handler) http.Handler {
				return then(http.TimeoutHandler(next, time.Millisecond, ""), func() { <-parsed })
			})
			s.Router.Handle("/", then(parse, func() {
				close(parsed)
				<-ended
			}))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			files := make(chan string, 1)
			parse := http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
				file, err := spill(r)
				if err != nil {
					t.Error(err)
				}
				files <- file
			})
			server := startBare(t, func(s *api.Server) { setup(s, parse) })
			wantAll(t, "the answer", readAnswer(open(t, server.addr, upload)), "HTTP/1.1")
			file := receive(t, files)
			defer os.Remove(file)
			apptest.Eventually(t, "the file is gone", func() bool {
				_, err := os.Stat(file)
				return os.IsNotExist(err)
			})
		})
	}
}

func TestAnUploadLastsAsLongAsItsRequest(t *testing.T) {
	t.Parallel()
	server := startBare(t, func(s *api.Server) {
		audit := func(next http.Handler) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				next.ServeHTTP(w, r)
				_, err := spill(r)
				fmt.Fprint(w, "afterwards: ", err)
			})
		}
		s.Router.Use(audit)
		s.Router.HandleFunc("/", func(_ http.ResponseWriter, r *http.Request) { _, _ = spill(r) })
	})
	wantAll(t, "the answer", readAnswer(open(t, server.addr, upload)), "afterwards: <nil>")
}
