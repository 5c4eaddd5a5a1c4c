//go:build unix

package dbtest

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"
)

// IsMariaDB reports which of the two StartMySQL starts.
func IsMariaDB() bool { return os.Getenv("MYSQL_SERVER") == "" }

// StartMySQL starts a MariaDB or, if MYSQL_SERVER names its mysqld, a MySQL.
func StartMySQL(t testing.TB) *Server {
	s := newServer(t, "mysql")
	socket := filepath.Join(s.dir, "socket")
	s.args = []string{"--no-defaults", "--datadir=" + filepath.Join(s.dir, "data"), "--innodb-log-file-size=8M"}
	if s.program = os.Getenv("MYSQL_SERVER"); !IsMariaDB() {
		s.owner = nil // MySQL takes a user's name instead
		s.args = append(s.args[:2], "--user=root", "--skip-log-bin", "--mysqlx=off")
		s.run(s.program, append(s.args, "--initialize-insecure")...)
	} else {
		s.program = need(t, "mariadbd")
		s.run(need(t, "mariadb-install-db"),
			append(s.args, "--auth-root-authentication-method=normal", "--skip-test-db")...)
	}
	s.args = append(s.args, "--socket="+socket, "--skip-networking", "--innodb-flush-log-at-trx-commit=0",
		"--character-set-server=utf8mb4")
	s.dsnOf = func(database string) string { return "root@unix(" + socket + ")/" + database + "?parseTime=true" }
	s.DSN, s.stop = s.dsnOf("mysql"), syscall.SIGTERM
	s.Restart()
	return s
}
