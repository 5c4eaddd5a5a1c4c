//go:build unix

package dbtest

import (
	"fmt"
	"path/filepath"
	"syscall"
	"testing"
	"time"
)

// MaxConnections is PostgreSQL's default.
const MaxConnections = 100

func newPostgres(t testing.TB) *Server {
	s := newServer(t, "pgx")
	s.program, s.stop = need(t, "postgres"), syscall.SIGINT
	s.args = []string{
		"-D", "data", "-k", s.dir, "-c", "listen_addresses=", "-c", "fsync=off", "-c", "shared_buffers=16MB",
		"-c", "jit=off", "-c", "log_min_messages=panic", "-c", fmt.Sprint("max_connections=", MaxConnections),
	}
	s.dsnOf = func(database string) string {
		return fmt.Sprintf("host=%s user=shop dbname=%s sslmode=disable", s.dir, database)
	}
	s.DSN = s.dsnOf("postgres")
	return s
}

func (s *Server) beside(program string) string {
	return filepath.Join(filepath.Dir(s.program), program)
}

// StartPostgres starts a PostgreSQL whose user is a superuser.
func StartPostgres(t testing.TB) *Server {
	s := newPostgres(t)
	s.run(s.beside("initdb"), "-D", "data", "--auth=trust", "--username=shop", "--no-sync", "--no-locale", "-E", "UTF8")
	s.Restart()
	return s
}

// StartReplica starts a copy of a PostgreSQL, which applies each commit after a delay.
func (s *Server) StartReplica(delay time.Duration) *Server {
	replica := newPostgres(s.t)
	replica.run(s.beside("pg_basebackup"), "-D", "data", "--dbname", s.DSN, "--write-recovery-conf",
		"--checkpoint=fast", "--no-sync")
	replica.args = append(replica.args, "-c", fmt.Sprint("recovery_min_apply_delay=", delay.Milliseconds()))
	replica.Restart()
	return replica
}
