// Package core is the cache itself, with no web framework in it.
//
// Apps import the root package, or this one together with one of ginmw, echomw, echov5mw and
// nethttpmw to link only their own framework. Start at [New], [Config] and [Rule].
package core

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/avalanche/avalanche/core/internal/engine"
	"github.com/avalanche/avalanche/core/internal/filter"
	"github.com/avalanche/avalanche/core/internal/guard"
	"github.com/avalanche/avalanche/core/internal/monitor"
	"github.com/avalanche/avalanche/core/internal/pipeline"
	"github.com/avalanche/avalanche/core/internal/queries"
)

const (
	defaultMemory     = 100 << 20
	defaultSettleTime = 2 * time.Second
)

// Cache is safe for concurrent use. One serves any number of routers, mounts and loaders.
type Cache struct {
	config   Config // with the rule file's settings as they were at New
	log      *slog.Logger
	engine   *engine.Engine
	windows  *guard.Windows
	filters  map[string]*filter.Filter
	pipeline *pipeline.Pipeline
	queries  *queries.Host
	alarms   alarms
	warming  warming

	redisBytes, redisLimit atomic.Int64 // as last read

	closeOnce  sync.Once
	closeRedis func() error

	mu          sync.Mutex
	rules       []*rule // of the table, the mounts and the loaders
	tableRules  []*rule
	records     map[string]*monitor.Record
	backends    map[string]backend
	switchedOff map[string]bool
}

// New checks the configuration and starts the cache. It does not wait for Redis or for filters to load.
func New(cfg Config) (*Cache, error) {
	c, err := newCache(cfg)
	if err != nil {
		return nil, fmt.Errorf("avalanche: %w", err)
	}
	return c, nil
}

func newCache(given Config) (*Cache, error) {
	cfg, t, text, err := load(given)
	if err != nil {
		return nil, err
	}
	client, closeRedis, err := openRedis(&cfg)
	if err != nil {
		return nil, err
	}
	c := &Cache{
		config: cfg, log: cmp.Or(cfg.Logger, slog.Default()), closeRedis: closeRedis,
		engine:  engine.New(int64(cmp.Or(cfg.Memory, defaultMemory))),
		filters: map[string]*filter.Filter{}, records: map[string]*monitor.Record{}, backends: map[string]backend{},
		switchedOff: map[string]bool{},
	}
	c.engine.SettleTime = cmp.Or(cfg.SettleTime, defaultSettleTime)
	c.alarms.queue = make(chan Alarm, maxQueuedAlarms)
	c.warming.turn = make(chan struct{}, 1)
	var counter guard.Fleet
	if client != nil {
		c.connect(client)
		counter = c.engine.Fleet
	}
	c.windows = guard.NewWindows(c.engine.Clock, counter)
	c.pipeline = pipeline.New(c.engine, c.log, c.windows, c.redisBudget())
	c.queries = c.newSQLHost()
	for _, f := range cfg.Filters {
		c.addFilter(c.fromColumn(f))
	}
	for _, b := range cfg.Backends {
		c.backends[b.Name] = backend{c.newCap(b.Name, b.MaxConcurrent), c.newPacer("backend "+b.Name, b.RunRate)}
	}
	c.install(t)
	c.engine.Start()
	c.engine.Go(c.watch)
	c.engine.Go(c.missStart)
	if given.RulesFile != "" {
		c.engine.Go(func(ctx context.Context) { c.followFile(ctx, given, text) })
	}
	return c, nil
}

func (c *Cache) addFilter(f Filter) {
	c.filters[f.Name] = c.engine.AddFilter(filter.Options{
		Name: f.Name, Load: f.Load, Check: f.Check,
		FalsePositives: cmp.Or(f.FalsePositives, 0.001), RebuildEvery: cmp.Or(f.RebuildEvery, time.Hour),
		OnError: func(err error) {
			c.log.Warn("avalanche: a filter has failed", "filter", f.Name, "error", err)
		},
		OnUnsure: func() {
			c.log.Warn("avalanche: a filter has found rows that nobody announced, so it answers 503 instead of 404",
				"filter", f.Name,
				"fix", "Give the filter a Check function, or invalidate "+f.Name+":<id> after each insert.")
		},
	})
}

// install puts a table to use, and retires the rules of the last one that it does not have.
func (c *Cache) install(t ruleSet) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, r := range t.rules {
		if r.live.Policy == nil {
			c.activateRoute(r)
		}
	}
	c.pipeline.SetTable(t.table)
	old := c.tableRules
	c.tableRules = t.rules
	for _, r := range old {
		if !slices.Contains(t.rules, r) {
			var successor *engine.Policy
			if i := slices.IndexFunc(t.rules, r.keysLike); i >= 0 {
				successor = t.rules[i].live.Policy
			}
			r.live.Policy.Retire(successor)
			c.rules = slices.DeleteFunc(c.rules, func(live *rule) bool { return live == r })
		}
	}
}

func (c *Cache) liveRules() []*rule {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.rules)
}

func (c *Cache) mainRules() []*rule {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.tableRules
}

// distinctRules lists a Rule once, although it may be mounted in several places.
func (c *Cache) distinctRules() []*rule {
	seen := map[string]bool{}
	return slices.DeleteFunc(c.liveRules(), func(r *rule) bool {
		repeated := seen[r.Name]
		seen[r.Name] = true
		return repeated
	})
}

func (c *Cache) findRule(name string) (*rule, error) {
	var names []string
	for _, r := range c.liveRules() {
		if r.Name == name || r.Name == normalRoute(name) {
			return r, nil
		}
		names = append(names, r.Name)
	}
	return nil, fmt.Errorf("avalanche: there is no rule named %q; there are: %.500s", name, listOrNone(names))
}

// Start waits for the first contact with Redis and for the filters, then runs warm-up. Call it once the
// routes are in place; app is the root handler. Only warm-up needs it, and replays of requests that no http.Server
// delivered.
//
// ctx bounds only the wait: the work goes on, and the cache serves whatever Start returns.
// The error is ctx's or a filter's. URLs that could not be warmed are logged and given to OnWarm.
func (c *Cache) Start(ctx context.Context, app http.Handler) error {
	if app != nil {
		c.pipeline.SetApp(app)
		c.reportUnmatchedRules(app)
	}
	c.reportUnmatchedTags()
	c.warming.asked.Store(true)
	done := make(chan error, 1)
	started := c.engine.Go(func(ctx context.Context) {
		var errs []error
		if f := c.engine.Fleet; f != nil {
			<-f.Contacted()
		}
		for name, f := range c.filters {
			if err := f.Wait(ctx); err != nil {
				errs = append(errs, fmt.Errorf("avalanche: filter %q: %w", name, err))
			}
		}
		c.warming.first.Do(func() {
			_, _ = c.Warm(ctx) // it logs its failures
			c.warming.finished.Store(true)
		})
		done <- errors.Join(errs...)
	})
	if !started {
		return errClosed
	}
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

var errClosed = errors.New("avalanche: the cache is closed")

// Ready reports whether the filters have had their first load and Start's warm-up has ended.
// It is for a readiness probe, so trouble with Redis does not make it false.
func (c *Cache) Ready() bool {
	for _, f := range c.filters {
		if !f.Tried() {
			return false
		}
	}
	return !c.engine.Closed() && (c.warming.finished.Load() || len(c.warmSources()) == 0)
}

// Close stops all background work. Requests that still arrive go to their handlers.
func (c *Cache) Close() (err error) {
	c.closeOnce.Do(func() {
		c.engine.Close()
		c.windows.Close()
		err = c.closeRedis()
	})
	return err
}

// Switch turns a rule's caching off or on, in the whole fleet in about a second. The guard stays on.
func (c *Cache) Switch(name string, on bool) error {
	r, err := c.findRule(name)
	if err != nil {
		return err
	}
	if c.engine.Fleet == nil {
		c.applySwitch(r.Name, on)
	} else if err := c.engine.Fleet.Switch(r.Name, on); err != nil {
		return fmt.Errorf("%w: %w", ErrNotPropagated, err)
	}
	return nil
}

func (c *Cache) applySwitch(name string, on bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.switchedOff[name] = !on
	if rec := c.records[name]; rec != nil && rec.Off.Swap(!on) == on {
		c.log.Info("avalanche: a rule was switched", "rule", name, "on", on)
	}
}
