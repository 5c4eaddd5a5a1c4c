// Package benchmarks measures avalanche beside its peers, in one run. It is a module of its own,
// so that the library does not depend on them. The method and the figures are in docs/benchmarks.md.
package benchmarks
