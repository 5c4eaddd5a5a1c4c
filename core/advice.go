package core

import (
	"hash/maphash"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/avalanche/avalanche/core/internal/engine"
)

const (
	// Names come from traffic, so every map of them has this bound.
	maxNames = 64
	// A rule is judged after this many requests, and a keyed value after this many that all differ.
	enoughRequests = 50
)

// record is what has happened under one rule's name. It outlives a reload.
type record struct {
	engine.Counters
	off             atomic.Bool
	noReplayUntil   atomic.Int64
	errorStatuses   errorStatuses
	lastErrorLogged atomic.Int64

	mu       sync.Mutex
	reasons  map[reason]uint64
	unstored uint64
	advised  map[string]bool
	sampled  map[reason]map[uint64]bool // the values of each keyed part; nil once one has repeated
	shadow   ShadowStats
}

// advise logs, once for each kind, that the rule is being defeated and what to do about it.
func (r *rule) advise(why reason, attrs ...any) {
	rec := r.record
	rec.mu.Lock()
	known := rec.advised[why.kind]
	if rec.advised == nil {
		rec.advised = map[string]bool{}
	}
	rec.advised[why.kind] = true
	rec.mu.Unlock()
	if !known {
		r.cache.log.Warn("avalanche: a rule is not working as meant",
			append([]any{"rule", r.Name, "cause", why.String(), "fix", fixes[why.kind]}, attrs...)...)
	}
}

// countUnstored counts a request that the handler answered for its caller alone.
func (r *rule) countUnstored(source engine.Source, why reason) {
	if r == nil {
		return
	}
	rec := r.record
	rec.Count(source)
	rec.mu.Lock()
	if rec.reasons == nil {
		rec.reasons = map[reason]uint64{}
	}
	if why.name = safeName(why.name); rec.reasons[why] == 0 {
		if why.name = strings.Clone(why.name); len(rec.reasons) >= maxNames {
			why.name = ""
		}
	}
	rec.reasons[why]++
	if fixes[why.kind] != "" {
		rec.unstored++
	}
	var top reason
	if rec.unstored%enoughRequests == 0 && 2*rec.unstored > rec.Requests() {
		for candidate, n := range rec.reasons {
			if fixes[candidate.kind] != "" && n > rec.reasons[top] {
				top = candidate
			}
		}
	}
	rec.mu.Unlock()
	if top.kind != "" {
		r.advise(top)
	}
	if why.kind == "unknown-parameter" {
		r.advise(why)
	}
}

var sampleSeed = maphash.MakeSeed()

// watchKeys looks at a miss for a keyed header or parameter whose value never repeats.
func (r *rule) watchKeys(req *http.Request, above http.Header) {
	if r.record.Answers(engine.Memory) > r.record.Answers(engine.Filled)/10 {
		return
	}
	for name, values := range req.Header {
		if r.keying.treat(name, above) == keyed {
			r.sample(reason{"unique-header", name}, first(values))
		}
	}
	for query := req.URL.RawQuery; query != "" && r.keying.query == nil; {
		var p param
		if p, query = cutParam(query); r.keying.keysParam(p.name) {
			r.sample(reason{"unique-parameter", p.name}, p.pair)
		}
	}
}

func (r *rule) sample(part reason, value string) {
	rec, hash := r.record, maphash.String(sampleSeed, value)
	rec.mu.Lock()
	seen, tracked := rec.sampled[part]
	if !tracked && len(rec.sampled) < maxNames {
		if rec.sampled == nil {
			rec.sampled = map[reason]map[uint64]bool{}
		}
		seen, part.name = map[uint64]bool{}, strings.Clone(part.name)
		rec.sampled[part] = seen
	}
	unique := seen != nil && !seen[hash] && len(seen) == enoughRequests
	if seen[hash] || unique {
		rec.sampled[part] = nil
	} else if seen != nil {
		seen[hash] = true
	}
	rec.mu.Unlock()
	if unique {
		r.advise(part)
	}
}
