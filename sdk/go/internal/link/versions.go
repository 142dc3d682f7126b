package link

import (
	"hash/maphash"
	"slices"
	"strconv"

	pb "rollcall.dev/sdk/go/internal/reportpb"
	"rollcall.dev/sdk/go/internal/track"
)

// A longer difference goes as a chain of versions, so that each fits in a message.
const maxVersionEntries = 4000

// A version is a set of objects that rollcall knows by an id. Proxies with equal sets share it.
type version struct {
	id      string
	hash    uint64
	objects []track.Generation
	users   int
}

// versions are those that one stream has defined and not retired.
type versions struct {
	seed   maphash.Seed
	byHash map[uint64][]*version
	lastID uint64
	// latest is the one defined last, unless it is retired.
	latest *version
	// hashed has the last lists with their hashes. Proxies in the same state have the very same lists.
	hashed [2]version
}

func newVersions() *versions {
	return &versions{seed: maphash.MakeSeed(), byHash: map[uint64][]*version{}}
}

// acquire returns the version with these objects. A new one is defined by its difference from the nearest of bases.
func (v *versions) acquire(objects []track.Generation, out *batch, bases ...*version) *version {
	hash := v.hash(objects)
	for _, known := range v.byHash[hash] {
		if isSameSlice(known.objects, objects) || slices.Equal(known.objects, objects) {
			known.users++
			return known
		}
	}
	baseID, steps := "", difference(nil, objects)
	for _, base := range append(bases, v.latest) {
		if base != nil {
			if fewer := difference(base.objects, objects); len(fewer) < len(steps) {
				baseID, steps = base.id, fewer
			}
		}
	}
	v.latest = &version{id: v.define(baseID, steps, out), hash: hash, objects: objects, users: 1}
	v.byHash[hash] = append(v.byHash[hash], v.latest)
	return v.latest
}

func (v *versions) hash(objects []track.Generation) (hash uint64) {
	for _, last := range v.hashed {
		if isSameSlice(last.objects, objects) {
			return last.hash
		}
	}
	for _, object := range objects {
		hash += maphash.Comparable(v.seed, object)
	}
	v.hashed = [2]version{{hash: hash, objects: objects}, v.hashed[0]}
	return hash
}

func isSameSlice(a, b []track.Generation) bool {
	return len(a) == len(b) && (len(a) == 0 || &a[0] == &b[0])
}

func (v *versions) define(base string, steps []step, out *batch) (id string) {
	for first := true; first || len(steps) > 0; first = false {
		v.lastID++
		defined := &pb.Version{Id: strconv.FormatUint(v.lastID, 36), Base: base}
		count := min(len(steps), maxVersionEntries)
		for _, s := range steps[:count] {
			if s.removes {
				defined.Removed = append(defined.Removed, s.UID)
			} else {
				defined.Objects = append(defined.Objects, objectVersion(s.Generation))
			}
		}
		out.addVersion(defined)
		if !first {
			out.addRetired(base)
		}
		base, steps = defined.Id, steps[count:]
	}
	return base
}

func (v *versions) release(used *version, out *batch) {
	if used.users--; used.users > 0 {
		return
	}
	out.addRetired(used.id)
	if v.latest == used {
		v.latest = nil
	}
	v.byHash[used.hash] = slices.DeleteFunc(v.byHash[used.hash], func(other *version) bool { return other == used })
	if len(v.byHash[used.hash]) == 0 {
		delete(v.byHash, used.hash)
	}
}

type step struct {
	track.Generation
	adds, removes bool
}

// difference compares two lists that are in order of UID.
func difference(from, to []track.Generation) (steps []step) {
	for len(from) > 0 || len(to) > 0 {
		switch {
		case len(to) == 0 || len(from) > 0 && from[0].UID < to[0].UID:
			steps, from = append(steps, step{Generation: from[0], removes: true}), from[1:]
		case len(from) == 0 || from[0].UID != to[0].UID:
			steps, to = append(steps, step{Generation: to[0], adds: true}), to[1:]
		default:
			if from[0] != to[0] {
				steps = append(steps, step{Generation: to[0]})
			}
			from, to = from[1:], to[1:]
		}
	}
	return steps
}

func objectVersion(g track.Generation) *pb.ObjectVersion {
	return &pb.ObjectVersion{Uid: g.UID, Generation: g.Number}
}
