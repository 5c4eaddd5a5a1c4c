// Package pipeline takes an HTTP request through the cache. Mount.Begin, in mount.go, answers a hit from memory.
// Everything else becomes an Exchange, whose Forward, in exchange.go, has the whole flow.
package pipeline

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"hash/maphash"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/avalanche/avalanche/core/internal/engine"
	"github.com/avalanche/avalanche/core/internal/guard"
)

// Pipeline is what the mounts and rules of one cache share.
type Pipeline struct {
	engine      *engine.Engine
	log         *slog.Logger
	windows     *guard.Windows
	redisBudget time.Duration

	mainTable  atomic.Pointer[Table]       // for mounts that have no rules of their own
	app        atomic.Pointer[http.Server] // holds the handler given to Start
	recentKeys recentKeys

	mu     sync.Mutex
	mounts []*Mount
}

// New makes a pipeline without rules.
func New(e *engine.Engine, log *slog.Logger, windows *guard.Windows, redisBudget time.Duration) *Pipeline {
	return &Pipeline{engine: e, log: log, windows: windows, redisBudget: redisBudget}
}

// SetTable gives its rules to the mounts that have none of their own.
func (p *Pipeline) SetTable(t *Table) { p.mainTable.Store(t) }

// SetApp gives the root handler, for requests that no server has delivered.
func (p *Pipeline) SetApp(app http.Handler) {
	p.app.Store(&http.Server{Handler: app})
}

func (p *Pipeline) allMounts() []*Mount {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clip(p.mounts)
}

// Invalidate carries out an invalidation for a caller, who may be a request's handler.
func (p *Pipeline) Invalidate(ctx context.Context, what engine.Invalidation) error {
	return p.engine.Invalidate(ctx, requestOf(ctx), what, p.redisBudget)
}

var sampleSeed = maphash.MakeSeed()

// Fingerprint is short, since it starts every key, and changes only with what it is given.
func Fingerprint(settings ...[]string) uint64 {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", settings))
	return binary.BigEndian.Uint64(sum[:])
}
