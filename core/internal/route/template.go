package route

import (
	"errors"
	"fmt"
	"strings"
)

// Template is text with path parameters in braces, such as "product:{id}".
// Even elements are literal text and odd ones are parameter names.
type Template []string

// ParseTemplate reads a template.
func ParseTemplate(text string) (Template, error) {
	if text == "" {
		return nil, errors.New("a tag can't be empty")
	}
	var t Template
	for tail := text; ; {
		before, after, opened := strings.Cut(tail, "{")
		name, next, closed := strings.Cut(after, "}")
		if strings.Contains(before, "}") || opened && (!closed || name != "*" && !isName(name)) {
			return nil, fmt.Errorf("%q: braces must hold a parameter's name, as in product:{id}", text)
		}
		if !opened {
			return append(t, before), nil
		}
		t, tail = append(t, before, name), next
	}
}

// Params lists the parameters that the template names.
func (t Template) Params() []string {
	var names []string
	for i := 1; i < len(t); i += 2 {
		names = append(names, t[i])
	}
	return names
}

// Expand fills in the parameters, and fails if value does not know one of them.
func (t Template) Expand(value func(name string) (string, bool)) (string, bool) {
	text := t[0]
	for i := 1; i < len(t); i += 2 {
		v, ok := value(t[i])
		if !ok {
			return "", false
		}
		text += v + t[i+1]
	}
	return text, true
}
