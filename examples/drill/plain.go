package main

import (
	"net/http"
	"net/http/httptest"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

// plainCache is the cache that most apps start with: look the URL up, and on a miss run the
// handler and keep a 200 for a fixed time. It uses Redis if the stage has one.
func (s *stage) plainCache(next http.Handler, ttl time.Duration) http.Handler {
	type entry struct {
		body    []byte
		expires time.Time
	}
	var mu sync.Mutex
	entries := map[string]entry{}
	get := func(r *http.Request) ([]byte, bool) {
		mu.Lock()
		defer mu.Unlock()
		e := entries[r.RequestURI]
		return e.body, time.Now().Before(e.expires)
	}
	set := func(r *http.Request, body []byte) {
		mu.Lock()
		defer mu.Unlock()
		entries[r.RequestURI] = entry{body, time.Now().Add(ttl)}
	}
	if s.redis != nil {
		// Without retries, which is kind to it: a default client would also make every request wait.
		client := redis.NewClient(&redis.Options{Addr: s.redis.Addr, MaxRetries: -1, DialerRetries: 1})
		s.closer = append(s.closer, func() { _ = client.Close() })
		get = func(r *http.Request) ([]byte, bool) {
			body, err := client.Get(r.Context(), r.RequestURI).Bytes()
			return body, err == nil
		}
		set = func(r *http.Request, body []byte) { client.Set(r.Context(), r.RequestURI, body, ttl) }
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		body, found := get(r)
		if found {
			w.Header().Set("Cache-Status", "plain; hit")
		} else {
			out := httptest.NewRecorder()
			next.ServeHTTP(out, r)
			if body = out.Body.Bytes(); out.Code == http.StatusOK {
				set(r, body)
			}
			w.WriteHeader(out.Code)
		}
		_, _ = w.Write(body)
	})
}
