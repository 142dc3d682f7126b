package track

import (
	"cmp"
	"crypto/sha256"
	"slices"
)

// A digest is the hash of a resource's deterministic encoding.
type digest [sha256.Size]byte

// uncertain is the digest of content that is not known exactly. It matches nothing.
var uncertain = digest{1}

type key struct{ typeURL, name string }

// A claim says that a generation of an object went into a resource. It stays equal across the edits of other
// objects that share the resource, so that those do not reopen its rollout.
type claim struct {
	Generation
	// since numbers the snapshot from which it has stood. A claim with 0 names an owner and earns it no credit.
	since uint64
}

// An item is one content of a resource. The same item serves every snapshot until the content changes.
type item struct {
	digest     digest
	references []reference
	// claims are in order of UID. They follow the snapshots for as long as the item is in them.
	claims []claim
	// stranger marks something that a proxy got elsewhere, and that could be any object's.
	stranger bool
	// optional marks a choice in which one side is no resource at all.
	optional bool
	// tag is its signature, once that has been asked for.
	tag signature
}

var (
	absent   = &item{}
	stranger = &item{digest: uncertain, stranger: true}
)

func (it *item) isAbsent() bool { return it.digest == digest{} }

func (it *item) mayBeAbsent() bool { return it.optional || it.isAbsent() }

func (it *item) matches(other *item) bool {
	return it.digest == other.digest && it.digest != uncertain
}

func (it *item) claimOf(uid string) (claim, bool) {
	at, found := slices.BinarySearchFunc(it.claims, claim{Generation: Generation{UID: uid}}, byUID)
	if !found {
		return claim{}, false
	}
	return it.claims[at], true
}

func (it *item) carries(c claim) bool {
	own, _ := it.claimOf(c.UID)
	return own == c
}

// either stands for a resource that may be a or b, in the space of one. It has the owners of both, and
// earns credit only where both would. a may be nil.
func either(a, b *item) *item {
	if a == nil || a.matches(b) {
		return b
	}
	both := &item{digest: uncertain, stranger: a.stranger || b.stranger, optional: a.mayBeAbsent() || b.mayBeAbsent()}
	for _, c := range b.claims {
		if !a.carries(c) {
			c.since = 0
		}
		both.claims = append(both.claims, c)
	}
	for _, c := range a.claims {
		if _, listed := b.claimOf(c.UID); !listed {
			both.claims = append(both.claims, claim{Generation: c.Generation})
		}
	}
	slices.SortFunc(both.claims, byUID)
	return both
}

// remainsOf stands for some earlier content of a resource, of which only owners are known.
func remainsOf(owners ...Generation) *item {
	remains := &item{digest: uncertain}
	for _, owner := range owners {
		remains.claims = append(remains.claims, claim{Generation: owner})
	}
	slices.SortFunc(remains.claims, byUID)
	return remains
}

func byUID(a, b claim) int { return cmp.Compare(a.UID, b.UID) }

// items are resources of one type, by name.
type items map[string]*item

func (all items) get(name string) *item { return cmp.Or(all[name], absent) }

func (all items) add(name string, possible *item) { all[name] = either(all[name], possible) }
