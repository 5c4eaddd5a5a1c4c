package syntax

// Write is an INSERT, UPDATE or DELETE of one table.
type Write struct {
	Verb  string
	Table Token
	Alias string
	// Columns is nil if an INSERT names none. Rows is nil if they are unknown. With Selected, it has the items of a
	// query, which stand for any number of rows.
	Columns  []string
	Rows     [][]Tokens
	Selected bool
	// Set is an UPDATE's, or what an INSERT does to a row that it meets in the columns of Conflict, or in any key.
	Set      []Assignment
	Conflict []string
	Where    Tokens
	// Returning is nil without that clause.
	Returning []Tokens
}

// Assignment is an item of SET.
type Assignment struct {
	Column Token
	Value  Tokens
}

// ParseWrite reads a statement that has no WITH clause.
func (d Dialect) ParseWrite(ts Tokens) (*Write, error) {
	if !ts.At(0).Is("insert", "update", "delete") {
		return nil, ErrForm
	}
	w := &Write{Verb: ts[0].Text}
	if ts = ts[1:]; ts.At(0).Is("or") && ts.At(1).Is("ignore", "abort") {
		ts = ts[2:]
	}
	if d.Family == MySQL {
		ts = ts.Skip("low_priority", "ignore")
	}
	// MySQL does not reserve the word, so there a list must follow it and no OR.
	if before, returned, found := ts.Cut("returning"); found {
		if len(returned) == 0 || returned.Has("or", "xor", "||", "=", "where", "on") {
			return nil, ErrForm
		}
		ts, w.Returning = before, returned.Split(",")
	}
	switch {
	case w.Verb == "insert":
		return w, w.parseInsert(d, ts.Skip("into"))
	case w.Verb == "delete" && !ts.At(0).Is("from"):
		return nil, ErrForm
	}
	c, err := d.clauses(ts.Skip("from", "only"))
	if err != nil || c["from"] != nil || c["into"] != nil {
		return nil, ErrForm
	}
	target, set, _ := c[""].Cut("set")
	if w.Where, w.Set = c["where"], assignments(set); (w.Verb == "update") != (w.Set != nil) {
		return nil, ErrForm
	}
	if len(w.parseTarget(target)) > 0 || w.Table.Kind == 0 {
		return nil, ErrForm
	}
	return w, nil
}

func (w *Write) parseTarget(ts Tokens) (rest Tokens) {
	if !ts.At(0).IsName() {
		return ts
	}
	w.Table, w.Alias, ts = ts[0], ts[0].Text, ts[1:]
	if ts.At(0).Is("as") && ts.At(1).IsName() {
		w.Alias, ts = ts[1].Text, ts[2:]
	} else if w.Verb != "insert" && ts.At(0).IsName() {
		w.Alias, ts = ts[0].Text, ts[1:]
	}
	return ts
}

func (w *Write) parseInsert(d Dialect, ts Tokens) error {
	ts, err := w.cutUpsert(w.parseTarget(ts))
	if err != nil || w.Table.Kind == 0 {
		return ErrForm
	}
	if first := ts.At(0); first.IsParens() && !first.Inner.IsQuery() && len(ts) > 1 {
		if w.Columns, ts = names(first.Inner), ts[1:]; w.Columns == nil {
			return ErrForm
		}
	}
	switch {
	case len(ts) == 2 && ts[0].Is("default") && ts[1].Is("values"):
		w.Columns, w.Rows = []string{}, [][]Tokens{nil}
	case ts.At(0).Is("set"):
		w.Rows = [][]Tokens{nil}
		for _, a := range assignments(ts[1:]) {
			w.Columns, w.Rows[0] = append(w.Columns, a.Column.Text), append(w.Rows[0], a.Value)
		}
		if w.Columns == nil {
			return ErrForm
		}
	case ts.At(0).Is("values", "value") && !ts.Has("select", "union", "intersect", "except"):
		for _, row := range ts[1:].Split(",") {
			if len(row) != 1 || !row[0].IsParens() {
				return ErrForm
			}
			w.Rows = append(w.Rows, row[0].Inner.Split(","))
		}
	case !ts.IsQuery() && !ts.At(0).Inner.IsQuery():
		return ErrForm
	default:
		if q, err := d.ParseQuery(ts); err == nil && q.Select != nil {
			w.Rows, w.Selected = [][]Tokens{q.Select.Items}, true
		}
	}
	return nil
}

func (w *Write) cutUpsert(ts Tokens) (rest Tokens, _ error) {
	rest, set, found := ts.Cut("on", "duplicate", "key", "update")
	if !found {
		var clause, target Tokens
		if rest, clause, _ = ts.Cut("on", "conflict"); clause.Has("conflict") {
			return nil, ErrForm
		}
		if target, set, found = clause.Cut("do", "update", "set"); len(target) == 1 {
			w.Conflict = names(target[0].Inner)
		}
		set, _, _ = set.Cut("where")
	}
	if w.Set = assignments(set); found && w.Set == nil {
		return nil, ErrForm
	}
	return rest, nil
}

// names is nil unless the run is a list of plain names.
func names(ts Tokens) []string {
	all := []string{}
	for _, item := range ts.Split(",") {
		if len(item) != 1 || !item[0].IsName() || item[0].Qualifier != "" {
			return nil
		}
		all = append(all, item[0].Text)
	}
	return all
}

// assignments is nil unless each item gives one column a value.
func assignments(ts Tokens) (all []Assignment) {
	for _, item := range ts.Split(",") {
		if len(item) < 3 || !item[0].IsName() || !item[1].Is("=") {
			return nil
		}
		all = append(all, Assignment{item[0], item[2:]})
	}
	return all
}
