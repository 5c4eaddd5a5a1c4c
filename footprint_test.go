package avalanche_test

import (
	"net/http"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/avalanche/avalanche"
	"github.com/avalanche/avalanche/internal/bench"
)

func TestEachPackageLinksOnlyWhatItNeeds(t *testing.T) {
	const gin, echo4, echo5, prometheus = "gin-gonic/gin", "labstack/echo/v4", "labstack/echo/v5", "prometheus/client_golang"
	for pkg, want := range map[string]string{
		"./core": "", "./nethttpmw": "", "./admin": "", "./cmd/avalanche": "", "./sqlcache": "",
		"./ginmw": gin, "./echomw": echo4, "./echov5mw": echo5, "./prommetrics": prometheus, ".": gin + " " + echo4,
	} {
		deps, err := exec.Command("go", "list", "-deps", pkg).Output()
		if err != nil {
			t.Fatal(pkg, err)
		}
		for _, module := range []string{gin, echo4, echo5, prometheus, "go-chi/chi", "gin-contrib/gzip", "jackc/pgx", "go-sql-driver", "sqlite"} {
			if linked := strings.Contains(string(deps), module); linked != strings.Contains(want, module) {
				t.Errorf("%s links %s: %v", pkg, module, linked)
			}
		}
	}
}

func TestAHitAllocatesOnceAndAnUnmatchedRequestNever(t *testing.T) {
	for _, public := range []bool{true, false} {
		cache := bench.Cache(t, avalanche.Config{Rules: []avalanche.Rule{{Route: "GET /products/{id}", TTL: time.Hour, Public: public}}})
		app := avalanche.HTTP(cache)(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusOK) }))
		if err := cache.Start(t.Context(), app); err != nil {
			t.Fatal(err)
		}
		for target, want := range map[string]float64{"/products/1?b=2&a=1&utm_source=x": 1, "/orders/1": 0} {
			var client bench.Client
			r := bench.Request(target, bench.Browser)
			if got := testing.AllocsPerRun(1000, func() { client.Do(app, r) }); got != want {
				t.Errorf("%s: %v allocations, want %v", target, got, want)
			}
		}
	}
}
