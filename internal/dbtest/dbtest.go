//go:build unix

// Package dbtest starts real database servers for tests, and installs them if they are missing.
// It links no driver: a test registers "pgx", "mysql" or "sqlite" itself.
package dbtest

import (
	"database/sql"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

// Server is one process, with its files and its Unix socket in a directory of its own.
type Server struct {
	// Driver is the name for sql.Open, and DSN that of the first database.
	Driver, DSN string

	t       testing.TB
	dir     string
	owner   *syscall.Credential // servers refuse to run as root
	program string
	args    []string
	stop    syscall.Signal
	process *exec.Cmd
	dsnOf   func(database string) string
	count   int
}

// Drivers lists those that Start takes.
var Drivers = []string{"sqlite", "pgx", "mysql"}

// Start starts a server for a driver. For "sqlite", that is only a directory.
func Start(t testing.TB, driver string) *Server {
	switch driver {
	case "pgx":
		return StartPostgres(t)
	case "mysql":
		return StartMySQL(t)
	}
	s := &Server{Driver: driver, t: t, dir: t.TempDir()}
	s.dsnOf = func(database string) string {
		return "file:" + filepath.Join(s.dir, database) + "?_txlock=immediate&_pragma=busy_timeout(20000)" +
			"&_pragma=foreign_keys(1)&_pragma=journal_mode(wal)&_pragma=synchronous(off)"
	}
	s.DSN = s.dsnOf("main")
	return s
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// need returns the real path of a program, beside which are the others of its package.
func need(t testing.TB, program string) string {
	_, source, _, _ := runtime.Caller(0)
	cmd := exec.Command(filepath.Join(filepath.Dir(source), "../../scripts/need"), program)
	cmd.Stderr = os.Stderr
	path, err := cmd.Output()
	must(t, err)
	target, err := filepath.EvalSymlinks(strings.TrimSpace(string(path)))
	must(t, err)
	return target
}

func newServer(t testing.TB, driver string) *Server {
	dir, err := os.MkdirTemp("", "db") // short, for the socket's name
	must(t, err)
	s := &Server{Driver: driver, t: t, dir: dir}
	t.Cleanup(func() { s.Stop(); must(t, os.RemoveAll(dir)) })
	if os.Geteuid() == 0 {
		nobody, err := user.Lookup("nobody")
		must(t, err)
		uid, _ := strconv.Atoi(nobody.Uid)
		gid, _ := strconv.Atoi(nobody.Gid)
		s.owner = &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
		must(t, os.Chown(dir, uid, gid))
	}
	return s
}

func (s *Server) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.SysProcAttr = s.dir, &syscall.SysProcAttr{Credential: s.owner}
	return cmd
}

func (s *Server) run(program string, args ...string) {
	if out, err := s.command(program, args...).CombinedOutput(); err != nil {
		s.t.Fatalf("%s: %v\n%s", program, err, out)
	}
}

// Restart starts a server that has been stopped, and waits until it answers.
func (s *Server) Restart() {
	s.process = s.command(s.program, s.args...)
	must(s.t, s.process.Start())
	for deadline := time.Now().Add(time.Minute); s.exec("SELECT 1") != nil; time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			s.t.Fatal(s.exec("SELECT 1"))
		}
	}
}

// Stop shuts the server down without waiting for its clients.
func (s *Server) Stop() {
	if s.process != nil {
		_ = s.process.Process.Signal(s.stop)
		_ = s.process.Wait()
		s.process = nil
	}
}

func (s *Server) exec(statements string) error {
	db, err := sql.Open(s.Driver, s.DSN)
	if err == nil {
		_, err = db.Exec(statements)
		_ = db.Close()
	}
	return err
}

// Exec runs statements in the first database.
func (s *Server) Exec(statements string) {
	if err := s.exec(statements); err != nil {
		s.t.Error(err)
	}
}

// NewDatabase returns the DSN of an empty one.
func (s *Server) NewDatabase() string {
	s.count++
	name := fmt.Sprint("test", s.count)
	if s.process != nil {
		s.Exec("CREATE DATABASE " + name)
	}
	return s.dsnOf(name)
}
