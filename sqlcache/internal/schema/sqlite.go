package schema

// SQLite tells of collations and conflict clauses only in a table's own text. A word that is there for
// another reason merely costs precision.
var sqliteCatalog = catalogQueries{
	tables: `SELECT 'main', name, CASE
			WHEN type = 'view' THEN 'view' WHEN sql LIKE 'CREATE VIRTUAL %' THEN 'virtual'
			WHEN sql LIKE '%CONFLICT%REPLACE%' THEN 'replaces' END, '', CASE type WHEN 'view' THEN sql END
		FROM sqlite_master WHERE type IN ('table', 'view') AND name NOT LIKE 'sqlite\_%' ESCAPE '\' ORDER BY name`,

	// A column of another type turns text that looks like a number into one, which a UUID does not.
	columns: `SELECT m.name, c.name, CASE
			WHEN c.type LIKE '%INT%' THEN 'integer'
			WHEN replace(replace(upper(m.sql), 'COLLATE NOCASE', ''), 'COLLATE BINARY', '') LIKE '%COLLATE%' THEN ''
			WHEN c.type LIKE '%CHAR%' OR c.type LIKE '%TEXT%' OR c.type LIKE '%CLOB%'
				THEN CASE WHEN m.sql LIKE '%NOCASE%' THEN 'folded' ELSE 'text' END
			WHEN c.type LIKE 'UUID' OR c.type LIKE 'BLOB' THEN 'uuid' END, '',
		CASE WHEN c."notnull" OR c.pk AND c.type LIKE 'INTEGER' THEN '' ELSE 'nullable' END ||
			CASE WHEN c.dflt_value IS NULL THEN '' ELSE ' default' END ||
			CASE WHEN c.hidden > 1 THEN ' computed' ELSE '' END ||
			CASE WHEN c.pk AND NOT EXISTS (SELECT 1 FROM pragma_index_list(m.name) WHERE origin = 'pk')
				THEN ' serial' ELSE '' END
		FROM ` + sqliteTables + `, pragma_table_xinfo(m.name) c ORDER BY m.name, c.cid`,

	indexes: `SELECT m.name, '', 'primary', c.name, c.pk
		FROM ` + sqliteTables + `, pragma_table_info(m.name) c WHERE c.pk
		UNION ALL SELECT m.name, i.name, CASE WHEN i."unique" AND NOT i.partial THEN 'unique' END, c.name, c.seqno
		FROM ` + sqliteTables + `, pragma_index_list(m.name) i, pragma_index_info(i.name) c ORDER BY 1, 2, 5`,

	references: `SELECT m.name, f.id,
			CASE WHEN f.on_delete IN ('NO ACTION', 'RESTRICT') THEN '' ELSE 'on-delete' END ||
			CASE WHEN f.on_update IN ('NO ACTION', 'RESTRICT') THEN '' ELSE ' on-update' END,
		f."from", f."table", coalesce(f."to", (SELECT name FROM pragma_table_info(f."table") WHERE pk = f.seq + 1))
		FROM ` + sqliteTables + `, pragma_foreign_key_list(m.name) f ORDER BY m.name, f.id, f.seq`,

	triggers: `SELECT tbl_name, name, '', '', sql FROM sqlite_master WHERE type = 'trigger' ORDER BY name`,
}

const sqliteTables = `(SELECT * FROM sqlite_master WHERE type = 'table' AND sql NOT LIKE 'CREATE VIRTUAL %') m`
