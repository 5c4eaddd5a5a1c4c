package benchmarks

import (
	"net/http"
	"net/http/httptest"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	gingzip "github.com/gin-contrib/gzip"
	"github.com/gin-gonic/gin"

	"github.com/avalanche/avalanche/internal/bench"
	"github.com/avalanche/avalanche/internal/redistest"
)

var requestsPerSecond = regexp.MustCompile(`Requests/sec:\s+([\d.]+)`)

// race runs wrk against each app in turn, several times over so that the machine's drift favours none, and reports the medians.
func race(b *testing.B, apps map[string]http.Handler, wrkArgs ...string) {
	if _, err := exec.LookPath("wrk"); err != nil {
		b.Skip("no wrk on the PATH")
	}
	rates := map[string][]float64{}
	for range 7 {
		for name, app := range apps {
			server := httptest.NewServer(app)
			out, err := exec.Command("wrk", append(wrkArgs, "-t1", "-c64", "-d2s", server.URL+"/products/42")...).CombinedOutput()
			server.Close()
			found := requestsPerSecond.FindSubmatch(out)
			if err != nil || found == nil || strings.Contains(string(out), "Non-2xx") {
				b.Fatalf("%s: %v\n%s", name, err, out)
			}
			rate, _ := strconv.ParseFloat(string(found[1]), 64)
			rates[name] = append(rates[name], rate)
		}
	}
	reportMedians(b, rates, "-req/s")
}

func (c contender) middleware(b *testing.B, redisAddr string) gin.HandlerFunc {
	middleware, stop := c.open(b, redisAddr, time.Hour)
	b.Cleanup(stop)
	return middleware
}

func BenchmarkTCP(b *testing.B) {
	addr := redistest.Start(b).Addr
	race(b, map[string]http.Handler{
		"bare":             bench.Gin(oneKiB),
		"gin-cache-memory": bench.Gin(oneKiB, theirs.middleware(b, "")),
		"gin-cache-redis":  bench.Gin(oneKiB, theirs.middleware(b, addr)),
		"avalanche-redis":  bench.Gin(oneKiB, ours.middleware(b, addr)),
	})
}

func BenchmarkTCPGzip(b *testing.B) {
	large := bench.Answer{Status: 200, Body: bench.JSON(64 << 10)}
	zip := gingzip.Gzip(gingzip.DefaultCompression)
	race(b, map[string]http.Handler{
		"gin-cache-under-gzip": bench.Gin(large, zip, theirs.middleware(b, "")),
		"avalanche-under-gzip": bench.Gin(large, zip, ours.middleware(b, "")),
		"avalanche-over-gzip":  bench.Gin(large, ours.middleware(b, ""), zip),
		"avalanche":            bench.Gin(large, ours.middleware(b, "")),
	}, "-H", "Accept-Encoding: gzip")
}
