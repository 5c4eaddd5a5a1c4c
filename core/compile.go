package core

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/ulule/limiter/v3"

	"github.com/avalanche/avalanche/core/internal/engine"
	"github.com/avalanche/avalanche/core/internal/header"
	"github.com/avalanche/avalanche/core/internal/hot"
	"github.com/avalanche/avalanche/core/internal/ledger"
	"github.com/avalanche/avalanche/core/internal/monitor"
	"github.com/avalanche/avalanche/core/internal/pipeline"
	"github.com/avalanche/avalanche/core/internal/reqkey"
	"github.com/avalanche/avalanche/core/internal/response"
	"github.com/avalanche/avalanche/core/internal/route"
)

const (
	defaultJitter  = 0.2
	defaultNullTTL = 10 * time.Second
	defaultMaxBody = 4 << 20
	defaultTimeout = 30 * time.Second
	// Every caching rule tracks this many hot keys, for the dashboard.
	shownHotKeys = 16
)

// rule is a Rule that has been checked, with its defaults filled in.
type rule struct {
	Rule
	live     *pipeline.Rule // what serves it
	replaces *rule          // during a reload, the rule of the same name that it takes over from
}

// resolve checks a rule and fills in its defaults. It starts nothing, so it can run on a file alone.
func resolve(cfg *Config, given Rule, forLoader bool) (*rule, error) {
	var c checker
	var pattern route.Pattern
	var params, skip []string
	if given.Route != "" {
		var err error
		pattern, err = route.Parse(given.Route)
		c.noError(err, "Route")
		params = append([]string{}, pattern.Params()...)
	}
	caches := given.caches(pattern.Method)
	if forLoader {
		params, skip = []string{"id"}, slices.Concat(httpFields, []string{"Tags", "Filter"})
		for _, field := range httpFields {
			c.that(!given.has(field), field, "has no meaning for a loader")
		}
	} else if !caches {
		skip = given.unusedFields()
	}
	live := &pipeline.Rule{Pattern: pattern, HasRoute: given.Route != "", Caches: caches,
		OwnFallback: given.Fallback.given()}
	r := &rule{Rule: given.withDefaults(cfg.Defaults, skip), live: live}
	r.Name = cmp.Or(r.Name, normalRoute(r.Route))
	c.rule(&r.Rule, pattern.Method, caches)
	live.Tags = c.templates(r.Tags, params, "Tags")
	live.Invalidates = c.templates(r.Invalidates, params, "Invalidates")
	if r.Filter != "" {
		live.FilterTag = c.templates([]string{r.Filter}, params, "Filter")[0]
		name, id, _ := strings.Cut(r.Filter, ":")
		var known []string
		for _, f := range cfg.Filters {
			known = append(known, f.Name)
		}
		c.that(strings.Contains(id, "{"), "Filter",
			"%q must be a filter's name and a parameter, as in product:{id}", r.Filter)
		c.that(slices.Contains(known, name), "Filter", "there is no filter named %q; there are: %s", name,
			listOrNone(known))
	}
	if c.err != nil {
		return nil, given.blame(r.Name, c.err)
	}
	r.MaxBody = cmp.Or(r.MaxBody, defaultMaxBody)
	r.copySettings()
	r.setKeying(cfg)
	return r, nil
}

var gzipPolicies = map[Compression]response.GzipPolicy{
	CompressAuto: response.GzipIfSafe, CompressAlways: response.GzipAlways, CompressNever: response.GzipNever,
}

func (r *rule) copySettings() {
	live := r.live
	live.Name, live.NameTag = r.Name, ledger.Hash(ledger.Rule, r.Name)
	live.FollowHeaders, live.Shadow, live.Timeout = r.FollowHeaders, r.Shadow, r.Timeout
	live.ReadOnly = r.ReadOnly
	live.Statuses, live.Envelope = r.Statuses, response.Envelope(r.Envelope)
	live.MaxBody, live.Gzip = int(r.MaxBody), gzipPolicies[r.Compress]
	live.NotFound, live.Fallback = pipeline.Substitute(r.NotFound), pipeline.Substitute(r.Fallback)
	live.RequestRate = limiter.Rate{Limit: int64(r.RequestRate.Limit), Period: r.RequestRate.period()}
	live.ClientRate = limiter.Rate{Limit: int64(r.ClientRate.Limit), Period: r.ClientRate.period()}
	if scope := r.Scope; scope != nil {
		live.Scope = func(req *http.Request, frame Frame) string { return scope(Caller{req, frame}) }
	}
}

// keyVersion changes with the meaning of keys and stored responses, so that no release reads another's.
const keyVersion = "2"

func (r *rule) setKeying(cfg *Config) {
	k := reqkey.Keying{
		Query: header.NewNames(r.Query, strings.Clone), Cookies: header.NewNames(r.Cookies, strings.Clone),
		Headers:        header.NewNames(r.Headers, http.CanonicalHeaderKey),
		Unkeyed:        header.NewNames(cfg.UnkeyedHeaders, http.CanonicalHeaderKey),
		SessionCookies: header.NewNames(cfg.SessionCookies, strings.Clone),
	}
	for _, text := range cfg.TrustedProxies {
		prefix, _ := parseProxy(text)
		k.Proxies = append(k.Proxies, prefix)
	}
	r.live.Guests, r.live.Members = k, k
	r.live.Guests.Public, r.live.Members.Scoped = r.Public, true
	flags := []string{keyVersion, r.funcNames["Scope"], fmt.Sprint(r.Public, r.Scope != nil, r.Query == nil, r.Shadow)}
	r.live.KeySettings = pipeline.Fingerprint(flags, k.Query, k.Headers, k.Cookies, k.SessionCookies, k.Unkeyed)
	identity := []string{fmt.Sprint(r.live.KeySettings), r.Name}
	if r.unnamed || r.Name == normalRoute(r.Route) {
		identity[1] = r.live.Pattern.Example() // whatever its parameters are called
	}
	r.live.KeyID = pipeline.Fingerprint(identity)
}

// normalRoute gives "get  /a" and "GET /a" one name.
func normalRoute(text string) string {
	words := strings.Fields(text)
	if len(words) > 1 && words[0][0] != '/' {
		words[0] = strings.ToUpper(words[0])
	}
	return strings.Join(words, " ")
}

// ruleSet is the rules of one table.
type ruleSet struct {
	rules []*rule
	table *pipeline.Table
}

// newTable checks rules. reuse may give a live rule to keep in place of an equal new one.
func newTable(cfg *Config, rules []Rule, mounted bool, reuse func(*rule) *rule) (set ruleSet, err error) {
	set.table = new(pipeline.Table)
	names := map[string]bool{}
	for i, given := range rules {
		if given.Route == "" &&
			(!mounted || slices.ContainsFunc(rules[:i], func(r Rule) bool { return r.Route == "" })) {
			return set, given.blame(cmp.Or(given.Name, fmt.Sprint("number ", i+1)),
				&fieldError{"Route", errors.New(`is missing: give one such as "GET /products/{id}"`)})
		}
		r, err := resolve(cfg, given, false)
		if err != nil {
			return set, err
		}
		if reuse != nil {
			r = reuse(r)
		}
		if other := set.table.Add(r.live); other != nil {
			return set, given.blame(r.Name,
				&fieldError{"Route", fmt.Errorf("matches the same requests as rule %q", other.Name)})
		}
		if names[r.Name] {
			return set, given.blame(r.Name, &fieldError{"Name", errors.New("is taken by another rule")})
		}
		names[r.Name], set.rules = true, append(set.rules, r)
	}
	return set, nil
}

// activateRoute is activate for a route, whose responses belong to the release that made them.
func (c *Cache) activateRoute(r *rule) {
	c.activate(r, engine.Contents{Decode: response.Decode, PerRelease: true})
	if r.live.Caches && c.engine.Fleet != nil {
		c.engine.Fleet.ServeRoutes()
	}
}

// activate gives a rule its policy and guard. The caller holds c.mu.
func (c *Cache) activate(r *rule, contents engine.Contents) {
	if c.records[r.Name] == nil {
		c.records[r.Name] = monitor.NewRecord(r.Name, c.log)
	}
	rec := c.records[r.Name]
	rec.Off.Store(c.switchedOff[r.Name])
	p := &engine.Policy{
		Name: r.Name, TTL: r.TTL, MemoryTTL: r.MemoryTTL, JitterSpan: r.JitterSpan,
		JitterShare:          max(0, cmp.Or(r.Jitter, defaultJitter)),
		NullTTL:              max(0, min(cmp.Or(r.NullTTL, defaultNullTTL), cmp.Or(r.TTL, time.Hour))),
		StaleWhileRevalidate: r.StaleWhileRevalidate, StaleIfError: r.StaleIfError,
		Timeout: cmp.Or(r.Timeout, defaultTimeout), SoftTimeout: r.SoftTimeout,
		HasFallback: r.Fallback.given() && (r.live.OwnFallback || r.live.Caches),
		Counters:    &rec.Counters, Contents: contents,
	}
	if r.JitterSpan > 0 {
		p.JitterShare = 0
	}
	defer func() { r.replaces = nil }()
	var predecessor *pipeline.Rule
	if r.replaces != nil && r.replaces.keysLike(r) {
		predecessor = r.replaces.live
	}
	r.live.Start(c.pipeline, p, rec, predecessor)
	c.rules = append(c.rules, r)
	if r.Shadow {
		return
	}
	p.EarlyRefresh, p.Pinned, p.Guard = !r.NoEarlyRefresh, r.Pinned, c.newGuard(r)
	if r.CacheQueries {
		r.live.Queries = c.engine.QueryPolicy(p)
	}
	if name, _, ok := strings.Cut(r.Filter, ":"); ok {
		p.Filter = c.filters[name]
	}
	if r.live.Caches {
		p.Hot = hot.New[*engine.Spec](max(r.KeepHot.Top, shownHotKeys), cmp.Or(r.KeepHot.Window, 10*time.Minute))
	}
	if p.KeepsHot = r.KeepHot.Top > 0; p.KeepsHot {
		c.engine.KeepHot(p, r.KeepHot.Top, cmp.Or(r.KeepHot.Every, r.TTL/2))
	}
}
