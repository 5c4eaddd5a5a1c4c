package track

import (
	"errors"
	"math"
	"strings"
	"sync/atomic"

	"github.com/maypok86/otter/v2"

	"github.com/avalanche/avalanche/sqlcache/internal/plan"
	"github.com/avalanche/avalanche/sqlcache/internal/schema"
)

const (
	// A statement's shape is what is left of it without its literals, so a long value alone does not reach this.
	maxShape = 256 << 10
	// Plans, and the texts that lead straight to them, each get this many bytes.
	rememberedBytes = 8 << 20
	// About what a plan takes for each byte of its shape.
	planWeight = 16
)

var errTooLong = errors.New("it is over 256 KiB without its values")

// A planner remembers the statements that it has planned against one catalog.
type planner struct {
	db      *Database
	catalog *schema.Catalog
	byShape *otter.Cache[string, *shape]
	byText  *otter.Cache[string, statement]
}

type shape struct {
	*plan.Plan
	id     uint64 // stands for the text in keys
	record *record
}

type statement struct {
	*shape
	literals []string
}

var shapes atomic.Uint64

func (db *Database) newPlanner(c *schema.Catalog) *planner {
	weigh := func(text string) uint32 { return uint32(min(1024+planWeight*len(text), math.MaxInt32)) }
	return &planner{
		db: db, catalog: c,
		byShape: otter.Must(&otter.Options[string, *shape]{
			MaximumWeight: rememberedBytes, Weigher: func(text string, _ *shape) uint32 { return weigh(text) },
		}),
		byText: otter.Must(&otter.Options[string, statement]{ // which keeps its plan alive
			MaximumWeight: rememberedBytes, Weigher: func(text string, _ statement) uint32 { return weigh(text) },
		}),
	}
}

func (p *planner) lookUp(text string, hasArgs bool) statement {
	if known, ok := p.byText.GetIfPresent(text); ok {
		return known
	}
	bytes, literals, err := p.catalog.Dialect.AppendShape(make([]byte, 0, 512), text)
	if err == nil && len(bytes) > maxShape {
		err = errTooLong
	}
	if err != nil {
		return statement{shape: p.newShape(plan.Unread(p.catalog, text, err))}
	}
	key := string(bytes)
	s, ok := p.byShape.GetIfPresent(key)
	if !ok {
		made := p.newShape(plan.New(p.catalog, key))
		if s, _ = p.byShape.SetIfAbsent(key, made); s == nil {
			s = made
		}
	}
	// A text with its values written in, or with a trace id in a comment, may never come again.
	if (hasArgs || literals == nil) && !strings.Contains(text, "/*") {
		p.byText.Set(text, statement{s, literals})
	}
	return statement{s, literals}
}

func (p *planner) newShape(made *plan.Plan) *shape {
	return &shape{made, shapes.Add(1), p.db.records.of(made)}
}
