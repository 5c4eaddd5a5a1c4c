package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/cookiejar"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/avalanche/avalanche/internal/redistest"
)

type visitor struct {
	*testing.T
	addr, token string
	client      *http.Client
}

func open(t *testing.T, o options) visitor {
	ctx, stop := context.WithCancel(context.Background())
	opened, ended := make(chan visitor, 1), make(chan error, 1)
	o.listen = "127.0.0.1:0"
	go func() {
		ended <- run(ctx, o, func(addr, token string) { opened <- visitor{T: t, addr: addr, token: token} })
	}()
	select {
	case err := <-ended:
		stop()
		t.Fatal(err)
		return visitor{}
	case v := <-opened:
		t.Cleanup(func() {
			if stop(); <-ended != nil {
				t.Error("the shop did not end cleanly")
			}
		})
		return v.another()
	}
}

func (v visitor) another() visitor {
	jar, _ := cookiejar.New(nil)
	v.client = &http.Client{Jar: jar}
	return v
}

// do returns the response as "status Cache-Status body".
func (v visitor) do(method, path, body string) string {
	v.Helper()
	req, _ := http.NewRequestWithContext(v.Context(), method, "http://"+v.addr+path, strings.NewReader(body))
	res, err := v.client.Do(req)
	if err != nil {
		v.Fatal(err)
	}
	defer func() { _ = res.Body.Close() }()
	text, _ := io.ReadAll(res.Body)
	return fmt.Sprint(res.StatusCode, " ", res.Header.Get("Cache-Status"), " ", string(text))
}

func (v visitor) expect(method, path, body string, parts ...string) {
	v.Helper()
	got := v.do(method, path, body)
	for _, part := range parts {
		if !strings.Contains(got, part) {
			v.Errorf("%s %s: no %q in %.300s", method, path, part, got)
		}
	}
}

func TestTheTour(t *testing.T) {
	for _, router := range []string{"gin", "echo", "http"} {
		t.Run(router, func(t *testing.T) {
			ann := open(t, options{router: router})
			bob := ann.another()
			ann.expect("GET", "/products", "", "hit", `"id":10000`)
			ann.expect("GET", "/products/1", "", "stored", "Product 1")
			bob.expect("GET", "/products/1", "", "hit")
			ann.expect("GET", "/queries", "", `"queries":4`) // the filter, two warmed pages and one product
			ann.expect("GET", "/me", "", "401 ")
			ann.expect("POST", "/login?name=ann", "", "200 ")
			bob.expect("POST", "/login?name=bob", "", "200 ")
			ann.expect("GET", "/me", "", "stored", `"ann"`)
			bob.expect("GET", "/me", "", "stored", `"bob"`)
			ann.expect("GET", "/me", "", "hit", `"ann"`)

			bob.expect("PUT", "/products/1", `{"name":"Kettle","price":1999}`, "200 ")
			ann.expect("GET", "/products/1", "", "Kettle")
			ann.expect("GET", "/me", "", "Kettle")
			for id := range 100 {
				ann.expect("GET", fmt.Sprint("/products/", 10_001+id), "", "404 ", notFoundBody)
			}
			bob.expect("POST", "/products", `{"name":"Toaster","price":2999}`, "201 ", `"id":10001`)
			ann.expect("GET", "/products/10001", "", "200 ", "Toaster")
			ann.expect("GET", "/products", "", "Toaster")
			ann.expect("POST", "/products", `{}`, "400 ")
			ann.expect("GET", "/metrics", "", `avalanche_requests_total{answer="filtered"`)
			ann.expect("GET", "/admin/", "", "401 ")
		})
	}
}

const notFoundBody = `{"error":"no such product"}`

func TestTwoShopsOnOneRedis(t *testing.T) {
	o := options{router: "gin", redisURL: redistest.StartOne(t).URL, database: filepath.Join(t.TempDir(), "shop.db")}
	a, b := open(t, o), open(t, o)
	b.expect("GET", "/products/1", "", "Product 1")
	a.expect("PUT", "/products/1", `{"name":"Kettle","price":1999}`, "200 ")
	for deadline := time.Now().Add(10 * time.Second); !strings.Contains(b.do("GET", "/products/1", ""), "Kettle"); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the other shop never saw the new name")
		}
	}
}
