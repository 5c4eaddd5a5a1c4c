package track

import (
	"cmp"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/avalanche/avalanche/internal/sqlhost"
	"github.com/avalanche/avalanche/sqlcache/internal/plan"
)

const (
	// Statements past this many are counted together.
	maxRecords = 1000
	maxAdvice  = 50
)

// records are a database's statistics.
type records struct {
	mu      sync.Mutex
	byText  map[string]*record
	advised int
	// writers has the write that last emitted each tag, as long as no other tag has taken its place.
	writers [1 << 12]struct {
		tag    sqlhost.Tag
		record *record
	}
}

type record struct {
	hits, runs, failures, cleared, differed atomic.Uint64
	time                                    atomic.Int64
	advised                                 atomic.Bool

	// The state of isWorthStoring, with hits and time as they were at the start of its window.
	misses, hitsBefore atomic.Uint64
	timeBefore         atomic.Int64
	sampled            atomic.Bool

	// Guarded by the mutex of records.
	writes  bool
	problem plan.Problem
}

func (r *record) ran(took time.Duration, err error) {
	r.runs.Add(1)
	if r.time.Add(int64(took)); err != nil {
		r.failures.Add(1)
	}
}

// Storing a result costs a tenth of a quick query. So while a quick statement hardly ever hits, only a sample of its
// results is stored, which is enough to notice when that changes.
const (
	missesPerWindow, sampleOneIn = 4096, 8
	// Sampling starts below the first number of hits in a window, and ends at the second.
	fewHits, someHits = 256, 64
	quick             = time.Millisecond
)

// isWorthStoring is called for each miss.
func (r *record) isWorthStoring() bool {
	if r.misses.Add(1)%missesPerWindow == 0 {
		hits, took := r.hits.Load(), r.time.Load()
		hits, took = hits-r.hitsBefore.Swap(hits), took-r.timeBefore.Swap(took)
		isQuick := time.Duration(took) < missesPerWindow*quick
		r.sampled.Store(isQuick && (hits < someHits || hits < fewHits && !r.sampled.Load()))
	}
	return !r.sampled.Load() || rand.Uint32()%sampleOneIn == 0
}

func (rs *records) of(p *plan.Plan) *record {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	if rs.byText == nil {
		rs.byText = map[string]*record{}
	}
	text := p.Text
	if rs.byText[text] == nil && len(rs.byText) >= maxRecords {
		text = "(other statements)"
	}
	r := cmp.Or(rs.byText[text], new(record))
	if rs.byText[text] = r; text == p.Text && (p.Cause != "" || r.problem != inTransaction) {
		r.writes, r.problem = p.Write != nil, p.Problem
	}
	return r
}

func (rs *records) blame(r *record, changes sqlhost.Write) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	for _, grid := range changes.Grids {
		for tag := range grid.Tags() {
			slot := &rs.writers[tag%sqlhost.Tag(len(rs.writers))]
			slot.tag, slot.record = tag, r
		}
	}
}

// Cleared implements sqlhost.Database.
func (db *Database) Cleared(tag sqlhost.Tag) {
	rs := &db.records
	rs.mu.Lock()
	defer rs.mu.Unlock()
	if slot := rs.writers[tag%sqlhost.Tag(len(rs.writers))]; slot.tag == tag && slot.record != nil {
		slot.record.cleared.Add(1)
	}
}

// Statements implements sqlhost.Database.
func (db *Database) Statements() (all []sqlhost.Statement) {
	db.records.mu.Lock()
	defer db.records.mu.Unlock()
	for text, r := range db.records.byText {
		all = append(all, sqlhost.Statement{
			Text: text, Writes: r.writes, Hits: r.hits.Load(), Runs: r.runs.Load(), Failures: r.failures.Load(),
			Time: time.Duration(r.time.Load()), Cleared: r.cleared.Load(), Differed: r.differed.Load(),
			Problem: r.problem.Cause, Fix: r.problem.Fix,
		})
	}
	return all
}

// advise logs a statement's problem once.
func (db *Database) advise(s *shape, problem plan.Problem) {
	if s.record.advised.Load() || s.record.advised.Swap(true) {
		return
	}
	db.records.mu.Lock()
	db.records.advised++
	s.record.problem = problem
	count := db.records.advised
	db.records.mu.Unlock()
	if count <= maxAdvice {
		db.host.Logger().Warn("avalanche: sqlcache can't do its best with a statement",
			"statement", s.Text, "cause", problem.Cause, "fix", problem.Fix)
	}
}
