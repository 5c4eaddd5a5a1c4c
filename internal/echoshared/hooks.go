package echoshared

import "net/http"

// HeadersOnly lets the Before hooks of middleware below the cache run when an error is
// rendered above it. They can change the headers; the status is the outer Response's to send.
type HeadersOnly struct{ http.ResponseWriter }

// WriteHeader does nothing.
func (HeadersOnly) WriteHeader(int) {}
