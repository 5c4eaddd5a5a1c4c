// Package ginmw is the avalanche middleware for gin.
package ginmw

import (
	"net/http"
	"reflect"
	"strings"
	"unsafe"

	"github.com/gin-gonic/gin"

	"github.com/avalanche/avalanche/core"
)

// New returns middleware for the given rules or, with none, for the cache's table.
// It panics if a rule is not valid.
func New(cache *core.Cache, rules ...core.Rule) gin.HandlerFunc {
	mount := cache.Mount(rules...)
	return func(c *gin.Context) {
		x, answered := mount.Begin(c.Writer, c.Request, c, routingPath(c))
		if x != nil {
			forward(c, x)
		} else if answered {
			c.Abort()
		}
	}
}

// Scope makes a rule's Scope from a function of gin's Context.
func Scope(identity func(*gin.Context) string) core.ScopeFunc {
	return func(caller core.Caller) string {
		if c, ok := caller.Frame.(*gin.Context); ok {
			return identity(c)
		}
		return ""
	}
}

// routingPath is the decoded path, unless the engine was set to match the escaped one:
// an escaped slash has then ended up inside a parameter.
func routingPath(c *gin.Context) string {
	u := c.Request.URL
	if u.RawPath != "" && strings.Count(c.FullPath(), "/") == strings.Count(u.RawPath, "/") {
		return u.RawPath
	}
	return u.Path
}

func forward(c *gin.Context, x *core.Exchange) {
	outerWriter, outerRequest := c.Writer, c.Request
	ran, committed, unrendered := false, false, false
	errorsBefore := len(c.Errors)
	left := x.Forward(func(w http.ResponseWriter, r *http.Request) core.Outcome {
		inner := &writer{ResponseWriter: outerWriter, to: w, status: outerWriter.Status(), size: unwritten}
		outerRun, _ := c.Get(core.RunKey)
		swap(c, inner, r)
		c.Set(core.RunKey, r.Context().Value(core.RunKey))
		defer func() {
			if c.Writer = outerWriter; x.Anonymous() {
				swap(c, outerWriter, outerRequest)
			}
			if c.Delete(core.RunKey); outerRun != nil {
				c.Set(core.RunKey, outerRun)
			}
		}()
		ran = true
		c.Next()

		outcome := core.Outcome{Status: inner.status}
		if len(c.Errors) > errorsBefore {
			outcome.Err = c.Errors.Last().Err
			if unrendered = !inner.Written() && inner.status == http.StatusOK; unrendered {
				outcome.Status = 0
			}
		}
		if committed = inner.Written(); inner.statusSet && !unrendered {
			inner.WriteHeaderNow()
		}
		return outcome
	})
	if left == nil {
		c.Errors = c.Errors[:errorsBefore] // middleware above would render them after the cache's answer
	}
	switch {
	case !ran:
		c.Abort()
	case committed:
		outerWriter.WriteHeaderNow()
	case unrendered && left != nil:
		c.Writer = &errorWatch{outerWriter, x}
	}
}

func swap(c *gin.Context, w gin.ResponseWriter, r *http.Request) {
	if r.URL.RawQuery != c.Request.URL.RawQuery {
		// Once middleware above has called c.Query, gin answers from its own copy of the
		// query, hidden parameters included. It offers no way to drop that copy.
		cached := reflect.ValueOf(c).Elem().FieldByName("queryCache")
		reflect.NewAt(cached.Type(), unsafe.Pointer(cached.UnsafeAddr())).Elem().SetZero()
	}
	c.Writer, c.Request = w, r
}
