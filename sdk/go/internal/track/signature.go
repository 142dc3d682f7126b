package track

import (
	"hash/maphash"
	"math/rand/v2"
)

// A node remembers the ACK states of at most this many different views.
const maxRemembered = 64

// A signature stands for a value. Its seeds never leave the process, so nobody can make two collide.
type signature [2]uint64

var seeds = [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()}

func sign[T comparable](value T) signature {
	return signature{maphash.Comparable(seeds[0], value), maphash.Comparable(seeds[1], value)}
}

func (s *signature) add(other signature) {
	s[0] += other[0]
	s[1] += other[1]
}

// signature stands for this very item under a name. Only absent and stranger are used under several.
func (it *item) signature(name string) signature {
	if it == absent || it == stranger {
		return sign(struct {
			name     string
			isAbsent bool
		}{name, it == absent})
	}
	if it.tag == (signature{}) {
		it.tag = signature{rand.Uint64(), rand.Uint64()}
	}
	return it.tag
}

func signNames(all names) (sum signature) {
	for name := range all {
		sum.add(sign(name))
	}
	return sum
}

// signature covers all that tally and reached read of the view, apart from its node.
func (v *view) signature() signature {
	sum := sign(v.starting)
	for _, subs := range v.subscriptions {
		for _, sub := range subs {
			sum.add(sub.signature())
		}
	}
	return sum
}

func (s *subscription) signature() signature {
	var layers, refused signature
	for layer := range s.layers() {
		var sum signature
		for name, it := range layer {
			sum.add(it.signature(name))
		}
		// Chained, since the order of the layers matters.
		layers = sign([2]signature{layers, sum})
	}
	for name, refusal := range s.refused {
		refused.add(sign([3]signature{sign(name), refusal.item.signature(name), sign(refusal.text)}))
	}
	flags := sign([2]bool{s.wildcard, s.answered})
	return sign([6]signature{sign(s.typeURL), flags, signNames(s.names), signNames(s.awaited), layers, refused})
}
