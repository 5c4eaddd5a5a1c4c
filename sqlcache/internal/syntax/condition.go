package syntax

// Conjuncts returns conditions that must all hold for the whole to hold. It may leave any out.
func (ts Tokens) Conjuncts() (all []Tokens) {
	if len(ts) == 1 && ts[0].IsParens() && !ts[0].Inner.IsQuery() {
		return ts[0].Inner.Conjuncts()
	}
	if ts.Has("or", "xor", "||", ":=", "case", ",") {
		return nil
	}
	if !ts.Has("and") {
		return []Tokens{ts}
	}
	start, openBetweens := 0, 0
	for i := 0; i <= len(ts); i++ {
		switch t := ts.At(i); {
		case t.Is("between"):
			openBetweens++
		case t.Is("and") && openBetweens > 0:
			openBetweens--
		case t.Is("and"), i == len(ts):
			if part := ts[start:i]; len(part) == 1 {
				all = append(all, part.Conjuncts()...)
			} else {
				all = append(all, part)
			}
			start = i + 1
		}
	}
	return all
}

// Value returns the literal or parameter that an expression is, with the type of any cast as its Qualifier.
func (ts Tokens) Value() (Token, bool) {
	if len(ts) == 4 && ts[3].Kind == Group && ts[3].Text == "[" {
		ts = ts[:3]
	}
	if len(ts) == 3 && ts[1].Is("::") && ts[2].Kind == Word {
		value, ok := ts[:1].Value()
		value.Qualifier += ts[2].Text
		return value, ok
	}
	if len(ts) == 1 && ts[0].IsParens() {
		return ts[0].Inner.Value()
	}
	return ts.At(0), len(ts) == 1 && (ts[0].IsValue() || ts[0].Is("null"))
}

// Comparison is a condition of a form that fixes a column.
type Comparison struct {
	Column Token
	// One of these is set: what the column equals one of, the other column that it equals, or that it IS NULL.
	Values []Token
	Other  Token
	IsNull bool
	// IsArray says that the one value is a list, as in = ANY($1).
	IsArray bool
}

// Comparisons returns those that a conjunct amounts to. There are several for (a, b) IN ((1, 2), (3, 4)).
func (ts Tokens) Comparisons() []Comparison {
	c := Comparison{Column: ts.At(0)}
	left, right, isEquality := ts.Cut("=")
	if _, isValue := left.Value(); isEquality && isValue {
		left, right, c.Column = right, left, right.At(0)
	}
	value, isValue := right.Value()
	switch {
	case len(ts) == 3 && ts[0].IsParens() && ts[1].Is("in") && ts[2].IsParens():
		return rowComparisons(ts[0].Inner.Split(","), ts[2].Inner.Split(","))
	case !c.Column.IsName():
	case len(ts) == 3 && ts[1].Is("is") && ts[2].Is("null"):
		c.IsNull = true
	case len(ts) == 3 && ts[1].Is("in") && ts[2].IsParens():
		c.Values = values(ts[2].Inner.Split(","))
	case !isEquality || len(left) != 1:
	case isValue:
		c.Values = []Token{value}
	case len(right) == 1 && right[0].IsName():
		c.Other = right[0]
	case len(right) == 2 && right[0].Is("any") && right[1].IsParens():
		c.Values, c.IsArray = values([]Tokens{right[1].Inner}), true
	}
	if c.Values == nil && !c.IsNull && c.Other.Kind == 0 {
		return nil
	}
	return []Comparison{c}
}

func rowComparisons(columns, rows []Tokens) []Comparison {
	items := make([][]Tokens, len(columns))
	for _, row := range rows {
		fields := row[0].Inner.Split(",")
		if len(row) != 1 || !row[0].IsParens() || len(fields) != len(columns) || row[0].Inner.IsQuery() {
			return nil
		}
		for i, field := range fields {
			items[i] = append(items[i], field)
		}
	}
	var all []Comparison
	for i, column := range columns {
		if known := values(items[i]); len(column) == 1 && column[0].IsName() && known != nil {
			all = append(all, Comparison{Column: column[0], Values: known})
		}
	}
	return all
}

// values is nil unless each item is a value.
func values(items []Tokens) (all []Token) {
	for _, item := range items {
		value, ok := item.Value()
		if !ok {
			return nil
		}
		all = append(all, value)
	}
	return all
}
