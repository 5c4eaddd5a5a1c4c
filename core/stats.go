package core

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/avalanche/avalanche/core/cachetrace"
	"github.com/avalanche/avalanche/core/internal/engine"
	"github.com/avalanche/avalanche/core/internal/monitor"
)

// Stats is a snapshot of this instance. Counters run from New.
type Stats struct {
	Ready   bool          `json:"ready"`
	Rules   []RuleStats   `json:"rules"`
	Filters []FilterStats `json:"filters"`
	Memory  MemoryStats   `json:"memory"`
	// Redis is nil without Redis.
	Redis *RedisStats `json:"redis"`
	// SQL is nil unless sqlcache has opened a database.
	SQL *SQLStats `json:"sql"`
	// Alarms are the latest, oldest first.
	Alarms []Alarm `json:"alarms"`
}

// RuleStats describes one rule or loader.
type RuleStats struct {
	Name string `json:"name"`
	// Mode is "cache", "limits", "shadow" or "off".
	Mode string `json:"mode"`
	// Requests is the sum of Answers.
	Requests uint64  `json:"requests"`
	Answers  Answers `json:"answers"`
	// Uncached says why responses were not stored, the most common reason first.
	Uncached []ReasonStats `json:"uncached"`

	// Runs counts calls of the handler. Refreshes and Failures are among them.
	Runs      uint64 `json:"runs"`
	Refreshes uint64 `json:"refreshes"`
	Failures  uint64 `json:"failures"`
	// Latency is a histogram of the runs, and LatencySum their total time.
	Latency    []LatencyBucket `json:"latency"`
	LatencySum time.Duration   `json:"latency_sum"`

	Expirations uint64 `json:"expirations"`
	Evictions   uint64 `json:"evictions"`

	BreakerOpen bool `json:"breaker_open"`
	// Cap is the present limit on concurrent runs, or 0 for none. It, Running and Queued are the same for all rules
	// that share it.
	Cap     int `json:"cap"`
	Running int `json:"running"`
	Queued  int `json:"queued"`

	HotKeys []HotKey    `json:"hot_keys"`
	Shadow  ShadowStats `json:"shadow"`
}

// Answers counts requests by how they were answered. Each counts once.
type Answers struct {
	Memory    uint64 `json:"memory"`
	Redis     uint64 `json:"redis"`
	Stale     uint64 `json:"stale"`     // while a refresh ran
	Null      uint64 `json:"null"`      // a stored "not found"
	Filtered  uint64 `json:"filtered"`  // by a Bloom filter
	Coalesced uint64 `json:"coalesced"` // by another request's fill
	Miss      uint64 `json:"miss"`      // by its own fill
	Bypassed  uint64 `json:"bypassed"`
	Degraded  uint64 `json:"degraded"` // with stale data or the fallback, after a failure or refusal
	Shed      uint64 `json:"shed"`     // with 503
	Limited   uint64 `json:"limited"`  // over RequestRate or ClientRate
	Cancelled uint64 `json:"cancelled"`
	Shadowed  uint64 `json:"shadowed"`
}

// Hits counts the requests that were answered properly without a handler run of their own.
func (a Answers) Hits() uint64 {
	return a.Memory + a.Redis + a.Stale + a.Null + a.Filtered + a.Coalesced
}

// ReasonStats counts one reason for not caching.
type ReasonStats struct {
	// Kind is one of a fixed set. Name is the header, cookie or parameter at fault, if there is one.
	Kind  string `json:"kind"`
	Name  string `json:"name"`
	Count uint64 `json:"count"`
	Fix   string `json:"fix"`
}

// LatencyBucket counts the runs that took longer than the bucket before it and no longer than UpTo.
// The last bucket's UpTo is 0, for no bound.
type LatencyBucket struct {
	UpTo  time.Duration `json:"up_to"`
	Count uint64        `json:"count"`
}

// HotKey is one of a rule's most requested paths or ids, with an estimate of its recent requests.
type HotKey struct {
	Key      string `json:"key"`
	Requests uint64 `json:"requests"`
}

// FilterStats describes a Bloom filter.
type FilterStats struct {
	Name string `json:"name"`
	// Active is false while the filter lets everything through.
	Active   bool   `json:"active"`
	IDs      uint64 `json:"ids"`
	Capacity uint64 `json:"capacity"`
	Bytes    uint64 `json:"bytes"`
	// Repairs counts ids that existed although the filter lacked them.
	Repairs uint64 `json:"repairs"`
}

// MemoryStats describes the first tier.
type MemoryStats struct {
	Entries int    `json:"entries"`
	Bytes   uint64 `json:"bytes"`
	Limit   uint64 `json:"limit"`
	// ExpiringBySecond counts the entries that expire in each of the next 60 seconds, and ExpiringByMinute likewise.
	ExpiringBySecond []int `json:"expiring_by_second"`
	ExpiringByMinute []int `json:"expiring_by_minute"`
}

// RedisStats describes the second tier.
type RedisStats struct {
	// Up is false while Redis is away or our breaker for it is open.
	Up bool `json:"up"`
	// Bytes and Limit are Redis's own used_memory and maxmemory, read every few seconds.
	Bytes int64 `json:"bytes"`
	Limit int64 `json:"limit"`
	// QueuedInvalidations wait to be published. InvalidationLag is the age of the oldest, or else
	// how long the latest took to come back from the log.
	QueuedInvalidations int           `json:"queued_invalidations"`
	InvalidationLag     time.Duration `json:"invalidation_lag"`
	// Unconfirmed counts the invalidations that returned before every live instance had applied them.
	Unconfirmed uint64 `json:"unconfirmed"`
	// Instances counts the live ones, this one included. Release is this one's.
	Instances int    `json:"instances"`
	Release   string `json:"release"`
	// Problems has the cause and the fix of each RedisImpaired alarm that has not ended.
	Problems []string `json:"problems"`
}

// Stats takes a snapshot, without waiting for Redis.
func (c *Cache) Stats() Stats {
	s := Stats{Ready: c.Ready(), SQL: c.sqlStats(), Alarms: c.alarms.latest()}
	for _, r := range c.distinctRules() {
		s.Rules = append(s.Rules, r.stats(c.engine.Clock.Now()))
	}
	for _, name := range slices.Sorted(maps.Keys(c.filters)) {
		f := FilterStats{Name: name, Repairs: c.filters[name].Repairs.Load()}
		f.Active, f.IDs, f.Capacity, f.Bytes = c.filters[name].State()
		s.Filters = append(s.Filters, f)
	}
	entries, bytes, expiring := c.engine.Usage()
	s.Memory = MemoryStats{Entries: entries, Bytes: bytes, Limit: uint64(cmp.Or(c.config.Memory, defaultMemory))}
	if expiring != nil {
		s.Memory.ExpiringBySecond = slices.Clone(expiring.Seconds[:])
		s.Memory.ExpiringByMinute = slices.Clone(expiring.Minutes[:])
	}
	if f := c.engine.Fleet; f != nil {
		s.Redis = &RedisStats{Up: f.Up(), Bytes: c.redisBytes.Load(), Limit: c.redisLimit.Load()}
		s.Redis.QueuedInvalidations, s.Redis.InvalidationLag = f.Backlog()
		s.Redis.Unconfirmed, s.Redis.Instances, s.Redis.Release = c.engine.Unconfirmed.Load(), f.Instances(), f.Release
		for _, p := range f.Problems() {
			s.Redis.Problems = append(s.Redis.Problems, p.String())
		}
		slices.Sort(s.Redis.Problems)
	}
	return s
}

func answersOf(rec *monitor.Record) Answers {
	n := rec.Answers
	return Answers{
		Memory: n(cachetrace.Memory), Redis: n(cachetrace.Redis), Stale: n(cachetrace.Stale), Null: n(cachetrace.Null),
		Filtered: n(cachetrace.Filtered), Coalesced: n(cachetrace.Coalesced), Miss: n(cachetrace.Miss),
		Bypassed: n(cachetrace.Bypassed), Degraded: n(cachetrace.Degraded), Shed: n(cachetrace.Shed),
		Limited: n(cachetrace.Limited), Cancelled: n(cachetrace.Cancelled), Shadowed: n(cachetrace.Shadowed),
	}
}

func (r *rule) mode() string {
	switch {
	case !r.live.Caches:
		return "limits"
	case r.live.Record.Off.Load():
		return "off"
	case r.Shadow:
		return "shadow"
	}
	return "cache"
}

func (r *rule) stats(now time.Duration) RuleStats {
	rec, a := r.live.Record, answersOf(r.live.Record)
	s := RuleStats{
		Name: r.Name, Mode: r.mode(), Answers: a,
		Requests: a.Hits() + a.Miss + a.Bypassed + a.Degraded + a.Shed + a.Limited + a.Cancelled + a.Shadowed,
		Runs:     rec.Runs.Load(), Refreshes: rec.Refreshes.Load(), Failures: rec.Failures.Load(),
		LatencySum:  time.Duration(rec.LatencySum.Load()),
		Expirations: rec.Expirations.Load(), Evictions: rec.Evictions.Load(),
		BreakerOpen: r.live.Policy.Guard.Breaker.Open(),
	}
	s.Cap, s.Running, s.Queued = r.live.Policy.Guard.Lanes.Load()
	s.Latency = make([]LatencyBucket, len(rec.Latency))
	for i := range s.Latency {
		if s.Latency[i].Count = rec.Latency[i].Load(); i < len(engine.LatencyBounds) {
			s.Latency[i].UpTo = engine.LatencyBounds[i]
		}
	}
	if hot := r.live.Policy.Hot; hot != nil {
		for _, key := range hot.Top(now, shownHotKeys) {
			s.HotKeys = append(s.HotKeys, HotKey{key.Value.Label, key.Count})
		}
	}
	for why, count := range rec.Reasons() {
		s.Uncached = append(s.Uncached, ReasonStats{string(why.Kind), why.Name, count, why.Kind.Fix()})
	}
	slices.SortFunc(s.Uncached, func(a, b ReasonStats) int {
		return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Name, b.Name))
	})
	shadow := rec.Shadow()
	s.Shadow.Hits, s.Shadow.Differed = shadow.Hits, shadow.Differed
	for _, example := range shadow.Examples {
		s.Shadow.Examples = append(s.Shadow.Examples, ShadowDifference(example))
	}
	return s
}

// ShadowStats says what caching would have done on a rule in shadow mode.
type ShadowStats struct {
	// Hits counts the requests that the cache would have answered.
	Hits uint64 `json:"hits"`
	// Differed counts those of them for which the handler gave another status or body.
	Differed uint64 `json:"differed"`
	// Examples are the latest of those.
	Examples []ShadowDifference `json:"examples"`
}

// ShadowDifference is a request that would have got a wrong response.
type ShadowDifference struct {
	Path string `json:"path"`
	// Parts names the parts of the request that differed from the one that would have filled the entry.
	// With none, the data changed without an invalidation, or the response holds the time.
	Parts []string `json:"parts"`
}

// Explanation says what the cache makes of a request.
type Explanation struct {
	// Rule is empty if none matches.
	Rule string `json:"rule"`
	// State is "fresh", "stale", "absent" (from this instance's memory), "bypass", "no rule",
	// or "scoped" where it depends on who asks.
	State string `json:"state"`
	// Reason says why the request is not cached, and Fix what could be done.
	Reason string `json:"reason"`
	Fix    string `json:"fix"`
	// Keyed, Visible and Hidden name the parts of the request by what a fill gets to see.
	Keyed   []string `json:"keyed"`
	Visible []string `json:"visible"`
	Hidden  []string `json:"hidden"`
	// Status, Age and FreshFor describe the entry, if there is one.
	Status   int           `json:"status"`
	Age      time.Duration `json:"age"`
	FreshFor time.Duration `json:"fresh_for"`
}

// Explain runs no handler and no middleware. A rule that is mounted without a Route can't be
// found by path, so give its name; otherwise leave ruleName empty.
func (c *Cache) Explain(r *http.Request, ruleName string) Explanation {
	return Explanation(c.pipeline.Explain(r, ruleName))
}

// Observe adds hooks that are called for each answer, fill and invalidation from now on.
func (c *Cache) Observe(t cachetrace.Trace) { c.engine.Observe(t) }
