package echomw

import (
	"runtime"
	"strings"
	"sync/atomic"

	"github.com/labstack/echo/v4"
)

// bodyWatch looks for signs that a body broke off. Once one has begun, echo drops a second
// status and renders no error, so half a page would otherwise pass for a whole one.
type bodyWatch struct {
	echo.Logger
	doubtful atomic.Bool // a timeout runs the handler on another goroutine
}

// start takes over a Response that nothing has used yet.
func (b *bodyWatch) start(response *echo.Response, logger echo.Logger) {
	b.Logger = logger
	*response = *echo.NewResponse(response.Writer, &echo.Echo{Logger: b})
	var sent int
	response.Before(func() {
		if sent = response.Status; response.Header().Get("Content-Length") == "" && panicWouldBeHidden() {
			b.doubtful.Store(true)
		}
	})
	response.After(func() {
		if response.Status != sent { // JSON sets it without a call to WriteHeader
			b.doubtful.Store(true)
		}
	})
}

// Warn is all that a Response does with a second status.
func (b *bodyWatch) Warn(words ...any) {
	b.doubtful.Store(true)
	b.Logger.Warn(words...)
}

// panicWouldBeHidden reports whether the body now beginning may come in pieces, with echo's Recover between it and us.
// Recover leaves no trace of a panic, and wrapping the Context to see one would break Router.Find. So we read the stack.
func panicWouldBeHidden() bool {
	var callers [128]uintptr
	frames := runtime.CallersFrames(callers[:runtime.Callers(3, callers[:])])
	for more := true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		switch method, _ := strings.CutPrefix(frame.Function, "github.com/labstack/echo/v4.(*context)."); {
		case method == "Blob", method == "json", method == "NoContent", method == "Redirect": // these send all at once
			return false
		case strings.Contains(frame.Function, "/echomw.forward"):
			return false
		case strings.HasSuffix(frame.File, "/middleware/recover.go") && strings.Contains(frame.File, "labstack/echo"):
			return true
		}
	}
	return false
}
