// Package core is the cache itself, with no web framework in it.
//
// Apps import the root package, or this one together with one of ginmw, echomw, echov5mw and
// nethttpmw to link only their own framework. [Mount] and [Exchange] are for writing such an adapter.
package core
