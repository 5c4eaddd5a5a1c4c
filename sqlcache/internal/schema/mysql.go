package schema

import (
	"context"
	"regexp"
	"strings"
)

// MariaDB and MySQL each run one of the two comments.
const mysqlIdentity = `SELECT DATABASE(), @@read_only + @@innodb_read_only, @@autocommit + 0, @@sql_mode,
	CONCAT(/*M! @@tx_isolation, */ /*!50720 @@transaction_isolation, */ ''),
	CURRENT_USER(), @@time_zone, @@collation_connection, @@character_set_results`

var mysqlCatalog = catalogQueries{
	tables: `SELECT t.table_schema, t.table_name, CONCAT_WS(' ',
			IF(t.table_type = 'VIEW', 'view', NULL), IF(t.engine <> 'InnoDB', 'no-rollback', NULL),
			IF(t.engine IN ('MRG_MyISAM', 'FEDERATED', 'SPIDER', 'CONNECT'), 'merged', NULL)), '', v.view_definition
		FROM information_schema.tables t LEFT JOIN information_schema.views v
			ON v.table_schema = DATABASE() AND BINARY v.table_name = BINARY t.table_name
		WHERE t.table_schema = DATABASE() AND t.table_type <> 'SEQUENCE' ORDER BY BINARY t.table_name`,

	// Collations for one language are left out, since some take two ASCII letters for one.
	columns: `SELECT table_name, column_name, CASE
			WHEN data_type IN ('smallint', 'mediumint', 'int', 'bigint') THEN 'integer'
			WHEN data_type = 'uuid' THEN 'uuid'
			WHEN data_type IN ('binary', 'varbinary') THEN 'text'
			WHEN data_type NOT IN ('char', 'varchar', 'text', 'longtext') THEN ''
			WHEN collation_name IN ('utf8mb4_bin', 'utf8mb4_0900_bin') THEN 'text'
			WHEN collation_name REGEXP
				'^(utf8|ascii|latin1)(mb.)?_(bin|(general|unicode|unicode_520|swedish|(0900|uca1400)_a.)_c.)$'
				AND collation_name NOT LIKE 'utf8%swedish%' THEN 'folded' END,
		CASE data_type WHEN 'smallint' THEN 32767 WHEN 'mediumint' THEN 8388607 WHEN 'int' THEN 2147483647
			WHEN 'bigint' THEN 9223372036854775807 ELSE character_maximum_length END,
		CONCAT_WS(' ', IF(is_nullable = 'YES', 'nullable', NULL),
			IF(column_default <> 'NULL' OR extra <> '' OR data_type LIKE '%char%' AND column_default = BINARY 'NULL'
				AND VERSION() NOT LIKE '%MariaDB%', 'default', NULL),
			IF(extra REGEXP 'on update|(VIRTUAL|STORED) GENERATED|ROW START', 'computed', NULL),
			IF(extra LIKE '%auto_increment%', 'serial', NULL))
		FROM information_schema.columns WHERE table_schema = DATABASE() ORDER BY BINARY table_name, ordinal_position`,

	indexes: `SELECT table_name, index_name,
			CONCAT_WS(' ', IF(index_name = 'PRIMARY', 'primary', NULL), IF(non_unique = 0, 'unique', NULL)), column_name
		FROM information_schema.statistics WHERE table_schema = DATABASE() AND index_type IN ('BTREE', 'HASH')
		ORDER BY BINARY table_name, BINARY index_name, seq_in_index`,

	references: `SELECT k.table_name, k.constraint_name, CONCAT_WS(' ',
			IF(r.delete_rule IN ('RESTRICT', 'NO ACTION'), NULL, 'on-delete'),
			IF(r.update_rule IN ('RESTRICT', 'NO ACTION'), NULL, 'on-update')),
		k.column_name, k.referenced_table_name, k.referenced_column_name
		FROM information_schema.key_column_usage k LEFT JOIN information_schema.referential_constraints r
			ON r.constraint_schema = DATABASE() AND r.constraint_name = k.constraint_name
				AND r.table_name = k.table_name
		WHERE k.table_schema = DATABASE() AND k.referenced_table_schema = DATABASE()
		ORDER BY BINARY k.table_name, BINARY k.constraint_name, k.ordinal_position`,

	triggers: `SELECT event_object_table, trigger_name, event_manipulation, '', action_statement
		FROM information_schema.triggers WHERE trigger_schema = DATABASE() ORDER BY BINARY trigger_name`,

	routines: `SELECT routine_name, '', routine_definition
		FROM information_schema.routines WHERE routine_schema = DATABASE() ORDER BY BINARY routine_name, routine_type`,
}

var grant = regexp.MustCompile("^GRANT (?:.*, )?(?:ALL PRIVILEGES|TRIGGER)\\b.* ON [`\"]?(.+?)[`\"]?\\.\\* TO ")

// seesTriggers is needed because information_schema leaves out, without a word, those that the user has no right to.
func seesTriggers(ctx context.Context, ask Querier, database string) (sees bool, err error) {
	err = ask(ctx, "SHOW GRANTS", func(row []string) {
		if m := grant.FindStringSubmatch(row[0]); m != nil {
			prefix, _, isPattern := strings.Cut(strings.ReplaceAll(m[1], `\`, ""), "%")
			sees = sees || prefix == "*" || prefix == database || isPattern && strings.HasPrefix(database, prefix)
		}
	})
	return sees, err
}
