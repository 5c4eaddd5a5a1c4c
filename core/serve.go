package core

import (
	"bytes"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/avalanche/avalanche/core/internal/engine"
)

const (
	cacheStatusHeader = "Cache-Status"

	statusHit          = "avalanche; hit"
	statusStored       = "avalanche; fwd=miss; stored"
	detailStaleIfError = "; detail=stale-if-error"
)

var sourceStatus = [...]string{
	engine.Filled:    statusStored,
	engine.Memory:    statusHit,
	engine.Redis:     statusHit + "; detail=redis",
	engine.Coalesced: "avalanche; fwd=miss; collapsed",
	engine.Stale:     statusHit + "; detail=stale",
}

// prepare sets the response's headers and returns the status and body to send, having answered
// the request's conditions, range and encoding. en may be nil, and age empty.
func (r *rule) prepare(w http.ResponseWriter, req *http.Request, res *response, en *engine.Entry, cacheStatus, age string) (int, []byte) {
	h := w.Header()
	encodedAbove := res.compressible && compressesAbove(h)
	room := res.fields.applyInto(h, roomFor(res.values+2))
	if res.upstream != "" {
		cacheStatus = res.upstream + cacheStatus
	}
	room = append(room, cacheStatus, age)
	h[cacheStatusHeader] = room[:1:1]
	if age != "" {
		h["Age"] = room[1:2:2]
	}

	status, body := res.status, res.body
	if status == http.StatusOK && len(req.Header) > 0 {
		if res.unchangedFor(req) {
			delete(h, "Content-Type")
			delete(h, "Content-Length")
			return http.StatusNotModified, nil
		}
		// A range of plain bytes would be useless once something above has compressed it.
		if len(req.Header["Range"]) > 0 && !encodedAbove && len(h["Content-Encoding"]) == len(res.fields.get("Content-Encoding")) {
			return res.serveRange(h, req)
		}
		if res.compressible && !encodedAbove && r.sendsGzip(w, req) {
			body = r.gzip(h, res, en)
		}
	}
	if req.Method == http.MethodHead {
		if len(body) > 0 && !encodedAbove {
			h.Set("Content-Length", strconv.Itoa(len(body)))
		}
		return status, nil
	}
	return status, body
}

// roomFor is make, which is slower for a size that the compiler doesn't know. Most responses have a type and an ETag, and we add two.
func roomFor(values int) []string {
	if values <= 4 {
		return new([4]string)[:0]
	}
	return make([]string, 0, values)
}

// unchangedFor reports whether the client has this response already (RFC 9110, section 13.2.2).
func (res *response) unchangedFor(req *http.Request) bool {
	if tags := req.Header["If-None-Match"]; len(tags) > 0 {
		own := strings.TrimPrefix(res.etag, "W/")
		for tag := range members(tags) {
			if tag == "*" || strings.TrimPrefix(tag, "W/") == own {
				return true
			}
		}
		return false
	}
	since := req.Header["If-Modified-Since"]
	if len(since) != 1 {
		return false
	}
	seen, err := http.ParseTime(since[0])
	modified := res.modified()
	return err == nil && !modified.IsZero() && !modified.After(seen)
}

func (res *response) modified() time.Time {
	modified, _ := http.ParseTime(first(res.fields.get("Last-Modified")))
	return modified
}

func (res *response) serveRange(h http.Header, req *http.Request) (int, []byte) {
	delete(h, "Content-Length")
	ranged := &http.Request{Method: req.Method, Header: http.Header{"Range": req.Header["Range"], "If-Range": req.Header["If-Range"]}}
	out := &recorder{header: h}
	http.ServeContent(out, ranged, "", res.modified(), bytes.NewReader(res.body))
	return out.status, out.body.Bytes()
}

// recorder keeps a response in memory.
type recorder struct {
	header http.Header
	status int
	body   bytes.Buffer
}

func (r *recorder) Header() http.Header { return r.header }

func (r *recorder) WriteHeader(status int) {
	if r.status == 0 {
		r.status = status
	}
}

func (r *recorder) Write(data []byte) (int, error) {
	r.WriteHeader(http.StatusOK)
	return r.body.Write(data)
}
