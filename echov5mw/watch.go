package echov5mw

import (
	"context"
	"log/slog"
	"sync/atomic"
)

// statusWatch is the log of a Response, which drops a second status and only complains there.
// Half a page would otherwise pass for a whole one.
type statusWatch struct {
	slog.Handler
	complained atomic.Bool // a timeout runs the handler on another goroutine
}

func (s *statusWatch) Enabled(ctx context.Context, level slog.Level) bool {
	s.complained.Store(true)
	return s.Handler.Enabled(ctx, level)
}
