package main

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/avalanche/avalanche/core"
	"github.com/avalanche/avalanche/internal/bench"
	"github.com/avalanche/avalanche/internal/redistest"
)

func TestCheck(t *testing.T) {
	good, bad := filepath.Join(t.TempDir(), "good.yaml"), filepath.Join(t.TempDir(), "bad.yaml")
	if err := errors.Join(
		os.WriteFile(good, []byte("rules:\n- {route: 'get /a/:id', ttl: 1m, scope: in-code, filter: 'in-code:{id}'}\n"), 0o600),
		os.WriteFile(bad, []byte("rules:\n- route: GET /a\n  ttl: 60\n"), 0o600),
	); err != nil {
		t.Fatal(err)
	}
	var out strings.Builder
	err := run([]string{"check", bad, good}, &out)
	if err == nil || !strings.HasPrefix(err.Error(), bad+":3: rules[0].ttl: 60 has no unit") || out.String() != good+": ok: GET /a/:id\n" {
		t.Errorf("printed %q, and failed with %v", out.String(), err)
	}
}

func TestInvalidate(t *testing.T) {
	set := redistest.StartOne(t)
	cache := bench.Cache(t, core.Config{RedisURL: set.URL, Namespace: "shop", Rules: []core.Rule{{Route: "GET /products/{id}", TTL: time.Hour, Tags: []string{"product:{id}"}}}})
	app := bench.App("http", cache, bench.Answer{Status: 200, Body: []byte("{}")})
	if err := cache.Start(t.Context(), app); err != nil {
		t.Fatal(err)
	}
	for _, path := range []string{"/products/1", "/products/2", "/products/3"} {
		new(bench.Client).Do(app, bench.Request(path, nil))
	}
	invalidate := func(namespace string) error {
		return run([]string{"invalidate", "-redis", set.URL, "-namespace", namespace, "-tag", "product:1", "-url", "https://shop.test/products/2"}, new(strings.Builder))
	}
	if err := invalidate("shpo"); err == nil || !strings.Contains(err.Error(), `no app uses the namespace "shpo"`) {
		t.Errorf("with a mistyped namespace: %v", err)
	}
	if err := invalidate("shop"); err != nil {
		t.Fatal(err)
	}
	state := func(id string) string { return cache.Explain(bench.Request("/products/"+id, nil), "").State }
	for deadline := time.Now().Add(10 * time.Second); state("1")+state("2")+state("3") != "absentabsentfresh"; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal(state("1"), state("2"), state("3"))
		}
	}
	set.Masters[0].Kill()
	if err := invalidate("shop"); err == nil || !strings.Contains(err.Error(), "nothing was invalidated") {
		t.Errorf("with Redis down: %v", err)
	}
}
