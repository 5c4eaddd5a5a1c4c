// Package syntax reads the structure of SQL statements in three dialects. It knows clauses, and leaves an expression
// as a run of tokens. Whatever it is unsure of, it refuses.
package syntax

import (
	"errors"
	"strings"
)

// Family is a kind of database.
type Family uint8

// Other stands for any that is not supported.
const (
	Other Family = iota
	PostgreSQL
	MySQL
	SQLite
)

// Dialect is how a connection reads SQL.
type Dialect struct {
	Family
	// Backslashes escape in every string, and with DoubleQuotedStrings "a" is no name.
	Backslashes, DoubleQuotedStrings bool
}

// The errors name no part of a statement, which may be a value.
var (
	errUnclosed = errors.New("a quote, comment or bracket is not closed")
	errSpelling = errors.New("it has an executable comment, or an unusual name or number")
)

// valueMark stands for a literal in a shape.
const valueMark = '\x00'

// The scanner is our own because where a string or a comment ends decides what a statement writes. Lexers that are
// made for logs differ from the servers there: in SQLite's backslashes, nested comments and MySQL's /*! */.
type scanner struct {
	Dialect
	text    string
	at      int
	inShape bool
	err     error
}

// The kinds that never become tokens.
const (
	end Kind = iota + Group + 1
	space
	comment
)

var wordBytes = func() (is [256]bool) {
	for b := range is {
		is[b] = b >= 0x80 || b == '_' || b == '$' || isDigit(byte(b)) || 'a' <= b|0x20 && b|0x20 <= 'z'
	}
	return is
}()

func isDigit(b byte) bool { return '0' <= b && b <= '9' }
func isSpace(b byte) bool { return b == ' ' || '\t' <= b && b <= '\r' }

func (s *scanner) peek(ahead int) byte {
	if s.at+ahead < len(s.text) {
		return s.text[s.at+ahead]
	}
	return 0
}

func (s *scanner) skipWord() {
	for s.at < len(s.text) && wordBytes[s.text[s.at]] {
		s.at++
	}
}

func (s *scanner) fail(err error) Kind {
	s.err, s.at = err, len(s.text)
	return end
}

// next moves past one piece of the text.
func (s *scanner) next() Kind {
	if s.at == len(s.text) {
		return end
	}
	switch b, after := s.text[s.at], s.peek(1); {
	case isSpace(b):
		s.at++
		return space
	case isDigit(b), b == '.' && isDigit(after) && !s.followsName():
		return s.number()
	case b == '$' && s.Family != MySQL:
		return s.dollar()
	case wordBytes[b]:
		return s.word()
	case b == '\'', b == '"' && s.DoubleQuotedStrings:
		return s.quoted(b, s.Backslashes, Literal)
	case b == '"', b == '`' && s.Family != PostgreSQL:
		return s.quoted(b, false, Name)
	case b == '[' && s.Family == SQLite:
		return s.past(1, "]", Name)
	case b == '-' && after == '-' && !s.inShape && (s.Family != MySQL || s.peek(2) <= ' '), b == '#' &&
		s.Family == MySQL:
		for s.at < len(s.text) && s.text[s.at] != '\n' && (s.text[s.at] != '\r' || s.Family != PostgreSQL) {
			s.at++
		}
		return comment
	case b == '/' && after == '*':
		return s.blockComment()
	case b == '?' && s.Family != PostgreSQL:
		for s.at++; s.Family == SQLite && isDigit(s.peek(0)); {
			s.at++
		}
		return Parameter
	case (b == ':' || b == '@') && s.Family == SQLite && wordBytes[after]:
		s.at++
		s.skipWord()
		return Parameter
	case b == valueMark && !s.inShape:
		return s.fail(errSpelling)
	case b == valueMark:
		s.at++
		return Literal
	case b == ':' && (after == ':' || after == '='), b == '|' && after == '|':
		s.at++
	}
	s.at++
	return Symbol
}

func (s *scanner) followsName() bool {
	return s.at > 0 && (wordBytes[s.text[s.at-1]] || strings.IndexByte("\"`]", s.text[s.at-1]) >= 0)
}

func (s *scanner) word() Kind {
	start := s.at
	if s.skipWord(); s.at-start > 1 {
		return Word
	}
	switch prefix := s.text[start] | 0x20; {
	case s.peek(0) == '\'' && prefix == 'e' && s.Family == PostgreSQL:
		return s.quoted('\'', true, Literal)
	case s.peek(0) == '&' && prefix == 'u' && (s.peek(1) == '"' || s.peek(1) == '\''):
		return s.fail(errSpelling)
	}
	return Word
}

func (s *scanner) number() Kind {
	start := s.at
	for s.skipWord(); s.peek(0) == '.'; s.skipWord() {
		s.at++
	}
	// MySQL's names may start with a digit, and a keyword may follow a number without a space.
	text := s.text[start:s.at]
	if strings.Trim(text, "0123456789.eE") != "" &&
		(!strings.HasPrefix(text, "0x") || strings.Trim(text[2:], "0123456789abcdefABCDEF") != "") {
		return s.fail(errSpelling)
	}
	return Literal
}

func (s *scanner) dollar() Kind {
	start := s.at
	if s.at++; s.Family == SQLite || isDigit(s.peek(0)) {
		s.skipWord()
		return Parameter
	}
	for s.peek(0) != '$' && wordBytes[s.peek(0)] {
		s.at++
	}
	if s.peek(0) != '$' {
		return s.fail(errSpelling)
	}
	return s.past(1, s.text[start:s.at+1], Literal)
}

func (s *scanner) past(skip int, closing string, kind Kind) Kind {
	n := strings.Index(s.text[s.at+skip:], closing)
	if n < 0 {
		return s.fail(errUnclosed)
	}
	s.at += skip + n + len(closing)
	return kind
}

func (s *scanner) quoted(quote byte, backslashes bool, kind Kind) Kind {
	for s.at++; s.at < len(s.text); s.at++ {
		switch b := s.text[s.at]; {
		case b == '\\' && backslashes, b == quote && s.peek(1) == quote:
			s.at++
		case b == quote:
			s.at++
			return kind
		}
	}
	return s.fail(errUnclosed)
}

func (s *scanner) blockComment() Kind {
	if s.Family == MySQL && (s.peek(2) == '!' || s.peek(2) == 'M' && s.peek(3) == '!') {
		return s.fail(errSpelling)
	}
	if s.Family != PostgreSQL {
		return s.past(2, "*/", comment)
	}
	for depth := 0; s.at < len(s.text); s.at++ {
		switch s.text[s.at:min(s.at+2, len(s.text))] {
		case "/*":
			depth, s.at = depth+1, s.at+1
		case "*/":
			if depth, s.at = depth-1, s.at+1; depth == 0 {
				s.at++
				return comment
			}
		}
	}
	return s.fail(errUnclosed)
}

// AppendShape appends a statement without its literals and comments, so that those which differ only in these are
// parsed once. The literals are returned as they were written.
func (d Dialect) AppendShape(shape []byte, text string) (_ []byte, literals []string, _ error) {
	s, copied := scanner{Dialect: d, text: text}, 0
	for {
		start := s.at
		switch s.next() {
		case Literal:
			shape, copied = append(append(shape, text[copied:start]...), valueMark), s.at
			literals = append(literals, text[start:s.at])
		case comment:
			shape, copied = append(append(shape, text[copied:start]...), ' '), s.at
		case end:
			return append(shape, text[copied:]...), literals, s.err
		}
	}
}

// FirstWord is a statement's verb in lower case, or empty.
func (d Dialect) FirstWord(text string) string {
	for s := (scanner{Dialect: d, text: text}); ; {
		start := s.at
		if kind := s.next(); kind == Word {
			return strings.ToLower(text[start:s.at])
		} else if kind != space && kind != comment {
			return ""
		}
	}
}
