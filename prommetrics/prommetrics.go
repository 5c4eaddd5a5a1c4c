// Package prommetrics exports a cache's Stats to Prometheus. It reads them at each scrape, at no cost to requests.
package prommetrics

import (
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/avalanche/avalanche/core"
)

// NewCollector returns a collector to register. No label's value comes from traffic, so their number is bounded.
func NewCollector(cache *core.Cache) prometheus.Collector {
	return collector{cache}
}

type collector struct{ cache *core.Cache }

// Describe sends nothing, since which metrics exist depends on rules that may be added later.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(to chan<- prometheus.Metric) {
	stats, all := c.cache.Stats(), writer{to: to}
	all.gauge("ready", "Whether filters and warm-up have finished.", number(stats.Ready))
	all.gauge("memory_entries", "Entries in memory.", float64(stats.Memory.Entries))
	all.gauge("memory_bytes", "Estimated size of the entries in memory.", float64(stats.Memory.Bytes))
	all.gauge("memory_limit_bytes", "The bound on the memory tier.", float64(stats.Memory.Limit))
	if r := stats.Redis; r != nil {
		all.gauge("redis_up", "Whether Redis is in use: 0 while it is away or its breaker is open.", number(r.Up))
		all.gauge("redis_memory_bytes", "Redis's own used_memory.", float64(r.Bytes))
		all.gauge("redis_memory_limit_bytes", "Redis's own maxmemory, or 0 for none.", float64(r.Limit))
		all.gauge("redis_problems", "Things that keep instances from sharing work although Redis answers.",
			float64(len(r.Problems)))
		all.gauge("instances", "Live instances in the fleet.", float64(r.Instances))
		all.counter("invalidations_unconfirmed_total",
			"Invalidations that returned before every instance had applied them.", r.Unconfirmed)
		all.gauge("invalidations_queued", "Invalidations that wait to be published.", float64(r.QueuedInvalidations))
		all.gauge("invalidation_lag_seconds",
			"Age of the oldest unpublished invalidation, or the latest one's round trip.", r.InvalidationLag.Seconds())
	}
	if stats.SQL != nil {
		all.sql(stats.SQL)
	}
	for _, f := range stats.Filters {
		w := all.with("filter", f.Name)
		w.gauge("filter_active", "Whether the filter is rejecting absent ids.", number(f.Active))
		w.gauge("filter_fill_ratio", "Ids in the filter as a share of its capacity.",
			float64(f.IDs)/float64(max(1, f.Capacity)))
		w.gauge("filter_bytes", "Size of the filter.", float64(f.Bytes))
		w.counter("filter_repairs_total", "Ids that existed although the filter lacked them.", f.Repairs)
	}
	for _, r := range stats.Rules {
		all.with("rule", r.Name).rule(r)
	}
}

// sql gives sums, since a label for each statement would make too many series.
func (w writer) sql(s *core.SQLStats) {
	var reads, writes core.StatementStats
	for _, statement := range s.Statements {
		sum := &reads
		if statement.Writes {
			sum = &writes
		}
		sum.Hits, sum.Runs, sum.Failures = sum.Hits+statement.Hits, sum.Runs+statement.Runs,
			sum.Failures+statement.Failures
		sum.Cleared, sum.Differed = sum.Cleared+statement.Cleared, sum.Differed+statement.Differed
	}
	for kind, sum := range map[string]core.StatementStats{"read": reads, "write": writes} {
		w.with("kind", kind).counter("sql_runs_total", "Statements that reached the database.", sum.Runs)
		w.with("kind", kind).counter("sql_failures_total", "Those of them that failed.", sum.Failures)
	}
	w.counter("sql_hits_total", "Queries that were answered from memory.", reads.Hits)
	w.counter("sql_differences_total", "Those of them that Verify found wrong.", reads.Differed)
	w.counter("sql_cleared_total", "Entries that this instance's writes removed from it.", writes.Cleared)
	w.counter("sql_unattributed_total", "Reads of unknown callers that met a fill in flight.", s.Unattributed)
}

func (w writer) rule(r core.RuleStats) {
	a := r.Answers
	for answer, n := range map[string]uint64{
		"memory": a.Memory, "redis": a.Redis, "stale": a.Stale, "null": a.Null, "filtered": a.Filtered,
		"coalesced": a.Coalesced, "miss": a.Miss, "bypassed": a.Bypassed, "degraded": a.Degraded, "shed": a.Shed,
		"limited": a.Limited, "cancelled": a.Cancelled, "shadowed": a.Shadowed,
	} {
		w.with("answer", answer).counter("requests_total", "Requests, by how they were answered.", n)
	}
	byKind := map[string]uint64{}
	for _, reason := range r.Uncached {
		byKind[reason.Kind] += reason.Count
	}
	for kind, n := range byKind {
		w.with("reason", kind).counter("uncached_total",
			"Requests that bypassed the cache or whose response was not stored.", n)
	}
	w.counter("handler_runs_total", "Calls of the handler.", r.Runs)
	w.counter("handler_failures_total", "Calls that failed or timed out.", r.Failures)
	w.counter("refreshes_total", "Calls that refreshed an entry in the background.", r.Refreshes)
	w.counter("expirations_total", "Entries that expired in memory.", r.Expirations)
	w.counter("evictions_total", "Entries that were evicted from memory to make room.", r.Evictions)
	w.counter("shadow_hits_total", "Requests that a rule in shadow mode would have answered.", r.Shadow.Hits)
	w.counter("shadow_differences_total", "Those of them for which the handler's response differed.", r.Shadow.Differed)
	w.gauge("switched_off", "Whether the rule has been switched off.", number(r.Mode == "off"))
	w.gauge("breaker_open", "Whether the rule's breaker is open or probing.", number(r.BreakerOpen))
	w.gauge("cap", "The present limit on concurrent calls, or 0 for none.", float64(r.Cap))
	w.gauge("running", "Calls running under the cap.", float64(r.Running))
	w.gauge("queued", "Calls waiting for the cap.", float64(r.Queued))

	var count uint64
	buckets := map[float64]uint64{}
	for _, bucket := range r.Latency {
		if count += bucket.Count; bucket.UpTo > 0 {
			buckets[bucket.UpTo.Seconds()] = count
		}
	}
	duration := w.describe("handler_duration_seconds", "How long calls of the handler took.")
	w.to <- prometheus.MustNewConstHistogram(duration, count, r.LatencySum.Seconds(), buckets, w.values...)
}

type writer struct {
	to            chan<- prometheus.Metric
	names, values []string
}

func (w writer) with(name, value string) writer {
	return writer{w.to, append(slices.Clip(w.names), name),
		append(slices.Clip(w.values), strings.ToValidUTF8(value, "?"))}
}

func (w writer) describe(name, help string) *prometheus.Desc {
	return prometheus.NewDesc("avalanche_"+name, help, w.names, nil)
}

func (w writer) gauge(name, help string, value float64) {
	w.to <- prometheus.MustNewConstMetric(w.describe(name, help), prometheus.GaugeValue, value, w.values...)
}

func (w writer) counter(name, help string, value uint64) {
	w.to <- prometheus.MustNewConstMetric(w.describe(name, help), prometheus.CounterValue, float64(value), w.values...)
}

func number(yes bool) float64 {
	if yes {
		return 1
	}
	return 0
}
