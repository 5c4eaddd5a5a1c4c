package prommetrics_test

import (
	"context"
	"database/sql/driver"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/avalanche/avalanche/core"
	"github.com/avalanche/avalanche/internal/bench"
	"github.com/avalanche/avalanche/internal/redistest"
	"github.com/avalanche/avalanche/prommetrics"
	"github.com/avalanche/avalanche/sqlcache"
)

// unused is a database that gets no statement, which is enough for its metrics to exist.
type unused struct{ driver.Connector }

func scrapeAfterTraffic(t *testing.T) string {
	cache := bench.Cache(t, core.Config{
		RedisURL: redistest.StartOne(t).URL,
		Rules:    []core.Rule{{Route: "GET /products/{id}", TTL: time.Hour}},
		Filters:  []core.Filter{{Name: "product", Load: func(context.Context, func(string)) error { return nil }}},
	})
	db := sqlcache.OpenDB(cache, unused{})
	defer func() { _ = db.Close() }()
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(prommetrics.NewCollector(cache))
	app := bench.App("gin", cache, bench.Answer{Status: 200, Body: []byte("{}")})
	var client bench.Client
	for i := range 500 {
		client.Do(app, bench.Request("/products/1", nil))
		client.Do(app, bench.Request("/products/1", http.Header{"Cookie": {fmt.Sprintf("cookie%d=1", i)}}))
	}
	out := httptest.NewRecorder()
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(out, httptest.NewRequest("GET", "/metrics", nil))
	return out.Body.String()
}

func TestMetricsCountAndHaveBoundedLabels(t *testing.T) {
	text := scrapeAfterTraffic(t)
	for _, want := range []string{
		`avalanche_requests_total{answer="memory",rule="GET /products/{id}"} 499`,
		`avalanche_requests_total{answer="bypassed",rule="GET /products/{id}"} 500`,
		`avalanche_uncached_total{reason="cookie",rule="GET /products/{id}"} 500`,
		`avalanche_handler_duration_seconds_count{rule="GET /products/{id}"} 501`,
		"avalanche_memory_entries 1",
	} {
		if !strings.Contains(text, want+"\n") {
			t.Errorf("no %s in:\n%s", want, text)
		}
	}
}

func TestShippedFilesUseOnlyMetricsThatExist(t *testing.T) {
	text := scrapeAfterTraffic(t)
	for _, file := range []string{"../monitoring/alerts.yml", "../monitoring/grafana.json", "../docs/monitoring.md"} {
		data, err := os.ReadFile(file)
		used := regexp.MustCompile(`[^:](avalanche_\w+)`).FindAllStringSubmatch(string(data), -1)
		if err != nil || len(used) == 0 {
			t.Fatal(file, err)
		}
		for _, name := range used {
			if !regexp.MustCompile(`(?m)^(# TYPE )?` + name[1] + `[{ ]`).MatchString(text) {
				t.Errorf("%s uses %s", file, name[1])
			}
		}
	}
}
