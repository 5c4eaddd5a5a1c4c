package core

import (
	"encoding/binary"
	"hash/maphash"
	"net/http"
	"slices"
	"sync"

	"github.com/avalanche/avalanche/core/internal/wire"
)

// The first response for a URL has the plain key, and says which headers it varies on.
// Each other variant has a key of its own.

// appendVariant appends a request's values of the headers that a response varies on.
func appendVariant(b []byte, names []string, h http.Header) []byte {
	for _, name := range names {
		b = appendHeader(b, name, h[name])
	}
	return b
}

// variantHeaders reads what appendVariant wrote. A header that the request lacked has no values.
func variantHeaders(variant string) http.Header {
	h := http.Header{}
	for r := (wire.Reader{Data: variant}); r.Data != "" && r.Err == nil; {
		count, name := r.Count(), r.Text()
		h[name] = nil
		for range count - 1 {
			h[name] = append(h[name], r.Text())
		}
	}
	return h
}

// variantKey is where a variant is stored if another one has the plain key. No plain key has 0xff as its flags.
func variantKey(b, key, variant []byte) []byte {
	b = binary.AppendUvarint(append(append(b, key[:8]...), 0xff), uint64(len(key)))
	return append(append(b, key...), variant...)
}

// maxVariants is how many other variants of a URL are filled in the life of its first.
const maxVariants = 64

type variantSet struct {
	mu     sync.Mutex
	hashes []uint64
}

func (s *variantSet) admit(variant string) bool {
	hash := maphash.String(sampleSeed, variant)
	s.mu.Lock()
	defer s.mu.Unlock()
	if slices.Contains(s.hashes, hash) {
		return true
	}
	if len(s.hashes) == maxVariants {
		return false
	}
	s.hashes = append(s.hashes, hash)
	return true
}
