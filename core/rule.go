package core

import (
	"net/http"
	"time"

	"github.com/avalanche/avalanche/core/adapter"
	"github.com/avalanche/avalanche/core/internal/pipeline"
)

// Rule says how a route is cached and guarded.
type Rule struct {
	// Route is a method and a path, such as "GET /products/{id}". ":id", "{rest...}" and "*rest" work too.
	// Without a method it matches all. A rule that is mounted on a route needs none.
	Route string
	// Name is for logs, metrics and InvalidateRule. Empty means the Route, or where in the code the rule is mounted.
	Name string

	// TTL is how long a response is fresh, before jitter. A shorter max-age from the handler is a ceiling.
	TTL time.Duration
	// FollowHeaders takes lifetimes from the handler's Cache-Control, Expires and Age, and revalidates
	// with its ETag or Last-Modified. TTL then serves only responses that declare none.
	FollowHeaders bool
	// Jitter is the largest share of the TTL that is added at random. Zero means 0.2, and Off none.
	Jitter float64 `yaml:",off"`
	// JitterSpan gives the jitter as a duration instead.
	JitterSpan time.Duration
	// NullTTL is the longest that a 404 or 410 is kept. Zero means 10 s or the TTL if that is less, and Off never.
	NullTTL time.Duration `yaml:",off"`
	// MemoryTTL is how long a memory copy is used before Redis is asked again. Zero means for its whole life.
	MemoryTTL time.Duration
	// StaleWhileRevalidate serves an expired response for this long while it is refreshed.
	StaleWhileRevalidate time.Duration
	// StaleIfError serves an expired response for this long when the handler fails or is refused.
	StaleIfError time.Duration
	// SoftTimeout serves what StaleIfError permits once a caller has waited this long. The fill goes on.
	SoftTimeout time.Duration
	// NoEarlyRefresh lets entries that are in demand expire, instead of refreshing them beforehand.
	NoEarlyRefresh bool
	// Pinned entries never expire, and are refreshed once per TTL.
	Pinned bool
	// KeepHot refreshes the most requested keys on a schedule.
	KeepHot KeepHot
	// Warm lists URLs to fill at Start.
	Warm Warm

	// CacheQueries answers the handler's SELECTs from memory, for any caller, if sqlcache has opened the database.
	CacheQueries bool
	// ReadOnly says that a POST route changes nothing, as a search does. It may then have CacheQueries and a TTL.
	ReadOnly bool

	// Public gives everyone, signed in or not, what a guest would get. With Scope, it does so for callers who have no
	// identity.
	Public bool
	// Scope keeps separate entries for each identity that it returns.
	Scope ScopeFunc
	// Query lists the query parameters that are keyed; the rest are hidden from the handler.
	// Nil means all but tracking parameters, and an empty list means none. Here and in the next two, a name may end in
	// *.
	Query []string
	// Headers lists request headers to key on, beside those that are keyed anyway.
	Headers []string
	// Cookies lists cookies to key on and show to the handler.
	Cookies []string

	// Statuses lists the statuses to store beside 200, 404 and 410.
	Statuses []int
	// Envelope says how the app reports failures and missing things inside a 200. Zero means that the usual forms are
	// recognised.
	Envelope Envelope
	// MaxBody is the largest body that is stored. Zero means 4 MiB.
	MaxBody Bytes
	// Compress says when gzip clients get a compressed copy.
	Compress Compression

	// Tags are what Invalidate finds the entries by. They may name path parameters: "product:{id}".
	Tags []string
	// Invalidates lists the tags that a successful request to this write route invalidates.
	Invalidates []string
	// Filter is a tag, such as "product:{id}", that is looked up in the Bloom filter of that name.
	Filter string
	// NotFound is the answer for an id that the filter rejects. Zero means a plain 404.
	NotFound Response

	// LimitsOnly guards the route without caching it.
	LimitsOnly bool
	// Backend names the group of rules whose cap this one shares. Empty means the one cap of the process.
	Backend string
	// Priority, from -3 to 3, decides who waits and is shed first within a backend: the lowest.
	Priority int
	// MaxConcurrent gives the rule a fixed cap of its own on this instance. Zero means the shared one, which tunes
	// itself, and Off none.
	MaxConcurrent int `yaml:",off"`
	// RunRate limits handler runs in the whole fleet. Zero means no limit.
	RunRate Rate
	// RequestRate limits requests to the route in the whole fleet, hits included. Zero means no limit.
	RequestRate Rate
	// ClientRate limits requests from each client address. Zero means no limit.
	ClientRate Rate
	// Breaker sets the circuit breaker, which is on by default.
	Breaker Breaker
	// Timeout cancels the handler's context, and bounds the wait for another's fill.
	// Zero means 30 s for fills and none for requests that bypass the cache.
	Timeout time.Duration
	// Fallback is the answer when the handler fails or is refused and nothing stale may be served. Zero means 503.
	// A write gets only its own rule's, and only if the guard refuses it.
	Fallback Response

	// Shadow lets the handler answer every request, and reports what caching would have done.
	Shadow bool

	// NoDefaults names the fields that stay zero although Config.Defaults sets them, such as "Public".
	// Code only: a file writes "public: false".
	NoDefaults []string `yaml:"-"`

	// Set for a rule from a file.
	written   *writtenRule
	funcNames funcNames
	// unnamed is set if Name is where the rule is mounted, which changes with every edit above it.
	unnamed bool
}

// ScopeFunc returns the verified identity that a response depends on: a user, a tenant, a price group,
// or a constant for everyone who is signed in. It must rely on authentication that has already run.
// An empty identity bypasses the cache, unless the rule is also Public.
// The gin and echo adapters make one from a function of their Context.
type ScopeFunc func(Caller) string

// Caller is the request that a ScopeFunc judges.
type Caller struct {
	*http.Request
	// Frame is the framework's context.
	Frame Frame
}

// Frame is what the cache needs of a framework's context. Those of gin and echo have its method Param.
type Frame = adapter.Frame

// Envelope says what the code in a JSON response means. A failure then counts as a 500 does, and a missing thing as a
// 404.
type Envelope struct {
	// Field is where the code is, such as "code" or "errors.extensions.code". A response without it is a success.
	Field string
	// Success lists the codes of good responses. Numbers and booleans are written as in JSON: "0", "true".
	Success []string
	// Missing lists the codes that mean "no such thing".
	Missing []string
	// Failure lists the codes that mean that the origin failed. Empty means all that Success and Missing leave out.
	// A response whose code is in no list is not stored, and does not count against the breaker.
	Failure []string
}

// KeepHot keeps a rule's most requested keys fresh.
type KeepHot struct {
	// Top is how many keys, at most 10,000. Zero means none.
	Top int
	// Window is how far back requests count. Zero means 10 minutes.
	Window time.Duration
	// Every is how often they are refreshed. Zero means half the TTL.
	Every time.Duration
}

// Warm describes the requests that fill a rule's entries ahead of traffic.
type Warm struct {
	// URLs are paths with their queries, or whole URLs.
	URLs []string
	// List yields more of them.
	List Lister
	// Hosts are the origins that each path is requested from, such as "https://shop.example.com".
	Hosts []string
	// Headers are sent with each request. Give those that the proxy in front adds, such as X-Forwarded-Proto.
	Headers map[string]string
}

// Breaker stops a rule's handler runs while its origin is down.
type Breaker struct {
	// FailureRatio is the share of failures over ten seconds at which it checks the origin. Zero means 0.2, and Off
	// never.
	FailureRatio float64 `yaml:",off"`
	// MinCalls is the fewest runs that it judges by. Zero means 20.
	MinCalls int
	// OpenFor is the longest gap between probes while it is open. They come at least twice a second anyway. Zero means
	// 10 s.
	OpenFor time.Duration
}

// Response is an answer that the cache gives in the handler's place. It is marked no-store.
type Response struct {
	// Status is zero for 404 in NotFound, and in Fallback for 200, or 503 on a write.
	Status int
	// ContentType is sniffed from the body if it is empty.
	ContentType string
	// Body is sent as it is.
	Body string
	// Handler writes the answer instead of the fields above.
	Handler http.Handler
}

func (r *Response) given() bool { return pipeline.Substitute(*r).Given() }

// Compression says when a rule serves gzip.
type Compression string

const (
	// CompressAuto compresses unless middleware above has wrapped the response writer,
	// and so may compress or read the body itself.
	CompressAuto Compression = ""
	// CompressAlways is for wrappers that only look on, such as an access log's.
	CompressAlways Compression = "always"
	// CompressNever leaves bodies as the handler wrote them.
	CompressNever Compression = "never"
)
