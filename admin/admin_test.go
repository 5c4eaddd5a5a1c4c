package admin_test

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/avalanche/avalanche/admin"
	"github.com/avalanche/avalanche/core"
	"github.com/avalanche/avalanche/internal/bench"
)

func ask(h http.Handler, method, target, body string, headers ...string) *httptest.ResponseRecorder {
	out, req := httptest.NewRecorder(), httptest.NewRequest(method, target, strings.NewReader(body))
	req.Header.Set("Content-Type", "application/json")
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		req.Header.Set(name, value)
	}
	h.ServeHTTP(out, req)
	return out
}

func TestWhoIsAdmitted(t *testing.T) {
	cache := bench.Cache(t, core.Config{})
	staff := func(r *http.Request) bool { return r.Header.Get("X-Staff") == "yes" }
	for _, c := range []struct {
		opts   admin.Options
		header string
		want   int
	}{
		{admin.Options{}, "Authorization: Bearer ", 403},
		{admin.Options{Token: "s3cret"}, "A: b", 401},
		{admin.Options{Token: "s3cret"}, "Authorization: Bearer s3cre", 401},
		{admin.Options{Token: "s3cret"}, "Authorization: Bearer s3cret", 200},
		{admin.Options{Token: "s3cret"}, "Authorization: Basic bWU6czNjcmV0", 200},
		{admin.Options{Authorize: staff}, "X-Staff: no", 403},
		{admin.Options{Authorize: staff}, "X-Staff: yes", 200},
	} {
		for _, route := range [][2]string{{"GET", "/ops/cache/"}, {"GET", "/ops/cache/api/stats"}, {"POST", "/api/warm"}} {
			if got := ask(admin.Handler(cache, c.opts), route[0], route[1], "{}", c.header).Code; got != c.want {
				t.Errorf("%v with %q: %d, want %d", route, c.header, got, c.want)
			}
		}
	}
}

func TestOnlyAProperPostChangesAnything(t *testing.T) {
	cache := bench.Cache(t, core.Config{Rules: []core.Rule{{Route: "GET /products/{id}", TTL: time.Hour, Tags: []string{"product:{id}"}}}})
	app, h := bench.App("http", cache, bench.Answer{Status: 200, Body: []byte("{}")}), admin.Handler(cache, admin.Options{Authorize: func(*http.Request) bool { return true }})
	for _, c := range []struct {
		method, action, body, header string
		status                       int
		state                        string
	}{
		{"GET", "invalidate", `{"all":true}`, "A: b", 405, "fresh"},
		{"POST", "invalidate", `{"all":true}`, "Sec-Fetch-Site: cross-site", 403, "fresh"},
		{"POST", "invalidate", `{"all":true}`, "Origin: http://evil.example", 403, "fresh"},
		{"POST", "invalidate", `{"all":true}`, "Content-Type: text/plain", 415, "fresh"},
		{"POST", "invalidate", `{}`, "A: b", 400, "fresh"},
		{"POST", "invalidate", `{"tags":"product:1"}`, "A: b", 400, "fresh"},
		{"POST", "invalidate", `{"tag":"` + strings.Repeat("a", 1<<17) + `"}`, "A: b", 400, "fresh"},
		{"POST", "invalidate", `{"tag":"product:1"}`, "Sec-Fetch-Site: same-origin", 200, "absent"},
		{"POST", "invalidate", `{"url":"/products/1"}`, "A: b", 200, "absent"},
		{"POST", "invalidate", `{"rule":"GET /products/{id}"}`, "A: b", 200, "absent"},
		{"POST", "invalidate", `{"all":true}`, "A: b", 200, "absent"},
		{"POST", "switch", `{"rule":"GET /products/{id}"}`, "A: b", 400, "fresh"},
		{"POST", "switch", `{"rule":"nonesuch","on":false}`, "A: b", 400, "fresh"},
		{"POST", "switch", `{"rule":"GET /products/{id}","on":false}`, "A: b", 200, "bypass"},
	} {
		new(bench.Client).Do(app, bench.Request("/products/1", nil))
		got := ask(h, c.method, "/api/"+c.action, c.body, c.header).Code
		if explained := ask(h, "POST", "/api/explain", `{"url":"/products/1"}`).Body.String(); got != c.status || !strings.Contains(explained, `"state":"`+c.state) {
			t.Errorf("%.100v: status %d, and then %s", c, got, explained)
		}
	}
}
