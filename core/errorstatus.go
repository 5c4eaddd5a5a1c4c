package core

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"unicode"
)

const maxErrorKinds = 256

// errorStatuses remembers what status the app renders each kind of error with. Its error handler runs
// after we have returned, and only it knows whether an error means "not found" or "the database is down".
type errorStatuses struct {
	mu     sync.Mutex
	byKind map[string]int
}

// errorKind is the types of an error's chain and its innermost text, without the numbers in it.
func errorKind(err error) string {
	var kind strings.Builder
	for {
		fmt.Fprintf(&kind, "%T ", err)
		inner := errors.Unwrap(err)
		if inner == nil {
			break
		}
		err = inner
	}
	text := err.Error()
	for word := range strings.FieldsSeq(text[:min(len(text), 200)]) {
		// A word that is exactly three digits may be the status itself.
		if len(word) == 3 || !strings.ContainsFunc(word, unicode.IsDigit) {
			kind.WriteString(word)
		}
	}
	return kind.String()
}

func (s *errorStatuses) lookup(err error) int {
	kind := errorKind(err)
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.byKind[kind]
}

// Rendered tells the cache what status the framework gave the Outcome's Err.
func (x *Exchange) Rendered(status int) {
	if x.rule == nil || x.outcome.Err == nil {
		return
	}
	s, kind := &x.rule.record.errorStatuses, errorKind(x.outcome.Err)
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.byKind) >= maxErrorKinds || s.byKind == nil {
		s.byKind = map[string]int{}
	}
	s.byKind[kind] = status
}
