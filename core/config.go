package core

import (
	"context"
	"fmt"
	"log/slog"
	"math"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

// Off switches off a setting whose zero value means its default.
const Off = -1

// Config describes a cache. The zero Config is a memory cache with no rules.
// A rule file has the same fields in snake_case, apart from those marked "code only".
type Config struct {
	// Redis is the second tier: a standalone, Sentinel or Cluster client, which the caller closes.
	// Nil means memory only. Code only.
	Redis redis.UniversalClient `yaml:"-"`
	// RedisURL makes the cache open its own client: redis://, rediss://, redis+sentinel:// or redis+cluster://.
	RedisURL string
	// RedisBudget is the longest that a request, or a call to a loader, waits on Redis in all. Zero means 100 ms.
	RedisBudget time.Duration
	// Namespace keeps apps apart in one Redis. Empty means the path of the main module.
	Namespace string
	// Release names this build of the app. Instances share responses only within a release. Set it if a setting, or a
	// file outside the executable, changes responses too. Empty means a hash of the executable.
	Release string
	// SettleTime is how long after an invalidation the database may still give old data, as a replica does.
	// What is filled in that time is filled once more at its end. Zero means 2 s, and Off never.
	// With zero, reads through sqlcache count only if they reach a replica.
	SettleTime time.Duration `yaml:",off"`
	// Memory bounds the first tier, with the bodies that are being filled. A tenth is for "not found". Zero means 100
	// MiB.
	Memory Bytes

	// SessionCookies names the cookies that identify a caller; a name may end in *. The rest are
	// then hidden from the handler. Empty means that every cookie does, apart from known analytics ones.
	SessionCookies []string
	// UnkeyedHeaders stay visible to the handler without being in the key; a name may end in *. They must not change
	// the response.
	UnkeyedHeaders []string
	// TrustedProxies lists the addresses or CIDR ranges whose X-Forwarded-For is believed, for ClientRate.
	// A replay of a request that came through one of them comes from its address too. Empty means none.
	TrustedProxies []string

	// Defaults fills the zero fields of every rule.
	Defaults Rule
	// Rules is the table for a middleware that is mounted without rules of its own.
	Rules []Rule
	// Filters are the Bloom filters that rules can name.
	Filters []Filter
	// Backends gives limits to the backends that rules name. One that is not listed gets a self-tuning cap.
	Backends []Backend
	// WarmRate paces warm-up. Zero means 200 a second.
	WarmRate Rate
	// SQL is for the databases that package sqlcache opens.
	SQL SQL

	// RulesFile is a YAML or JSON file that adds to this Config. Its rules are reloaded when it changes. Code only.
	RulesFile string `yaml:"-"`
	// Funcs holds the functions that the file refers to by name. Code only.
	Funcs Funcs `yaml:"-"`

	// Logger is where the cache explains itself. Nil means slog.Default. Code only.
	Logger *slog.Logger `yaml:"-"`
	// OnAlarm is called, one call at a time, for each alarm that is logged. Code only.
	OnAlarm func(Alarm) `yaml:"-"`
	// OnWarm is called about once a second during warm-up, and at its end. Code only.
	OnWarm func(WarmReport) `yaml:"-"`
}

// A Lister calls add for each of a set of ids or URLs.
type Lister func(ctx context.Context, add func(string)) error

// A Checker calls add for each of ids that exists.
type Checker func(ctx context.Context, ids []string, add func(string)) error

// Funcs names functions for a rule file.
type Funcs struct {
	Scopes   map[string]ScopeFunc
	Listers  map[string]Lister
	Checkers map[string]Checker
	Handlers map[string]http.Handler
}

// Filter is a Bloom filter of the ids that exist. Invalidating the tag "name:id" adds an id to it.
type Filter struct {
	// Name is the part of the filter's tags before the colon.
	Name string
	// Column, such as "posts.id", takes the ids from a database that sqlcache has opened. It replaces Load and Check.
	Column string
	// Load lists every id.
	Load Lister
	// Check looks up ids that the filter lacks, up to 1,000 in one call and one call at a time.
	// Give it if rows are inserted without a call to Invalidate.
	Check Checker
	// FalsePositives is the share of missing ids that get through. Zero means 0.001.
	FalsePositives float64
	// RebuildEvery is how often Load is called again, which forgets deleted ids. Zero means an hour.
	RebuildEvery time.Duration
}

// Backend is a database or service that several rules share.
type Backend struct {
	// Name is what rules call it.
	Name string
	// MaxConcurrent fixes the cap on this instance. Zero means that it tunes itself, and Off that there is none.
	MaxConcurrent int `yaml:",off"`
	// RunRate limits handler runs in the whole fleet. Zero means no limit.
	RunRate Rate
}

// Bytes is a size. In a file it is a number, or one with a unit: "512KiB", "100MB".
type Bytes int64

var (
	bytesText = regexp.MustCompile(`(?i)^(\d+(?:\.\d+)?) ?(?:([kmg])(i?))?b?$`)
	rateText  = regexp.MustCompile(`(?i)^(\d+) ?/ ?([\d.]*)(ms|s|m|h)(?:ec|econd|in|inute|our)?$`)
)

// UnmarshalText implements encoding.TextUnmarshaler.
func (b *Bytes) UnmarshalText(text []byte) error {
	m := bytesText.FindStringSubmatch(string(text))
	if m == nil {
		return fmt.Errorf("%q is not a size: write it like 512KiB or 100MB", text)
	}
	size, _ := strconv.ParseFloat(m[1], 64)
	if base := 1000.0; m[2] != "" {
		if m[3] != "" {
			base = 1024
		}
		size *= math.Pow(base, float64(1+strings.Index("kmg", strings.ToLower(m[2]))))
	}
	*b = Bytes(min(size, 1<<60))
	return nil
}

// Rate is a number of events in a period. In a file it is written "1000/s" or "30/5m".
type Rate struct {
	Limit int
	// Per is the period. Zero means a second.
	Per time.Duration
}

// UnmarshalText implements encoding.TextUnmarshaler.
func (r *Rate) UnmarshalText(text []byte) error {
	if m := rateText.FindStringSubmatch(string(text)); m != nil {
		if m[2] == "" {
			m[2] = "1"
		}
		limit, limitErr := strconv.Atoi(m[1])
		per, perErr := time.ParseDuration(m[2] + strings.ToLower(m[3]))
		if limitErr == nil && perErr == nil && limit > 0 && per > 0 {
			*r = Rate{limit, per}
			return nil
		}
	}
	return fmt.Errorf("%q is not a rate: write it like 1000/s or 30/5m", text)
}

func (r Rate) period() time.Duration {
	if r.Per == 0 {
		return time.Second
	}
	return r.Per
}

func (r Rate) valid() bool {
	return r.Limit > 0 && r.period() >= time.Millisecond || r == Rate{}
}
