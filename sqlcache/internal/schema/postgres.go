package schema

const postgresIdentity = `SELECT current_database()::text, pg_is_in_recovery()::text,
	current_setting('standard_conforming_strings'), current_user::text, current_setting('search_path'),
	current_setting('TimeZone'), current_setting('DateStyle')`

const (
	postgresOwn    = ` n.nspname !~ '^pg_' AND n.nspname <> 'information_schema' `
	postgresTables = ` pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace AND` + postgresOwn +
		`AND c.relkind IN ('r', 'p', 'v', 'm', 'f') `
)

var postgresCatalog = catalogQueries{
	tables: `SELECT n.nspname::text, c.relname::text, concat_ws(' ',
			CASE c.relkind WHEN 'v' THEN 'view' WHEN 'f' THEN 'virtual' END,
			CASE WHEN c.relrowsecurity THEN 'secured' END,
			CASE WHEN c.relkind = 'r' AND c.relhassubclass THEN 'inherited' END,
			CASE WHEN c.relkind IN ('r', 'p') AND c.relhasrules
				OR EXISTS (SELECT FROM pg_inherits WHERE inhrelid = c.oid AND inhseqno > 1) THEN 'rules' END),
		(SELECT p.relname::text FROM pg_inherits i JOIN pg_class p ON p.oid = i.inhparent
			WHERE i.inhrelid = c.oid AND i.inhseqno = 1),
		CASE c.relkind WHEN 'v' THEN pg_get_viewdef(c.oid) END
		FROM` + postgresTables + `ORDER BY 1, 2`,

	columns: `SELECT c.relname::text, a.attname::text, CASE
			WHEN t.typname IN ('int2', 'int4', 'int8') THEN 'integer'
			WHEN t.typname = 'uuid' THEN 'uuid'
			WHEN t.typname = 'citext' THEN 'folded'
			WHEN t.typname IN ('text', 'varchar', 'bpchar') AND o.collisdeterministic THEN 'text' END, '',
		concat_ws(' ', CASE WHEN NOT a.attnotnull THEN 'nullable' END,
			CASE WHEN a.atthasdef OR a.attidentity <> '' OR t.typtype = 'd' THEN 'default' END,
			CASE WHEN a.attgenerated <> '' THEN 'computed' END)
		FROM` + postgresTables + `JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
		JOIN pg_type t ON t.oid = a.atttypid LEFT JOIN pg_collation o ON o.oid = a.attcollation
		WHERE NOT c.relispartition ORDER BY n.nspname, c.relname, a.attnum`,

	indexes: `SELECT c.relname::text, x.relname::text, concat_ws(' ',
			CASE WHEN i.indisprimary THEN 'primary' END,
			CASE WHEN i.indisunique AND i.indpred IS NULL THEN 'unique' END), a.attname::text
		FROM` + postgresTables + `JOIN pg_index i ON i.indrelid = c.oid AND i.indisvalid
		JOIN pg_class x ON x.oid = i.indexrelid CROSS JOIN unnest(i.indkey::int2[]) WITH ORDINALITY k (attnum, place)
		LEFT JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = k.attnum
		WHERE k.place <= i.indnkeyatts AND NOT c.relispartition ORDER BY n.nspname, 1, 2, k.place`,

	references: `SELECT c.relname::text, f.conname::text, concat_ws(' ',
			CASE WHEN f.confdeltype IN ('c', 'n', 'd') THEN 'on-delete' END,
			CASE WHEN f.confupdtype IN ('c', 'n', 'd') THEN 'on-update' END,
			CASE WHEN f.convalidated AND NOT f.condeferrable THEN 'enforced' END),
		a.attname::text, p.relname::text, b.attname::text
		FROM` + postgresTables + `JOIN pg_constraint f ON f.conrelid = c.oid AND f.contype = 'f'
		JOIN pg_class p ON p.oid = f.confrelid CROSS JOIN generate_subscripts(f.conkey, 1) place
		JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = f.conkey[place]
		JOIN pg_attribute b ON b.attrelid = p.oid AND b.attnum = f.confkey[place]
		ORDER BY n.nspname, 1, 2, place`,

	// Moving a row between partitions fires the triggers of all three verbs. The three functions in C that are named
	// change only the new row. A column's default may call a function as a trigger does.
	triggers: `SELECT c.relname::text, t.tgname::text, concat_ws(' ',
			CASE WHEN t.tgtype & 4 > 0 OR c.relispartition THEN 'insert' END,
			CASE WHEN t.tgtype & 8 > 0 OR c.relispartition THEN 'delete' END,
			CASE WHEN t.tgtype & 16 > 0 OR c.relispartition THEN 'update' END,
			CASE WHEN t.tgtype & 32 > 0 THEN 'truncate' END), p.proname::text, CASE
			WHEN l.lanname = 'plpgsql' THEN p.prosrc
			WHEN p.proname IN ('moddatetime', 'tsvector_update_trigger', 'tsvector_update_trigger_column')
				THEN 'new := 0' END
		FROM` + postgresTables + `JOIN pg_trigger t ON t.tgrelid = c.oid AND NOT t.tgisinternal
		JOIN pg_proc p ON p.oid = t.tgfoid JOIN pg_language l ON l.oid = p.prolang
		UNION ALL SELECT c.relname::text, p.proname::text, 'insert update', p.proname::text,
			quote_ident(p.proname) || '()'
		FROM` + postgresTables + `JOIN pg_attrdef d ON d.adrelid = c.oid
		JOIN pg_depend e ON e.classid = 'pg_attrdef'::regclass AND e.objid = d.oid
			AND e.refclassid = 'pg_proc'::regclass
		JOIN pg_proc p ON p.oid = e.refobjid ORDER BY 1, 2, 3, 5`,

	routines: `SELECT p.proname::text, concat_ws(' ',
			CASE WHEN l.lanname IN ('c', 'internal') AND p.proname !~ '^(dblink|crosstab|connectby)'
				THEN 'native read-only' END,
			CASE WHEN p.provolatile = 'i' AND p.prokind = 'f' AND NOT p.proretset THEN 'pure' END,
			CASE WHEN p.provolatile <> 'v' THEN 'read-only' END),
		CASE WHEN l.lanname IN ('sql', 'plpgsql') AND p.provolatile = 'v' THEN p.prosrc END
		FROM pg_proc p JOIN pg_namespace n ON n.oid = p.pronamespace JOIN pg_language l ON l.oid = p.prolang
		WHERE` + postgresOwn + `ORDER BY 1, 2, 3`,
}
