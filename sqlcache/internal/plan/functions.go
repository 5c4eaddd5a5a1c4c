package plan

import (
	"strings"

	"github.com/avalanche/avalanche/sqlcache/internal/schema"
	"github.com/avalanche/avalanche/sqlcache/internal/syntax"
)

// function is what a name before brackets does to a result.
type function uint8

const (
	scalar   function = iota // it depends on its arguments alone, or is a keyword or a type
	gathers                  // likewise, but over several rows, or into several
	volatile                 // it may depend on the moment or the session, and gather
	reads                    // it may read any table
)

func wordSet(text string) map[string]bool {
	set := map[string]bool{}
	for word := range strings.FieldsSeq(text) {
		set[word] = true
	}
	return set
}

var (
	keywords = wordSet(`all and any array as between by case distinct else escape exists filter from group having ilike
		in is like limit not offset on or over row select some then to using values when where against match interval
		div mod regexp rlike xor glob collate zone rollup cube sets`)
	scalars = wordSet(`abs ascii bigint binary bit btrim cardinality cast ceil ceiling char char_length character
		character_length chr coalesce concat concat_ws convert date date_add date_format date_part date_sub date_trunc
		datediff datetime day decimal decode encode exp extract field find_in_set float floor format greatest hex hour
		if ifnull iif initcap instr int isnull json json_array json_build_array json_build_object json_contains
		json_extract json_object json_unquote jsonb_build_array jsonb_build_object lcase least left length ln locate log
		log10 lower lpad ltrim md5 minute month nullif numeric octet_length position pow power printf regexp_replace
		repeat replace reverse right round row_to_json rpad rtrim sign split_part sqrt starts_with strpos substr
		substring substring_index time timestamp timestamptz to_char to_json to_jsonb trim trunc truncate typeof ucase
		upper varchar varying year array_length array_to_string string_to_array to_tsvector to_tsquery plainto_tsquery
		websearch_to_tsquery ts_rank`)
	gatherers = wordSet(`array_agg avg bit_and bit_or bool_and bool_or count dense_rank every first_value
		generate_series group_concat json_agg json_arrayagg json_each json_group_array json_group_object
		json_object_agg json_objectagg jsonb_agg jsonb_array_elements jsonb_object_agg lag last_value lead max min ntile
		percentile_cont percentile_disc rank row_number stddev string_agg sum total unnest variance`)
	// SQLite takes these without arguments for the present.
	sqliteClocks = wordSet(`date datetime time`)
	tableReaders = wordSet(`query_to_xml table_to_xml cursor_to_xml schema_to_xml database_to_xml ts_stat ts_rewrite`)
	// These need no brackets.
	volatileWords = wordSet(`current_date current_time current_timestamp localtime localtimestamp utc_date utc_time
		utc_timestamp current_user current_role session_user system_user current_schema current_catalog
		sql_calc_found_rows sql_no_cache tablesample nextval currval`)
	// The catalog does not list these.
	hiddenColumns = wordSet(`rowid oid _rowid_ _rowid ctid xmin xmax tableoid`)
)

func classify(c *schema.Catalog, name syntax.Token) function {
	routine := c.Routines[name.Text]
	switch {
	case name.Kind == syntax.Word && keywords[name.Text]:
		return scalar
	case routine != nil && !routine.Native, tableReaders[name.Text], isForeignRoutine(c, name):
		return reads
	case c.Dialect.Family == syntax.SQLite && sqliteClocks[name.Text]:
		return volatile
	case gatherers[name.Text]:
		return gathers
	case scalars[name.Text], routine != nil && routine.Pure:
		return scalar
	case c.IsEmpty:
		return reads
	}
	return volatile
}

// isForeignRoutine reports whether a function belongs to another MySQL database, whose catalog we don't have.
func isForeignRoutine(c *schema.Catalog, name syntax.Token) bool {
	return c.Dialect.Family == syntax.MySQL && name.Qualifier != "" && c.Routines[name.Text] == nil &&
		c.Table(name) == nil
}

// isVolatile reports whether a token other than a call depends on the moment or the session.
func isVolatile(c *schema.Catalog, ts syntax.Tokens, i int) bool {
	t, family := ts[i], c.Dialect.Family
	return t.Kind == syntax.Word && volatileWords[t.Text] || t.Is("user") && family == syntax.PostgreSQL ||
		t.Is("@") && family == syntax.MySQL || t.Is("value") && ts.At(i+1).Is("for")
}

// locks reports whether a run has a locking clause.
func locks(ts syntax.Tokens) bool {
	for i, t := range ts {
		if t.Is("for") && ts.At(i+1).Is("update", "share", "no", "key") || t.Is("lock") && ts.At(i+1).Is("in") {
			return true
		}
	}
	return false
}
