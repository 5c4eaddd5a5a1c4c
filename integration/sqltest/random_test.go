//go:build unix

package sqltest

import (
	"context"
	"database/sql"
	"flag"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/avalanche/avalanche/core"
	"github.com/avalanche/avalanche/internal/dbtest"
	"github.com/avalanche/avalanche/internal/redistest"
)

var (
	seed   = flag.Uint64("seed", 1, "of the randomised test")
	rounds = flag.Int("rounds", 1000, "of the randomised test")

	onlyFor = regexp.MustCompile(`^((?:pgx|mysql|sqlite) ?)+: `)
	slot    = regexp.MustCompile(`<(\w+)>`)
)

func (d *database) own(templates []string) (all []string) {
	for _, template := range templates {
		if prefix := onlyFor.FindString(template); prefix == "" || strings.Contains(prefix, d.driver) {
			all = append(all, template[len(prefix):])
		}
	}
	return all
}

type statement struct {
	text string
	args []any
}

// A script is a template with its values, and one of the ways to send it.
type script struct {
	parts          []statement
	prepared, inTx bool
}

type generator struct {
	*rand.Rand
	*database
	lastComment int
}

func (g *generator) value(kind string) any {
	switch kind {
	case "n":
		return []string{"ann", "Ann", "bob", "BOB", "josé", "JOSÉ", "jose", "cy "}[g.IntN(8)]
	case "s":
		return []string{"one", "One", "two", "it's", "四"}[g.IntN(5)]
	case "ps":
		return []int{1 + g.IntN(8), 1 + g.IntN(8)}
	case "k":
		return g.IntN(4)
	case "c":
		return max(1, g.lastComment-3+g.IntN(7))
	}
	id := 1 + g.IntN(map[string]int{"u": 4, "p": 8}[kind])
	if g.driver != "pgx" && g.IntN(10) == 0 {
		return fmt.Sprintf([]string{"0%d", "%d.0"}[g.IntN(2)], id)
	}
	return id
}

func (g *generator) script(template string) (s script) {
	for part := range strings.SplitSeq(template, " | ") {
		var args []any
		inline := g.IntN(3) == 0 || strings.HasPrefix(part, "SET ")
		part = slot.ReplaceAllStringFunc(part, func(name string) string {
			value := g.value(name[1 : len(name)-1])
			if text, isText := value.(string); isText && inline {
				return "'" + strings.ReplaceAll(text, "'", "''") + "'"
			} else if n, isNumber := value.(int); isNumber && inline {
				return fmt.Sprint(n)
			}
			args = append(args, value)
			return "?"
		})
		s.parts = append(s.parts, statement{g.spell(part), args})
	}
	isPlain := len(s.parts) == 1 && !strings.Contains(template, ";")
	s.prepared, s.inTx = isPlain && g.IntN(8) == 0, isPlain && g.IntN(8) == 0
	return s
}

// run returns what the last statement with rows has shown.
func (s script) run(db *sql.DB) (shown string) {
	ctx := context.Background()
	var on interface {
		querier
		execer
		PrepareContext(context.Context, string) (*sql.Stmt, error)
	} = db
	if s.inTx {
		tx, err := db.Begin()
		if err != nil {
			return format(nil, err)
		}
		defer func() { _ = tx.Commit() }()
		on = tx
	} else if len(s.parts) > 1 {
		conn, _ := db.Conn(ctx)
		defer func() { _ = conn.Close() }()
		on = conn
	}
	for _, part := range s.parts {
		hasRows := strings.HasPrefix(part.text, "SELECT") || strings.HasPrefix(part.text, "WITH") || strings.Contains(part.text, "RETURNING")
		switch {
		case s.prepared:
			stmt, err := on.PrepareContext(ctx, part.text)
			if err != nil {
				return format(nil, err)
			} else if hasRows {
				shown = format(stmt.Query(part.args...))
			} else {
				_, _ = stmt.Exec(part.args...)
			}
			_ = stmt.Close()
		case hasRows:
			shown = text(on, part.text, part.args...)
		default:
			_, _ = on.ExecContext(ctx, part.text, part.args...) // many break a constraint
		}
	}
	return shown
}

// A probe is one read, as a page of each instance.
type probe struct {
	script
	pages [2]page
}

// again is needed because a driver's own statement cache fails once on each connection after a column has been added.
func again(read func() string) (shown string) {
	for range 20 {
		if shown = read(); !strings.HasPrefix(shown, "error") {
			break
		}
	}
	return shown
}

// In each round, writes on both instances race with reads. Once they have returned, every read must be right.
func TestRandomStatementsGiveWhatTheDatabaseGives(t *testing.T) {
	url := redistest.StartOne(t).URL
	cases(t, dbtest.Drivers, map[string]func(*database){fmt.Sprint("seed ", *seed): func(d *database) {
		d.exec(d.plain, d.own(tables)...)
		cfg, g := core.Config{RedisURL: url, Namespace: d.Name()}, &generator{Rand: rand.New(rand.NewPCG(*seed, 0)), database: d}
		fleet := [2]*instance{d.start(cfg), d.start(cfg)}
		eventually(d, "they have met", func() bool { return fleet[0].cache.Stats().Redis.Instances == 2 })
		reads, writes, definitions := d.own(reads), d.own(writes), d.own(definitions)
		probes, changed, last := make([]probe, 3*len(reads)), 0, map[int]string{}
		for round := range *rounds {
			for i := range probes {
				if round == 0 || g.IntN(25) == 0 {
					template := reads[i%len(reads)]
					if strings.HasPrefix(template, "SET ") && round < *rounds*3/4 { // after that, connections share few results
						template = reads[0]
					}
					probes[i].script = g.script(template)
					for n, in := range fleet {
						s := probes[i].script
						probes[i].pages[n] = in.page(func() string { return s.run(in.db) })
					}
				}
			}
			batch := []script{g.script(writes[g.IntN(len(writes))]), g.script(writes[g.IntN(len(writes))])}
			if g.IntN(25) == 0 {
				batch[0] = script{parts: []statement{{text: definitions[g.IntN(len(definitions))]}}}
			}
			race(fleet, batch, probes, g.Uint64())
			_, _ = fmt.Sscan(text(d.plain, "SELECT max(id) FROM comments"), &g.lastComment)
			for i, p := range probes {
				want, on := again(func() string { return p.run(d.plain) }), p.pages[(i+round/50)%2]
				if strings.HasPrefix(want, "error") {
					d.Fatalf("%v: %s", p.script, want)
				}
				if got := []string{again(on.guest), again(on.member)}; got[0] != want || got[1] != want {
					d.Fatalf("a wrong result in round %d, after %v\n%v\ngot  %q\nwant %q\n%s", round, batch, p.script, got, want, on.logged())
				}
				if last[i] != want {
					last[i], changed = want, changed+1
				}
			}
		}
		sum := fleet[0].totals()
		d.Logf("%d reads checked, of which %d had changed; one instance had %d hits and %d runs", 2**rounds*len(probes), changed, sum.Hits, sum.Runs)
		if 2*sum.Hits < sum.Runs || changed < *rounds {
			d.Error("too little was cached or changed to show anything")
		}
	}})
}

func race(fleet [2]*instance, batch []script, probes []probe, seed uint64) {
	var readers, writers sync.WaitGroup
	var done atomic.Bool
	probes = slices.Clone(probes)
	for n := range uint64(2) {
		readers.Go(func() {
			for random := rand.New(rand.NewPCG(seed, n)); !done.Load(); {
				on := probes[random.IntN(len(probes))].pages[n]
				on.send("GET", on.name, random.IntN(2) == 0)
				time.Sleep(20 * time.Microsecond)
			}
		})
		writers.Go(func() { batch[n].run(fleet[(n+seed)%2].db) })
	}
	writers.Wait()
	done.Store(true)
	readers.Wait()
}
