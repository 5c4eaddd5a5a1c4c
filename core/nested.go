package core

// nested handles a request that is already part of a run: a replay, or one that passed a mount above.
func (x *Exchange) nested() (handled bool, err error) {
	if a := attemptOf(x.r.Context()); a != nil && !a.arrived.Load() {
		if x.key == a.key && x.rule.cache == a.cache && a.arrived.CompareAndSwap(false, true) {
			return true, x.fillForReplay(a)
		}
		return true, x.next(x.w, x.r).Err // a mount further down may be the one
	}
	above, _ := x.parent.Origin.(ruledOrigin)
	if above == nil || x.rule == nil {
		x.parent.Veto("nested")
		return false, nil
	}
	outer, outerPath := above.ruleAndPath()
	path, _ := receivedURL(x.r)
	if x.parent.Shared() && x.bypass.kind == "" && !x.rule.keying.scoped && (outer == x.rule || !x.rule.limited) && outer.keying.fingerprint == x.rule.keying.fingerprint {
		// The mount above keys as we would, so one entry with both rules' tags serves for both.
		if spec, why := x.spec(); why.kind == "" {
			x.parent.AddTags(spec.Tags...)
			if path == outerPath && x.rule.TTL != outer.TTL {
				x.parent.SetTTL(x.rule.TTL)
			}
			return true, x.next(x.w, x.r).Err
		}
	}
	if x.parent.Shared() || path == outerPath {
		x.parent.LetGo("nested")
	}
	return false, nil
}

// ruledOrigin is an origin that runs for an HTTP rule.
type ruledOrigin interface{ ruleAndPath() (*rule, string) }
