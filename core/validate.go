package core

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/net/http/httpguts"

	"github.com/avalanche/avalanche/core/internal/reqkey"
	"github.com/avalanche/avalanche/core/internal/route"
)

const (
	maxDuration   = 10 * 365 * 24 * time.Hour
	maxSettleTime = 5 * time.Minute
)

// A fieldError blames one field, by its name in Go.
type fieldError struct {
	field string
	cause error
}

func (e *fieldError) Error() string { return e.field + ": " + e.cause.Error() }
func (e *fieldError) Unwrap() error { return e.cause }

// checker keeps the first fault.
type checker struct{ err error }

func (c *checker) that(ok bool, field, format string, args ...any) {
	if !ok && c.err == nil {
		c.err = &fieldError{field, fmt.Errorf(format, args...)}
	}
}

func (c *checker) noError(err error, field string) { c.that(err == nil, field, "%w", err) }

func (c *checker) duration(d time.Duration, field string) {
	c.that(d >= 0, field, "can't be negative")
	c.that(d == 0 || d >= time.Millisecond,
		field, "%v is less than a millisecond: is the unit missing, as in %d*time.Second?", d, int64(d))
	c.that(d <= maxDuration, field, "%v is over ten years", d)
}

func (c *checker) rate(r Rate, field string) {
	c.that(r.valid(), field, "needs a positive limit, and a period of a millisecond or more")
}

func (c *checker) names(names []string, field string) {
	for _, name := range names {
		c.that(httpguts.ValidHeaderFieldName(name), field, "%q is not a valid name", name)
		c.that(!strings.Contains(strings.TrimSuffix(name, "*"), "*"), field, "%q can have a * only at its end", name)
	}
}

// Fields that say nothing unless the rule caches, and those that say nothing to a loader.
var (
	cachingFields = []string{
		"TTL", "FollowHeaders", "Jitter", "JitterSpan", "NullTTL", "MemoryTTL", "StaleWhileRevalidate", "StaleIfError",
		"SoftTimeout", "NoEarlyRefresh", "Pinned", "KeepHot", "Warm", "Public", "Scope", "Query", "Headers", "Cookies",
		"Statuses", "MaxBody", "Compress", "Tags", "Filter", "NotFound", "Shadow", "CacheQueries",
	}
	// A ReadOnly rule has these caching fields all the same.
	queryFields = []string{"CacheQueries", "TTL", "Jitter", "JitterSpan", "Tags"}
	httpFields  = []string{
		"Route", "FollowHeaders", "Warm", "Public", "Scope", "Query", "Headers", "Cookies", "Statuses", "Envelope",
		"Compress", "Invalidates", "NotFound", "LimitsOnly", "RequestRate", "ClientRate", "Fallback", "Shadow",
		"CacheQueries", "ReadOnly",
	}
)

func (r *Rule) has(field string) bool {
	return !reflect.ValueOf(r).Elem().FieldByName(field).IsZero()
}

// withDefaults fills the fields that the rule leaves out, other than those in skip.
func (r Rule) withDefaults(defaults Rule, skip []string) Rule {
	names := funcNames{}
	maps.Copy(names, r.funcNames)
	for field, value := range reflect.ValueOf(defaults).Fields() {
		if !field.IsExported() || r.has(field.Name) || r.written.gives(field.Name) ||
			slices.Contains(skip, field.Name) || slices.Contains(r.NoDefaults, field.Name) {
			continue
		}
		if field.Name == "Public" && r.Scope != nil || field.Name == "Scope" && r.Public ||
			field.Name == "Jitter" && r.JitterSpan != 0 || field.Name == "JitterSpan" && r.Jitter != 0 ||
			field.Name == "Backend" && r.MaxConcurrent != 0 || field.Name == "MaxConcurrent" && r.Backend != "" {
			continue // the rule has chosen the other of the pair
		}
		reflect.ValueOf(&r).Elem().FieldByIndex(field.Index).Set(value)
		if name, named := defaults.funcNames[field.Name]; named {
			names[field.Name] = name
		}
	}
	r.funcNames = names
	return r
}

// caches reports whether the rule is for caching, rather than for a write route or for limits alone.
func (r *Rule) caches(method string) bool {
	return (method == "" || method == "GET") && !r.LimitsOnly &&
		(len(r.Invalidates) == 0 || r.TTL != 0 || r.FollowHeaders)
}

// unusedFields lists the fields that say nothing to a rule that caches no responses.
func (r *Rule) unusedFields() []string {
	return slices.DeleteFunc(slices.Clone(cachingFields), func(field string) bool {
		return r.ReadOnly && slices.Contains(queryFields, field)
	})
}

func (c *checker) rule(r *Rule, method string, caches bool) {
	c.that(method != "HEAD", "Route", "a GET rule answers HEAD too")
	c.that(!r.ReadOnly || method == "POST" &&
		len(r.Invalidates) == 0, "ReadOnly", "is for a POST route without Invalidates")
	c.that(!r.CacheQueries || method != "POST" || r.ReadOnly,
		"CacheQueries", "needs ReadOnly on a POST route, since a write's own reads are never cached")
	c.that(!r.CacheQueries || r.TTL != 0 || !caches && !r.ReadOnly, "TTL", "is missing: CacheQueries needs one")
	if caches {
		c.that(r.TTL != 0 || r.FollowHeaders, "TTL", "is missing: give one, or set FollowHeaders or LimitsOnly")
		c.that(method != "GET" || len(r.Invalidates) == 0,
			"Invalidates", "is for write routes; entries are tagged with Tags")
	} else {
		for _, field := range r.unusedFields() {
			c.that(!r.has(field), field, "has no effect, since only GET routes without LimitsOnly are cached")
		}
		c.that(r.LimitsOnly || r.ReadOnly || len(r.Invalidates) > 0,
			"Invalidates", "is missing: a write route needs it, or LimitsOnly")
	}
	for _, name := range r.NoDefaults {
		field, exists := reflect.TypeFor[Rule]().FieldByName(name)
		c.that(exists && field.IsExported(), "NoDefaults", "a rule has no field %q", name)
	}
	c.lifetimes(r)
	c.envelope(r.Envelope)
	c.names(r.Headers, "Headers")
	c.names(r.Cookies, "Cookies")
	for _, name := range r.Headers {
		c.that(!strings.EqualFold(name, "Cookie"), "Headers", "name the cookies in Cookies instead")
		c.that(!reqkey.Answered(http.CanonicalHeaderKey(name)), "Headers", "the cache answers %s itself", name)
	}
	for _, status := range r.Statuses {
		c.that(status >= 200 && status <= 599 && status != 206 && status != 304,
			"Statuses", "%d can't be stored", status)
	}
	c.that(r.MaxBody >= 0 && r.MaxBody <= 256<<20, "MaxBody", "must be between 0 and 256 MiB")
	c.that(slices.Contains([]Compression{CompressAuto, CompressAlways, CompressNever}, r.Compress),
		"Compress", "must be always, never or left out")
	c.that(r.Filter != "" || !r.NotFound.given(), "NotFound", "is only sent for ids that a Filter rejects")
	c.response(r.NotFound, "NotFound")
	c.response(r.Fallback, "Fallback")
	c.limits(r)
	c.warm(r)
}

func (c *checker) envelope(e Envelope) {
	codes := slices.Concat(e.Success, e.Missing, e.Failure)
	c.that(e.Field != "" || len(codes) == 0, "Envelope", `needs the Field that holds the code, such as "code"`)
	c.that(e.Field == "" || len(codes) > 0, "Envelope", "needs codes in Success, Missing or Failure")
	c.that(e.Field == "" || !slices.Contains(strings.Split(e.Field, "."), ""),
		"Envelope", "%q is not a field, such as meta.code", e.Field)
	for i, code := range codes {
		c.that(!slices.Contains(codes[:i], code), "Envelope", "the code %q is listed twice", code)
	}
}

func (c *checker) lifetimes(r *Rule) {
	for _, field := range []string{
		"TTL", "JitterSpan", "MemoryTTL", "StaleWhileRevalidate", "StaleIfError", "SoftTimeout", "Timeout",
	} {
		c.duration(time.Duration(reflect.ValueOf(r).Elem().FieldByName(field).Int()), field)
	}
	if r.NullTTL != Off {
		c.duration(r.NullTTL, "NullTTL")
	}
	c.that(r.Jitter == Off || r.Jitter >= 0 && r.Jitter <= 1,
		"Jitter", "is a share of the TTL between 0 and 1, such as 0.2")
	c.that(r.Jitter == 0 || r.JitterSpan == 0, "JitterSpan", "can't go with Jitter")
	c.that(r.SoftTimeout == 0 || r.StaleIfError > 0 || r.FollowHeaders,
		"SoftTimeout", "needs StaleIfError, which says how stale a response may be")
	c.that(!r.Pinned || r.TTL > 0 && !r.FollowHeaders,
		"Pinned", "needs a TTL, which is how often it is refreshed, and can't go with FollowHeaders")
	c.that(r.KeepHot.Top >= 0 && r.KeepHot.Top <= 10_000 && (r.KeepHot.Top > 0 || r.KeepHot == KeepHot{}),
		"KeepHot", "Top must be between 1 and 10,000")
	c.that(r.KeepHot.Top == 0 || r.Scope == nil || r.Public,
		"KeepHot", "can't refresh entries that need a caller's identity")
	c.that(r.KeepHot.Top == 0 || r.KeepHot.Every > 0 || r.TTL > 0, "KeepHot", "needs Every, since there is no TTL")
	c.duration(r.KeepHot.Window, "KeepHot")
	c.duration(r.KeepHot.Every, "KeepHot")
}

func (c *checker) limits(r *Rule) {
	c.that(r.Priority >= -3 && r.Priority <= 3, "Priority", "must be between -3 and 3")
	c.that(r.MaxConcurrent >= Off, "MaxConcurrent", "can't be negative")
	c.that(r.MaxConcurrent == 0 || r.Backend == "",
		"MaxConcurrent", "belongs on the backend %q, whose cap this rule shares", r.Backend)
	c.rate(r.RunRate, "RunRate")
	c.rate(r.RequestRate, "RequestRate")
	c.rate(r.ClientRate, "ClientRate")
	ratio := r.Breaker.FailureRatio
	c.that(ratio == Off || ratio >= 0 && ratio < 1, "Breaker", "FailureRatio is a share between 0 and 1, such as 0.2")
	c.that(r.Breaker.MinCalls >= 0, "Breaker", "MinCalls can't be negative")
	c.duration(r.Breaker.OpenFor, "Breaker")
}

func (c *checker) response(r Response, field string) {
	c.that(r.Status == 0 || r.Status >= 200 && r.Status <= 599, field, "%d is not a status", r.Status)
	c.that(httpguts.ValidHeaderFieldValue(r.ContentType), field, "%q is not a content type", r.ContentType)
	c.that(r.Handler == nil || r.Status == 0 && r.Body == "" && r.ContentType == "",
		field, "has a Handler, which writes the status and body itself")
}

func (c *checker) warm(r *Rule) {
	c.that(r.Scope == nil || r.Public || !r.Warm.given(), "Warm", "can't fill entries that need a caller's identity")
	for _, host := range r.Warm.Hosts {
		_, err := warmURLs("/", []string{host})
		c.noError(err, "Warm")
	}
	for _, target := range r.Warm.URLs {
		_, err := warmURLs(target, r.Warm.Hosts)
		c.noError(err, "Warm")
	}
	c.that(r.Warm.List == nil || len(r.Warm.Hosts) > 0, "Warm", "List needs Hosts, since the host is part of the key")
	for name, value := range r.Warm.Headers {
		c.that(httpguts.ValidHeaderFieldName(name) && httpguts.ValidHeaderFieldValue(value),
			"Warm", "header %q is not valid", name)
	}
}

// templates parses tags. If params is not nil, it is all that they may name.
func (c *checker) templates(texts, params []string, field string) []route.Template {
	var all []route.Template
	for _, text := range texts {
		t, err := route.ParseTemplate(text)
		c.noError(err, field)
		for _, name := range params {
			c.that(!strings.HasSuffix(text, "::"+name),
				field, "%q would be taken literally: in a tag, write the parameter as {%s}", text, name)
		}
		for _, name := range t.Params() {
			c.that(params == nil || slices.Contains(params, name),
				field, "%q names the parameter %q, which the route lacks; it has %s", text, name, listOrNone(params))
		}
		all = append(all, t)
	}
	return all
}

func listOrNone(names []string) string {
	if len(names) == 0 {
		return "none"
	}
	return strings.Join(names, ", ")
}

func parseProxy(text string) (netip.Prefix, error) {
	if addr, err := netip.ParseAddr(text); err == nil {
		return addr.Unmap().Prefix(addr.Unmap().BitLen())
	}
	return netip.ParsePrefix(text)
}

func checkConfig(cfg *Config) error {
	var c checker
	_, ring := cfg.Redis.(*redis.Ring)
	c.that(!ring, "Redis", "a Ring moves keys when a shard fails, which would undo invalidations: use a Cluster")
	c.that(cfg.Redis == nil || cfg.RedisURL == "", "RedisURL", "can't go with Redis")
	if cfg.RedisURL != "" {
		_, err := parseRedisURL(cfg.RedisURL)
		c.noError(err, "RedisURL")
	}
	c.duration(cfg.RedisBudget, "RedisBudget")
	if cfg.SettleTime != Off {
		c.duration(cfg.SettleTime, "SettleTime")
	}
	c.that(cfg.SettleTime <= maxSettleTime, "SettleTime", "can't be over %v", maxSettleTime)
	c.that(cfg.Memory == 0 || cfg.Memory >= 16<<10,
		"Memory", "%d bytes is less than 16 KiB: is the unit missing?", cfg.Memory)
	c.names(cfg.SessionCookies, "SessionCookies")
	c.names(cfg.UnkeyedHeaders, "UnkeyedHeaders")
	for _, name := range cfg.UnkeyedHeaders {
		canonical := http.CanonicalHeaderKey(name)
		c.that(!reqkey.MustBeKeyed(canonical) && !reqkey.Answered(canonical),
			"UnkeyedHeaders", "%s decides what a caller may get, so it can't be visible without being keyed", name)
	}
	for _, text := range cfg.TrustedProxies {
		_, err := parseProxy(text)
		c.that(err == nil, "TrustedProxies", "%q is neither an address nor a CIDR range", text)
	}
	c.rate(cfg.WarmRate, "WarmRate")
	for _, field := range []string{"Route", "Name", "Invalidates", "Warm", "LimitsOnly", "ReadOnly", "NoDefaults"} {
		c.that(!cfg.Defaults.has(field), "Defaults", "%s belongs to one rule", field)
	}
	for i, f := range cfg.Filters {
		c.that(f.Name != "" && !strings.ContainsAny(f.Name, ":{}"),
			"Filters", "number %d needs a Name without colons or braces", i+1)
		c.that(slices.IndexFunc(cfg.Filters, func(g Filter) bool { return g.Name == f.Name }) == i,
			"Filters", "%q appears twice", f.Name)
		c.that(f.Load != nil || f.Column != "", "Filters", "%q has no Load function or Column", f.Name)
		c.that(f.Column == "" || f.Load == nil && f.Check == nil,
			"Filters", "%q has a Column, which replaces Load and Check", f.Name)
		c.that(f.FalsePositives == 0 || f.FalsePositives >= 1e-9 && f.FalsePositives <= 0.5,
			"Filters", "%q: FalsePositives is a share, such as 0.001", f.Name)
		c.duration(f.RebuildEvery, "Filters")
	}
	for i, b := range cfg.Backends {
		c.that(b.Name != "", "Backends", "number %d needs a Name", i+1)
		c.that(slices.IndexFunc(cfg.Backends, func(o Backend) bool { return o.Name == b.Name }) == i,
			"Backends", "%q appears twice", b.Name)
		c.that(b.MaxConcurrent >= Off, "Backends", "%q: MaxConcurrent can't be negative", b.Name)
		c.rate(b.RunRate, "Backends")
	}
	_, err := sqlSettings(cfg)
	return cmp.Or(c.err, err)
}

// blame names the rule at fault, and for one from a file also the line.
func (r *Rule) blame(name string, err error) error {
	if fault, ok := errors.AsType[*fieldError](err); ok && r.written != nil {
		return r.written.blame(fmt.Sprintf("rule %q: ", name), fault)
	}
	return fmt.Errorf("rule %q: %w", name, err)
}
