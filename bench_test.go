package avalanche_test

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/avalanche/avalanche"
	"github.com/avalanche/avalanche/internal/bench"
)

// A scenario is one kind of request. Zero fields mean a 1 KiB hit on a Public rule with one key.
type scenario struct {
	name         string
	rule         func(*avalanche.Rule)
	answer       bench.Answer
	size         int
	keys         int // read with a Zipf distribution; -1 makes every request new
	otherRules   int
	query        string
	header       http.Header
	invalidating bool
	parallel     bool
	want         string // in Cache-Status
}

func notPublic(r *avalanche.Rule) { r.Public = false }

func manyTags(r *avalanche.Rule) {
	for i := range 50 {
		r.Tags = append(r.Tags, fmt.Sprint("tag", i, ":{id}"))
	}
}

var scenarios = []scenario{
	{name: "hit"},
	{name: "hit-parallel", parallel: true},
	{name: "hit-100B", size: 100},
	{name: "hit-64KiB", size: 64 << 10},
	{name: "hit-4MiB", size: 4 << 20},
	{name: "hit-64KiB-gzip", size: 64 << 10, header: bench.Browser, rule: func(r *avalanche.Rule) { r.Compress = avalanche.CompressAlways }},
	{name: "hit-1000-keys", keys: 1000},
	{name: "hit-1000000-keys", keys: 1_000_000, size: 100},
	{name: "hit-1000-keys-parallel", keys: 1000, parallel: true},
	{name: "hit-1000-rules", otherRules: 999},
	{name: "hit-browser", header: bench.Browser},
	{name: "hit-browser-default-rule", header: bench.Browser, rule: notPublic},
	{name: "hit-long-query", query: "?sort=price&page=3&utm_source=mail&q=" + strings.Repeat("kettle+", 20) + "&brand=a&brand=b&colour=red&min=10&max=90&gclid=abcdef"},
	{name: "hit-vary", header: bench.Browser, answer: bench.Answer{Header: map[string]string{"Vary": "Accept-Language"}}},
	{name: "hit-scope", header: bench.Browser, rule: func(r *avalanche.Rule) {
		r.Public, r.Scope = false, func(avalanche.Caller) string { return "tenant-7" }
	}},
	{name: "hit-50-tags", rule: manyTags},
	{name: "hit-invalidating", keys: 1000, invalidating: true},
	{name: "hit-50-tags-invalidating", keys: 1000, rule: manyTags, invalidating: true},
	{name: "not-modified", header: http.Header{"If-None-Match": {"*"}}},
	{name: "null-hit", answer: bench.Answer{Status: 404}, size: 20, rule: func(r *avalanche.Rule) { r.NullTTL = time.Hour }},
	{name: "filtered", keys: -1, answer: bench.Answer{Status: 404}, rule: func(r *avalanche.Rule) { r.Filter = "product:{id}" }, want: "avalanche"},
	{name: "bypass", header: http.Header{"Authorization": {"Bearer x"}}, rule: notPublic, want: "bypass"},
	{name: "miss", keys: -1, want: "stored"},
	{name: "miss-parallel", keys: -1, parallel: true, want: "stored"},
	{name: "miss-64KiB", keys: -1, size: 64 << 10, want: "stored"},
	{name: "unmatched", rule: func(r *avalanche.Rule) { r.Route = "GET /orders/{id}" }, want: "-"},
	{name: "unmatched-1000-rules", otherRules: 999, rule: func(r *avalanche.Rule) { r.Route = "GET /orders/{id}" }, want: "-"},
}

func (s scenario) cache(b *testing.B, rules ...avalanche.Rule) *avalanche.Cache {
	cfg := avalanche.Config{Rules: rules, Filters: []avalanche.Filter{{Name: "product", Load: func(_ context.Context, add func(string)) error {
		add("real")
		return nil
	}}}}
	if s.keys > 1000 {
		cfg.Memory = 4 << 30
	}
	cache := bench.Cache(b, cfg)
	if err := cache.Start(b.Context(), nil); err != nil {
		b.Fatal(err)
	}
	if ctx := b.Context(); s.invalidating {
		go func() { // 5,000 a second, of tags that no entry has
			ticker := time.NewTicker(time.Millisecond)
			defer ticker.Stop()
			for i := 0; ctx.Err() == nil; i++ {
				if _ = cache.Invalidate(ctx, "other:"+strconv.Itoa(i)); i%5 == 0 {
					<-ticker.C
				}
			}
		}()
	}
	return cache
}

// ids returns the ids to ask for, over and over.
func (s scenario) ids() []int {
	ids := []int{0}
	if s.keys > 1 {
		zipf := rand.NewZipf(rand.New(rand.NewPCG(1, 2)), 1.01, 1, uint64(s.keys-1))
		for range 1<<20 - 1 {
			ids = append(ids, int(zipf.Uint64()))
		}
	}
	return ids
}

// measure times the step that each worker's function returns. Steps are given the id to ask for.
func (s scenario) measure(b *testing.B, worker func() (step func(id int), check func())) {
	warm, _ := worker()
	for id := range cmp.Or(s.keys, 1) {
		warm(id)
	}
	ids := s.ids()
	run := func(next func() bool) {
		step, check := worker()
		i, fresh := rand.IntN(len(ids)), rand.IntN(1<<50)
		stepped := false
		for ; next(); i++ {
			if stepped = true; s.keys < 0 {
				step(fresh + i)
			} else {
				step(ids[i&(len(ids)-1)])
			}
		}
		if stepped {
			check()
		}
	}
	b.ReportAllocs()
	if !s.parallel {
		run(b.Loop)
		return
	}
	b.ResetTimer()
	b.RunParallel(func(pb *testing.PB) { run(pb.Next) })
}

func (s scenario) onRouter(b *testing.B, router string, bare bool) {
	rule := avalanche.Rule{Route: "GET /products/{id}", TTL: time.Hour, Public: true}
	others := bench.OtherRules(s.otherRules, rule)
	if s.rule != nil {
		s.rule(&rule)
	}
	var cache *avalanche.Cache
	if !bare {
		cache = s.cache(b, append(others, rule)...)
	}
	s.answer.Status, s.answer.Body = cmp.Or(s.answer.Status, 200), bench.JSON(cmp.Or(s.size, 1024))
	app, paths := bench.App(router, cache, s.answer), make([]string, max(1, s.keys))
	for id := range paths {
		paths[id] = "/products/" + strconv.Itoa(id) + s.query
	}
	s.measure(b, func() (func(int), func()) {
		var client bench.Client
		r := bench.Request(paths[0], s.header)
		return func(id int) {
			if s.keys < 0 {
				r.RequestURI = "/products/" + strconv.Itoa(id)
			} else {
				r.RequestURI = paths[id]
			}
			r.URL.Path = r.RequestURI[:len(r.RequestURI)-len(s.query)]
			client.Do(app, r)
		}, func() { client.Expect(b, strings.Trim(cmp.Or(s.want, "hit"), "-")) }
	})
}

func BenchmarkRoutes(b *testing.B) {
	for _, router := range bench.Routers {
		b.Run(router+"/bare", func(b *testing.B) { scenario{want: "-"}.onRouter(b, router, true) })
		for _, s := range scenarios {
			b.Run(router+"/"+s.name, func(b *testing.B) { s.onRouter(b, router, false) })
		}
	}
}

type product struct {
	ID   int
	Name string
}

func BenchmarkLoader(b *testing.B) {
	for _, s := range scenarios {
		if s.header != nil || s.query != "" || s.otherRules > 0 || s.want == "-" || s.size > 0 && s.keys <= 1000 && s.answer.Status == 0 {
			continue // it is about HTTP
		}
		b.Run(s.name, func(b *testing.B) {
			rule, want := avalanche.Rule{TTL: time.Hour}, error(nil)
			if s.rule != nil {
				s.rule(&rule)
			}
			if s.answer.Status == http.StatusNotFound {
				want = avalanche.ErrNotFound
			}
			loader, err := avalanche.NewLoader(s.cache(b), avalanche.LoaderConfig[int, product]{
				Name: "row", Rule: rule, Load: func(_ context.Context, id int) (product, error) { return product{id, "kettle"}, want },
			})
			if err != nil {
				b.Fatal(err)
			}
			s.measure(b, func() (func(int), func()) {
				var err error
				return func(id int) { _, err = loader.Get(context.Background(), id) }, func() {
					if err != want { //nolint:errorlint // it is returned bare
						b.Fatal(err)
					}
				}
			})
		})
	}
}
