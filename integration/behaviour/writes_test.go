package behaviour

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gin-gonic/gin"
	chimw "github.com/go-chi/chi/v5/middleware"

	"github.com/avalanche/avalanche/core"
	"github.com/avalanche/avalanche/ginmw"
	"github.com/avalanche/avalanche/internal/load"
	"github.com/avalanche/avalanche/internal/redistest"
)

// transaction commits a write after the handler has returned, and lets others read just before.
func transaction(committed *atomic.Int64, beforeCommit func()) middleware {
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if next.ServeHTTP(w, r); r.Method != http.MethodGet {
				beforeCommit()
				committed.Add(1)
			}
		})
	}
}

func TestAReadBeforeTheCommitDoesNotOutliveTheWrite(t *testing.T) {
	contexts := map[string]func(context.Context) (context.Context, func()){
		"the request's": func(ctx context.Context) (context.Context, func()) { return ctx, func() {} },
		"ending early":  func(ctx context.Context) (context.Context, func()) { return context.WithCancel(ctx) },
		"never ending":  func(ctx context.Context) (context.Context, func()) { return context.WithoutCancel(ctx), func() {} },
		"a write route": nil,
	}
	url := redistest.StartOne(t).URL
	everywhere(t, func(first *site) {
		for _, place := range []string{"above", "below", "above a timeout above"} {
			for name, derive := range contexts {
				var row atomic.Int64
				s, cfg := first.another(), patient(url)
				cfg.Namespace, cfg.SettleTime = fmt.Sprint(s.Name(), place, name), core.Off
				other, rules := newPod(s, 0, cfg, sayValue(&row), itemRule), []core.Rule{itemRule}
				commit := []middleware{transaction(&row, func() {
					s.get("/item/1").ok(fmt.Sprint(row.Load()))
					other.get("/item/1").ok(fmt.Sprint(row.Load()))
				})}
				if s.config, s.above = cfg, commit; place == "below" {
					s.above, s.below = nil, commit
				} else if place != "above" {
					s.above = append(s.above, chimw.Timeout(time.Minute))
				}
				if derive == nil {
					rules = append(rules, core.Rule{Route: "POST /top", Invalidates: []string{"item:1"}})
				}
				s.serve(func(w http.ResponseWriter, r *http.Request) {
					if r.Method == http.MethodPost && derive != nil {
						ctx, cancel := derive(r.Context())
						defer cancel()
						s.must(s.cache.Invalidate(ctx, "item:1"))
					}
					say(w, row.Load())
				}, rules...)
				s.get("POST /top").ok("0")
				for _, reader := range []*site{other, s} {
					if got := reader.get("/item/1"); got.body != "1" {
						s.Errorf("commit %s the cache, context %s: got %q", place, name, got.body)
					}
					eventually(s, "the page is cached again", func() bool { return reader.get("/item/1").header.Get("Age") != "" })
				}
				s.must(errors.Join(s.cache.Close(), other.cache.Close()))
			}
		}
	})
}

func TestInvalidateFindsTheRequestFromGinsContext(t *testing.T) {
	t.Parallel()
	s := &site{TB: t, proto: "h1", config: core.Config{SettleTime: core.Off}}
	s.open()
	var row atomic.Int64
	app := gin.New()
	app.GET("/item/:id", ginmw.New(s.cache, itemRule), func(c *gin.Context) { say(c.Writer, row.Load()) })
	app.POST("/top", func(c *gin.Context) {
		s.must(s.cache.Invalidate(c, "item:1"))
		s.get("/item/1").ok("0")
		row.Add(1)
	})
	s.listen(app).get("POST /top").ok("")
	s.get("/item/1").ok("1")
}

func TestInvalidateFindsTheRequestFromADerivedContextWhereNoMountSeesIt(t *testing.T) {
	t.Parallel()
	for _, proto := range []string{"h1", "h2"} {
		s := &site{TB: t, router: "mux", proto: proto, config: core.Config{SettleTime: core.Off}}
		s.open()
		var row atomic.Int64
		s.mount(nil, s.route("GET /item/{id}", sayValue(&row), s.on(itemRule)), s.route("POST /top", func(_ http.ResponseWriter, r *http.Request) {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(context.WithValue(r.Context(), userKey{}, "ann")), time.Minute)
			s.must(s.cache.Invalidate(ctx, "item:1"))
			cancel()
			s.get("/item/1").ok("0")
			row.Add(1)
		}))
		s.get("POST /top").ok("")
		s.get("/item/1").ok("1")
		eventually(t, "it is cached again", func() bool { return s.get("/item/1").header.Get("Age") != "" })
		if runs := s.runs.Load(); runs > 50 {
			t.Errorf("%s: the hold outlasted its request, for %d runs", proto, runs)
		}
	}
}

func TestAReadBeforeTheCommitOfAWriteWhoseClientHasGoneIsNotKept(t *testing.T) {
	t.Parallel()
	var row atomic.Int64
	ctx, leave := context.WithCancel(t.Context())
	s, committed := &site{TB: t, router: "mux", proto: "h1", config: core.Config{SettleTime: core.Off}}, make(chan struct{})
	s.above = []middleware{transaction(&row, func() {
		s.get("/item/1").ok("0")
		close(committed)
	})}
	s.serve(func(w http.ResponseWriter, r *http.Request) {
		if say(w, row.Load()); r.Method == http.MethodPut {
			leave()
			<-r.Context().Done()
		}
	}, itemRule)
	s.send(s.request(ctx, "PUT /item/1"))
	<-committed
	eventually(t, "it has committed", func() bool { return row.Load() == 1 })
	s.get("/item/1").ok("1")
}

func TestAnInvalidationOutsideARequestHoldsNothing(t *testing.T) {
	simulated(t, func(s *site) {
		s.serve(func(w http.ResponseWriter, r *http.Request) {
			if say(w, "x"); r.Method == http.MethodPost {
				s.must(s.cache.Invalidate(r.Context(), "item:1"))
			}
		}, itemRule)
		s.must(s.cache.Invalidate(s.Context(), "item:1"))
		s.app.ServeHTTP(httptest.NewRecorder(), httptest.NewRequestWithContext(s.Context(), http.MethodPost, "/top", nil))
		s.get("/item/1").says("stored")
		s.get("/item/1").says("hit")
	})
}

// replica shows the writes that are older than its lag.
type replica struct {
	lag time.Duration
	row atomic.Int64
}

func (db *replica) write() { time.AfterFunc(db.lag, func() { db.row.Add(1) }) }

func TestWhatWasReadFromALaggingReplicaIsFilledOnceMore(t *testing.T) {
	rules := map[string]core.Rule{
		"default":    itemRule,
		"no refresh": with(itemRule, func(r *core.Rule) { r.NoEarlyRefresh = true }),
		"pinned":     with(itemRule, func(r *core.Rule) { r.Pinned = true }),
		"stale":      with(itemRule, func(r *core.Rule) { r.StaleWhileRevalidate, r.StaleIfError = time.Hour, time.Hour }),
		"scoped":     with(itemRule, func(r *core.Rule) { r.Public, r.Scope = false, func(core.Caller) string { return "all" } }),
	}
	simulated(t, func(s *site) {
		for name, rule := range rules {
			for _, readsPerSecond := range []int{0, 100} {
				db := &replica{lag: 1500 * ms}
				s := s.another().serve(sayValue(&db.row), rule)
				s.get("/item/1").ok("0")
				db.write()
				s.must(s.cache.Invalidate(s.Context(), "item:1"))
				s.get("/item/1").ok("0")
				if wait := load.After(3 * time.Second); readsPerSecond > 0 {
					load.OpenLoop(readsPerSecond, wait, func(int) { s.get("/item/1") })
				} else {
					<-wait
				}
				for range 10 {
					if got := s.get("/item/1"); got.body != "1" {
						s.Errorf("%s rule, %d reads a second: got %q", name, readsPerSecond, got.body)
					}
					time.Sleep(time.Second)
				}
				s.ran(3)
			}
		}
	})
}

func TestAReplicasNotFoundAndPagesBuiltOnItsRowsSettleToo(t *testing.T) {
	inBubble(t, func(s *site) {
		var db rows
		var l *core.Loader[int, row]
		var exists atomic.Bool
		s.serve(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/top" {
				got, _ := l.Get(r.Context(), 1)
				say(w, got.Price)
			} else if !exists.Load() {
				w.WriteHeader(http.StatusNotFound)
			}
		}, itemRule, with(public, func(r *core.Rule) { r.Route = "GET /top" }))
		l = db.loader(s, core.Rule{TTL: time.Hour})
		s.must(s.cache.Invalidate(s.Context(), "item:1", "item:2"))
		s.gets(l, 1, 0, nil)
		s.get("/item/2").is(404, "")
		time.Sleep(time.Second)
		db.price.Store(1)
		exists.Store(true)
		time.Sleep(900 * ms)
		s.get("/top").ok("0")
		time.Sleep(1100 * ms)
		s.get("/top").ok("1")
		s.get("/item/2").ok("")
	})
}

func TestSettleTimeCanBeChanged(t *testing.T) {
	inBubble(t, func(s *site) {
		for settle, want := range map[time.Duration]string{core.Off: "0", 0: "0", 10 * time.Second: "1"} {
			s, db := s.another(), &replica{lag: 5 * time.Second}
			s.config.SettleTime = settle
			s.serve(sayValue(&db.row), itemRule)
			db.write()
			s.must(s.cache.Invalidate(s.Context(), "item:1"))
			s.get("/item/1").ok("0")
			time.Sleep(15 * time.Second)
			s.get("/item/1").ok(want)
		}
	})
}

func TestARedirectLeavesAGoodPageAlone(t *testing.T) {
	simulated(t, func(s *site) {
		for _, rule := range []core.Rule{itemRule, public} {
			s := s.another().serve(func(w http.ResponseWriter, r *http.Request) {
				if r.Method == http.MethodPost {
					http.Redirect(w, r, "/item/1", http.StatusSeeOther)
				}
				say(w, "x")
			}, rule)
			s.get("/item/1").says("stored")
			s.get("POST /top").is(303, "*")
			s.get("/item/1").says("hit")
		}
	})
}

func TestAWriteThatReadsItsRowBackDoesNotWaitForItself(t *testing.T) {
	inBubble(t, func(s *site) {
		var db rows
		var l *core.Loader[int, row]
		s.serve(func(_ http.ResponseWriter, r *http.Request) {
			s.must(s.cache.Invalidate(r.Context(), "item:1"))
			s.gets(l, 1, 0, nil)
		})
		l = db.loader(s, core.Rule{TTL: time.Hour})
		began := time.Now()
		if s.get("POST /top"); time.Since(began) != 10*ms {
			s.Errorf("it took %v, and the load 10 ms", time.Since(began))
		}
	})
}

func TestALongRequestDoesNotKeepOtherWritesOnItsConnectionOpen(t *testing.T) {
	t.Parallel()
	s := &site{TB: t, router: "mux", proto: "h2", config: core.Config{SettleTime: core.Off}}
	started, finish := make(chan struct{}), make(chan struct{})
	defer close(finish)
	s.serve(func(w http.ResponseWriter, r *http.Request) {
		if say(w, "x"); r.Method == http.MethodPost {
			close(started)
			<-finish
		}
	}, itemRule)
	s.later("POST /top")
	<-started
	for range 20 {
		s.get("PUT /item/1")
		eventually(t, "it is cached", func() bool { return s.get("/item/1").header.Get("Age") != "" })
	}
	if runs := s.runs.Load(); runs > 100 {
		t.Errorf("%d runs", runs)
	}
}

func TestASlowWriteThatKeepsAPageFromBeingStoredIsLogged(t *testing.T) {
	inBubble(t, func(s *site) {
		s.serve(func(w http.ResponseWriter, r *http.Request) {
			if say(w, "x"); r.Method == http.MethodPost {
				s.must(s.cache.Invalidate(r.Context(), "item:1"))
				time.Sleep(time.Minute)
			}
		}, itemRule)
		written := s.later("POST /top")
		load.OpenLoop(100, load.After(3*time.Second), func(int) { s.get("/item/1").ok("x") })
		s.get("/item/1").says("hit")
		s.logged("pass context.Background()", 1)
		<-written
	})
}

func TestASettlingEntryStandsInIfItsSecondFillFails(t *testing.T) {
	inBubble(t, func(s *site) {
		for lasts, rule := range map[time.Duration]core.Rule{50 * time.Minute: itemRule, 24 * time.Hour: with(itemRule, func(r *core.Rule) { r.Pinned = true })} {
			origin := new(flaky)
			s := s.another().serve(origin.serve, rule)
			s.must(s.cache.Invalidate(s.Context(), "item:1"))
			s.get("/item/1").ok("x")
			origin.down.Store(true)
			time.Sleep(lasts)
			s.get("/item/1").ok("x")
		}
	})
}

func TestWritesToOneRowDoNotFillTheQueueDuringAnOutage(t *testing.T) {
	t.Parallel()
	set := redistest.StartOne(t)
	fleet := newPods(t, 1, core.Config{RedisURL: set.URL}, echoID, itemRule)
	set.Masters[0].Kill()
	fleet.awaitRedis(false)
	for range 1000 {
		fleet[0].get("PUT /item/1").says("unconfirmed")
	}
	if queued := fleet[0].cache.Stats().Redis.QueuedInvalidations; queued > 10 {
		t.Errorf("%d are queued", queued)
	}
}

func TestAWriteClearsThe404ThatItSendsItsClientTo(t *testing.T) {
	everywhere(t, func(s *site) {
		for _, write := range [][]core.Rule{nil, {{Route: "POST /top", LimitsOnly: true}}, {{Route: "GET /top", TTL: time.Hour}}} {
			var exists atomic.Bool
			s := s.another().serve(func(w http.ResponseWriter, r *http.Request) {
				if r.Method == http.MethodPost {
					exists.Store(true)
					w.Header().Set("Location", r.URL.Query().Get("to"))
					w.WriteHeader(http.StatusSeeOther)
				} else if !exists.Load() {
					w.WriteHeader(http.StatusNotFound)
				}
			}, append(write, itemRule)...)
			for i, to := range []string{"/item/0", "item/1?new=1", "https://SHOP.test:8443/item/2", "https://public.test/item/3", "https://elsewhere.test/item/4"} {
				exists.Store(false)
				s.get(fmt.Sprint("/item/", i)).is(404, "")
				s.get("POST /top?to="+to, "X-Forwarded-Host: public.test").is(303, "")
				s.get(fmt.Sprint("/item/", i)).is(map[bool]int{true: 404, false: 200}[strings.Contains(to, "elsewhere")], "")
			}
		}
	})
}

func TestAWriteReachesOtherSpellingsOfItsRow(t *testing.T) {
	spellings := []string{"Hello", "hello", "HELLO", "h%C3%A9llo", "he%CC%81llo", "hello%20"}
	simulated(t, func(s *site) {
		var row atomic.Int64
		s.serve(sayValue(&row), itemRule)
		for _, written := range spellings {
			for _, write := range []func(){
				func() { s.get("PUT /item/" + written) },
				func() { s.must(s.cache.InvalidateURL(s.Context(), "/item/"+written)) },
				func() {
					s.must(s.cache.Invalidate(s.Context(), "item:"+s.request(s.Context(), "/"+written).URL.Path[1:]))
				},
			} {
				s.get("/item/other")
				row.Add(1)
				write()
				for _, read := range spellings {
					s.get("/item/" + read).ok(fmt.Sprint(row.Load()))
				}
				s.get("/item/other").says("hit")
			}
		}
	})
}

func TestAWriteWaitsForEveryInstance(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	var row atomic.Int64
	cable := redistest.StartProxy(t, server.Addr)
	far := newPod(t, 0, patient(cable.URL()), sayValue(&row), itemRule)
	near := newPod(t, 1, patient("redis://"+server.Addr), sayValue(&row), itemRule)
	cable.SetRoundTrip(60 * ms)
	for i := range 20 {
		far.get("/item/1").ok(fmt.Sprint(row.Load()))
		if row.Add(1); i%2 == 0 {
			near.must(near.cache.Invalidate(t.Context(), "item:1"))
		} else {
			near.get("PUT /item/1").has("Cache-Status", "avalanche; fwd=method")
		}
	}
	if got := near.cache.Stats().Redis; got.Unconfirmed != 0 || got.Instances != 2 {
		t.Errorf("%+v", got)
	}

	near.must(far.cache.Close())
	near.must(near.cache.Invalidate(t.Context(), "item:1")) // it does not wait for one that has left
}

func TestAnInstanceThatHasGoneSilentDelaysOnlyTheFirstWrites(t *testing.T) {
	t.Parallel()
	const budget = time.Second
	server := redistest.Start(t)
	cable := redistest.StartProxy(t, server.Addr)
	var row atomic.Int64
	silent := newPod(t, 0, patient(cable.URL()), sayValue(&row), itemRule)
	s := newPod(t, 1, core.Config{RedisURL: "redis://" + server.Addr, RedisBudget: budget}, sayValue(&row), itemRule)
	silent.get("/item/1").ok("0")
	cable.Cut.Store(true)
	row.Add(1)
	s.get("PUT /item/1").has("Cache-Status", "avalanche; fwd=method; detail=unconfirmed")
	if err := s.cache.Invalidate(t.Context(), "item:1"); !errors.Is(err, core.ErrUnconfirmed) || !errors.Is(err, core.ErrNotPropagated) {
		t.Errorf("Invalidate returned %v", err)
	}
	began := time.Now()
	for range 10 {
		s.get("PUT /item/1")
	}
	if took := time.Since(began); took > 2*budget {
		t.Errorf("10 more writes took %v", took)
	}
	eventually(t, "it no longer counts", func() bool { return s.cache.Invalidate(t.Context(), "item:2") == nil })
	cable.Cut.Store(false)
	silent.comesTo("/item/1", "1")
}

func TestOneHugeInvalidationLeavesOtherEntries(t *testing.T) {
	var version atomic.Int64
	fleet := newPods(t, 2, patient(redistest.StartOne(t).URL), sayValue(&version), itemRule)
	tags := make([]string, 600_000/slowdown)
	for i := range tags {
		tags[i] = fmt.Sprint("item:", i)
	}
	first, last := "/item/0", fmt.Sprint("/item/", len(tags)-1)
	for _, s := range fleet {
		for _, path := range []string{first, last, "/item/other"} {
			s.get(path).ok("0")
		}
	}
	version.Store(1)
	fleet[0].must(fleet[0].cache.Invalidate(t.Context(), tags...))
	for _, s := range fleet {
		s.get(first).ok("1")
		s.get(last).ok("1")
		s.get("/item/other").ok("0")
	}
}
