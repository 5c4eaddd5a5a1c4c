//go:build unix

package redistest

import "syscall"

// Freeze stops the process, which goes on accepting connections and answers none.
func (s *Server) Freeze() error { return s.cmd.Process.Signal(syscall.SIGSTOP) }

// Thaw undoes Freeze.
func (s *Server) Thaw() error { return s.cmd.Process.Signal(syscall.SIGCONT) }
