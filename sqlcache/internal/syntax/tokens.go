package syntax

import (
	"errors"
	"iter"
	"slices"
	"strconv"
	"strings"
)

// Kind is a kind of token.
type Kind uint8

// A Word is bare, so it may be a keyword. A Name is quoted or qualified.
const (
	Word Kind = iota + 1
	Name
	Star // with a qualifier, as in posts.*
	Parameter
	Literal
	Symbol
	Group // in round or square brackets
)

// Token is a piece of a statement. Words and names are in lower case. The zero Token is none.
type Token struct {
	Kind Kind
	// Text is the last part of a qualified name, and Qualifier all before it. A group's is its opening bracket.
	Text, Qualifier string
	// Index is a literal's or a parameter's place among its kind, or -1 where drivers disagree on that.
	Index int
	Inner Tokens
}

// Tokens is a run of tokens at one level of brackets.
type Tokens []Token

// Is reports whether the token is one of some keywords or symbols.
func (t Token) Is(texts ...string) bool {
	return (t.Kind == Word || t.Kind == Symbol) && slices.Contains(texts, t.Text)
}

// IsName reports whether the token could name something.
func (t Token) IsName() bool { return t.Kind == Word || t.Kind == Name }

// IsValue reports whether the token is a literal or a parameter.
func (t Token) IsValue() bool { return t.Kind == Literal || t.Kind == Parameter }

// IsParens reports whether the token is a group in round brackets.
func (t Token) IsParens() bool { return t.Kind == Group && t.Text == "(" }

// At returns the zero Token outside the run.
func (ts Tokens) At(i int) Token {
	if i < 0 || i >= len(ts) {
		return Token{}
	}
	return ts[i]
}

// Index finds the first of some keywords or symbols, or returns -1.
func (ts Tokens) Index(texts ...string) int {
	return slices.IndexFunc(ts, func(t Token) bool { return t.Is(texts...) })
}

// Has reports whether Index finds any.
func (ts Tokens) Has(texts ...string) bool { return ts.Index(texts...) >= 0 }

// Skip drops any of some keywords from the start.
func (ts Tokens) Skip(texts ...string) Tokens {
	for ts.At(0).Is(texts...) {
		ts = ts[1:]
	}
	return ts
}

// Cut splits the run around the first place where some keywords follow one another.
func (ts Tokens) Cut(phrase ...string) (before, after Tokens, found bool) {
	for i := 0; i+len(phrase) <= len(ts); i++ {
		if slices.EqualFunc(ts[i:i+len(phrase)], phrase, func(t Token, text string) bool { return t.Is(text) }) {
			return ts[:i], ts[i+len(phrase):], true
		}
	}
	return ts, nil, false
}

// Split returns the parts between separators that are not empty.
func (ts Tokens) Split(separators ...string) (parts []Tokens) {
	for start, i := 0, 0; i <= len(ts); i++ {
		if i == len(ts) || ts[i].Is(separators...) {
			if i > start {
				parts = append(parts, ts[start:i])
			}
			start = i + 1
		}
	}
	return parts
}

// Deep yields the run and each one inside it.
func (ts Tokens) Deep() iter.Seq[Tokens] {
	return func(yield func(Tokens) bool) { ts.deep(yield) }
}

func (ts Tokens) deep(yield func(Tokens) bool) bool {
	return yield(ts) && !slices.ContainsFunc(ts, func(t Token) bool { return t.Kind == Group && !t.Inner.deep(yield) })
}

const maxDepth = 64

var errDepth = errors.New("its brackets are nested over 64 deep")

// Tokenize reads a shape, and counts the arguments that it takes.
func (d Dialect) Tokenize(shape string) (_ Tokens, parameters int, _ error) {
	t := tokenizer{scanner: scanner{Dialect: d, text: shape, inShape: true}}
	tokens := t.run("", 0)
	return tokens, t.parameters, t.err
}

// Read is Tokenize for a text whose literals don't matter.
func (d Dialect) Read(text string) (Tokens, error) {
	shape, _, err := d.AppendShape(nil, text)
	if err != nil {
		return nil, err
	}
	tokens, _, err := d.Tokenize(string(shape))
	return tokens, err
}

type tokenizer struct {
	scanner
	literals, parameters int
	named                map[string]int
}

var closers = map[string]string{"(": ")", "[": "]"}

func (t *tokenizer) run(closing string, depth int) (tokens Tokens) {
	for {
		start := t.at
		token := Token{Kind: t.next()}
		switch token.Text = t.text[start:t.at]; token.Kind {
		case space, comment:
			continue
		case end:
			if closing != "" && t.err == nil {
				t.fail(errUnclosed)
			}
			return tokens
		case Word:
			token.Text = strings.ToLower(token.Text)
		case Name:
			quote := token.Text[len(token.Text)-1:]
			token.Text = strings.ToLower(strings.ReplaceAll(token.Text[1:len(token.Text)-1], quote+quote, quote))
		case Literal:
			token.Index, t.literals = t.literals, t.literals+1
		case Parameter:
			token.Index = t.parameter(token.Text)
		}
		switch {
		case token.Is(closing):
			return tokens
		case token.Is(")", "]"):
			t.fail(errUnclosed)
		case token.Is("(", "[") && depth == maxDepth:
			t.fail(errDepth)
		case token.Is("(", "["):
			token.Kind, token.Inner = Group, t.run(closers[token.Text], depth+1)
		}
		tokens = appendJoined(tokens, token)
	}
}

// appendJoined makes one token of a qualified name.
func appendJoined(tokens Tokens, last Token) Tokens {
	n := len(tokens)
	first := tokens.At(n - 2)
	if !tokens.At(n-1).Is(".") || !first.IsName() || !last.IsName() && !last.Is("*") {
		return append(tokens, last)
	}
	joined := Token{Kind: Name, Text: last.Text, Qualifier: strings.TrimPrefix(first.Qualifier+"."+first.Text, ".")}
	if last.Is("*") {
		joined.Kind = Star
	}
	if strings.Count(joined.Qualifier, ".") > 2 { // no database has so many levels
		return append(tokens, last)
	}
	return append(tokens[:n-2], joined)
}

func (t *tokenizer) parameter(text string) int {
	number, err := strconv.ParseUint(text[1:], 10, 20)
	if err == nil && (t.Family != SQLite || text[0] == '?') {
		t.parameters = max(t.parameters, int(number))
		return int(number) - 1
	}
	index, seen := t.named[text]
	if !seen {
		index, t.parameters = t.parameters, t.parameters+1
	}
	if err == nil && int(number) != index+1 { // SQLite takes $2 for a name, and some of its drivers for a number
		index = -1
	}
	if text != "?" {
		if t.named == nil {
			t.named = map[string]int{}
		}
		t.named[text] = index
	}
	return index
}

// Format writes tokens for people, with ? for each value and one item for each list of like ones. A quoted name that
// isKnown does not report is hidden too, since SQLite reads it as a string.
func (ts Tokens) Format(isKnown func(name string) bool) string {
	var items []string
	for _, item := range ts.Split(",") {
		var words []string
		for _, t := range item {
			words = append(words, t.format(isKnown))
		}
		text := strings.Join(words, " ")
		if n := len(items); n == 0 || !strings.HasPrefix(text, "(") && text != "?" ||
			!strings.HasSuffix(items[n-1], text) {
			items = append(items, text)
		}
	}
	return strings.Join(items, ", ")
}

func (t Token) format(isKnown func(name string) bool) string {
	switch {
	case t.Kind == Group:
		return t.Text + t.Inner.Format(isKnown) + closers[t.Text]
	case t.IsValue(), t.Kind == Name && t.Qualifier == "" && !isKnown(t.Text):
		return "?"
	case t.Qualifier != "":
		return t.Qualifier + "." + t.Text
	}
	return t.Text
}
