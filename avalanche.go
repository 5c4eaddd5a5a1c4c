// Package avalanche is a response cache for gin, echo and net/http that keeps the database alive:
// through mass expiry or a Redis outage, a hot key's expiry, and floods of ids that don't exist.
//
//	cache, err := avalanche.New(avalanche.Config{Rules: []avalanche.Rule{
//		{Route: "GET /products/{id}", TTL: time.Minute, Tags: []string{"product:{id}"}},
//		{Route: "PUT /products/{id}", Invalidates: []string{"product:{id}"}},
//	}})
//	r.Use(avalanche.Gin(cache)) // or Echo, or HTTP
//
// This package links gin and echo v4. To link only your own framework, import core with ginmw, echomw, echov5mw or
// nethttpmw. That is why the types are defined in core, where the links below lead to every field and method.
// In a terminal, run: go doc github.com/avalanche/avalanche/core Rule
//
// # Config
//
// The zero [core.Config] is a cache in memory with no rules. Most apps set:
//
//   - Rules, or RulesFile for a YAML file that is reloaded, and Defaults for the fields that rules leave out.
//   - Redis or RedisURL, so that instances share entries, fills and invalidations.
//   - Memory, the bound on this instance's entries.
//   - SQL, for a database that package sqlcache has opened. Its commits invalidate by themselves.
//   - Filters, the Bloom filters that keep missing ids from the database.
//
// # Rule
//
// A [core.Rule] names a Route, and says:
//
//   - How long a response lives: TTL, StaleWhileRevalidate, StaleIfError, NullTTL, FollowHeaders, Pinned, Warm.
//   - Who may share it: guests by default, everyone with Public, or each identity with Scope. Query, Headers and
//     Cookies change the key.
//   - What removes it: Tags on a read, and Invalidates on a write. With sqlcache it needs neither, and
//     CacheQueries caches the handler's SELECTs too.
//   - What protects the handler: Filter, MaxConcurrent, Backend, Priority, RunRate, ClientRate, Breaker, Timeout and
//     Fallback. A cap that tunes itself and the breaker are on by default.
//
// # Cache
//
// Make a [core.Cache] with [New], and mount it with [Gin], [Echo] or [HTTP]. [NewLoader] caches rows by id.
//
//   - Its life: [core.Cache.Start], [core.Cache.Ready], [core.Cache.Warm], [core.Cache.Close].
//   - After a write: [core.Cache.Invalidate], [core.Cache.Expire], [core.Cache.InvalidateURL],
//     [core.Cache.InvalidateRule], [core.Cache.InvalidateAll].
//   - For operators: [core.Cache.Stats], [core.Cache.Explain], [core.Cache.Switch], [core.Cache.Observe].
//
// In a handler, [Tag], [SetTTL], [NoStore], [Fail] and [Missing] speak about the response that is being made.
package avalanche

import (
	"context"
	"net/http"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/labstack/echo/v4"

	"github.com/avalanche/avalanche/core"
	"github.com/avalanche/avalanche/core/adapter"
	"github.com/avalanche/avalanche/core/cachetrace"
	"github.com/avalanche/avalanche/echomw"
	"github.com/avalanche/avalanche/ginmw"
	"github.com/avalanche/avalanche/nethttpmw"
)

type (
	// Cache serves any number of routers and loaders. See [core.Cache] for its methods.
	Cache = core.Cache
	// Config describes a cache. See [core.Config].
	Config = core.Config
	// Rule says how a route is cached and guarded. See [core.Rule].
	Rule = core.Rule
	// Filter is a Bloom filter of the ids that exist.
	Filter = core.Filter
	// Backend is a database or service that several rules share.
	Backend = core.Backend
	// SQL holds the settings of the databases that package sqlcache opens.
	SQL = core.SQL
	// Routine says what a trigger, function or procedure writes.
	Routine = core.Routine
	// Breaker stops a rule's handler runs while too many fail.
	Breaker = core.Breaker
	// Envelope says what the code in a JSON response means.
	Envelope = core.Envelope
	// Bytes is a size.
	Bytes = core.Bytes
	// Rate is a number of events in a period.
	Rate = core.Rate
	// KeepHot keeps a rule's most requested keys fresh.
	KeepHot = core.KeepHot
	// Warm describes the requests that fill a rule's entries ahead of traffic.
	Warm = core.Warm
	// Response is an answer that the cache gives in the handler's place.
	Response = core.Response
	// ScopeFunc returns the verified identity that a response depends on.
	ScopeFunc = core.ScopeFunc
	// Caller is the request that a ScopeFunc judges.
	Caller = core.Caller
	// Frame is a framework's context, in a Caller.
	Frame = core.Frame
	// Compression says when a rule serves gzip.
	Compression = core.Compression
	// Lister yields ids or URLs.
	Lister = core.Lister
	// Checker looks up which of some ids exist.
	Checker = core.Checker
	// Funcs names functions for a rule file.
	Funcs = core.Funcs

	// Loader caches values by id. See [core.Loader].
	Loader[K ID, V any] = core.Loader[K, V]
	// LoaderConfig describes a Loader.
	LoaderConfig[K ID, V any] = core.LoaderConfig[K, V]
	// Codec turns a loader's values into bytes and back.
	Codec[V any] = core.Codec[V]

	// ID is what a loader's values are found by: a string or an integer.
	ID = core.ID

	// Stats is a snapshot of one instance. See [core.Stats].
	Stats = core.Stats
	// Explanation says what the cache makes of a request.
	Explanation = core.Explanation
	// Alarm is something that an operator should know at once.
	Alarm = core.Alarm
	// AlarmKind says what an Alarm is about.
	AlarmKind = core.AlarmKind
	// WarmReport is the progress of a warm-up.
	WarmReport = core.WarmReport
	// Trace is a set of hooks for the cache's Observe method. See [cachetrace.Trace].
	Trace = cachetrace.Trace
	// Mount is what the cache gives to the middleware of a framework. Apps don't need it.
	Mount = adapter.Mount
)

// The parts of Stats.
type (
	// RuleStats describes one rule or loader.
	RuleStats = core.RuleStats
	// Answers counts requests by how they were answered.
	Answers = core.Answers
	// ReasonStats counts one reason for not caching.
	ReasonStats = core.ReasonStats
	// LatencyBucket is a part of the histogram of runs.
	LatencyBucket = core.LatencyBucket
	// HotKey is one of a rule's most requested paths or ids.
	HotKey = core.HotKey
	// ShadowStats says what caching would have done on a rule in shadow mode.
	ShadowStats = core.ShadowStats
	// ShadowDifference is a request that would have got a wrong response.
	ShadowDifference = core.ShadowDifference
	// FilterStats describes a Bloom filter.
	FilterStats = core.FilterStats
	// MemoryStats describes the first tier.
	MemoryStats = core.MemoryStats
	// RedisStats describes the second tier.
	RedisStats = core.RedisStats
	// SQLStats describes the statements that have passed through sqlcache.
	SQLStats = core.SQLStats
	// StatementStats describes one of them.
	StatementStats = core.StatementStats
)

// Values of settings.
const (
	Off            = core.Off
	CompressAuto   = core.CompressAuto
	CompressAlways = core.CompressAlways
	CompressNever  = core.CompressNever
)

// Kinds of alarm. Each is followed by its all-clear.
const (
	HitRateCollapsed = core.HitRateCollapsed
	HitRateRecovered = core.HitRateRecovered
	BreakerOpened    = core.BreakerOpened
	BreakerClosed    = core.BreakerClosed
	RedisDown        = core.RedisDown
	RedisUp          = core.RedisUp
	RedisImpaired    = core.RedisImpaired
	RedisRestored    = core.RedisRestored
)

// Errors, for errors.Is.
var (
	ErrNotFound      = core.ErrNotFound
	ErrUnavailable   = core.ErrUnavailable
	ErrNotPropagated = core.ErrNotPropagated
	ErrUnconfirmed   = core.ErrUnconfirmed
)

// New checks the configuration and starts the cache. It does not wait for Redis or for filters to load.
func New(cfg Config) (*Cache, error) { return core.New(cfg) }

// Gin returns middleware for the given rules or, with none, for the cache's table. It panics if a rule is not valid.
func Gin(cache *Cache, rules ...Rule) gin.HandlerFunc { return ginmw.New(cache, rules...) }

// Echo is like Gin, for echo v4.
func Echo(cache *Cache, rules ...Rule) echo.MiddlewareFunc { return echomw.New(cache, rules...) }

// HTTP is like Gin, for net/http and routers built on it, such as chi.
func HTTP(cache *Cache, rules ...Rule) func(http.Handler) http.Handler {
	return nethttpmw.New(cache, rules...)
}

// GinScope makes a rule's Scope from a function of gin's Context.
func GinScope(identity func(*gin.Context) string) ScopeFunc { return ginmw.Scope(identity) }

// EchoScope makes a rule's Scope from a function of echo's Context.
func EchoScope(identity func(echo.Context) string) ScopeFunc { return echomw.Scope(identity) }

// NewLoader adds a typed loader to a cache.
func NewLoader[K ID, V any](cache *Cache, cfg LoaderConfig[K, V]) (*Loader[K, V], error) {
	return core.NewLoader(cache, cfg)
}

// Tag adds tags to the response or value that is being filled.
func Tag(ctx context.Context, tags ...string) { core.Tag(ctx, tags...) }

// SetTTL replaces the rule's TTL for the response or value that is being filled.
func SetTTL(ctx context.Context, ttl time.Duration) { core.SetTTL(ctx, ttl) }

// NoStore keeps the response or value that is being filled from being stored or shared.
func NoStore(ctx context.Context) { core.NoStore(ctx) }

// Fail says that the response or value that is being made is a failure, whatever its status.
func Fail(ctx context.Context) { core.Fail(ctx) }

// Missing says that the response or value that is being made means "no such thing", whatever its status.
func Missing(ctx context.Context) { core.Missing(ctx) }

// IsReplay reports whether the cache sent a request itself, so that counters, limiters and logs can leave it out.
func IsReplay(ctx context.Context) bool { return core.IsReplay(ctx) }
