package link

import (
	"slices"

	pb "rollcall.dev/sdk/go/internal/reportpb"
	"rollcall.dev/sdk/go/internal/track"
)

const (
	maxText     = 1024
	maxFindings = 32
	// Rejected objects past this many on one proxy show as pending.
	maxRejections = 2000
)

// A State is a tracker behind its lock.
type State interface {
	Changes(everything bool) track.Changes
	AckState(proxy string) (track.AckState, bool)
}

// An Encoder turns changes into the requests of one stream. It remembers only what that stream was last told.
type Encoder struct {
	validates       bool
	out             batch
	versions        *versions
	proxies         map[string]*reported
	started, synced bool
}

type reported struct {
	target, acked *version
	rejections    []track.Rejection
	visit         uint64
	left          bool
}

// NewEncoder returns an encoder for a stream that has had its Hello.
func NewEncoder(validates bool, send func(*pb.ReportRequest) error) *Encoder {
	return &Encoder{validates: validates, out: batch{send: send}, versions: newVersions(), proxies: map[string]*reported{}}
}

// Flush sends all that has changed, or on its first call everything. Observations go last, so that they never
// overtake the targets that follow from them.
func (e *Encoder) Flush(state State) error {
	changes := state.Changes(!e.started)
	e.started = true
	var leaving []string
	for _, id := range changes.Proxies {
		if e.out.err != nil {
			break
		}
		if ackState, known := state.AckState(id); !known {
			e.forget(id)
		} else if e.update(id, ackState) && ackState.Left {
			leaving = append(leaving, id)
		}
	}
	if len(leaving) > 0 {
		// No request may both list a proxy and call it gone.
		e.out.flush()
	}
	for _, id := range leaving {
		e.out.addGone(id)
	}
	for _, object := range changes.Observations {
		e.out.addObservation(&pb.Observation{
			Object:    objectVersion(object.Generation),
			Deleted:   object.Deleted,
			Validated: e.validates && !object.Deleted,
			Errors:    clipAll(object.Errors),
			Warnings:  clipAll(object.Warnings),
		})
	}
	if changes.Complete && !e.synced {
		e.synced, e.out.room(0).Synced = true, true
	}
	e.out.flush()
	return e.out.err
}

// update returns whether it listed the proxy.
func (e *Encoder) update(id string, ackState track.AckState) bool {
	before, known := e.proxies[id]
	if !known {
		before = &reported{left: true}
	} else if before.visit == ackState.Visit && !before.differsFrom(ackState) {
		return false
	}
	if !before.left && before.visit != ackState.Visit {
		// It has reconnected. As a newcomer, it does not undo a finished rollout while it catches up.
		e.out.addGone(id)
		e.out.flush()
	}
	now := &reported{rejections: ackState.Rejections, visit: ackState.Visit, left: ackState.Left}
	now.target = e.versions.acquire(ackState.Target, &e.out, before.target)
	now.acked = e.versions.acquire(ackState.Acked, &e.out, now.target, before.acked)
	listed := &pb.Proxy{Id: id, Target: now.target.id, Problems: problems(ackState.Rejections)}
	// Until it names a version here, rollcall keeps the place that the proxy had before it connected.
	if len(ackState.Acked) > 0 {
		listed.Acked = now.acked.id
	}
	e.out.addProxy(listed)
	e.proxies[id] = now
	if known {
		e.release(before)
	}
	return true
}

func (r *reported) differsFrom(ackState track.AckState) bool {
	if r.left && ackState.Left {
		// rollcall keeps its place on the objects that it had, and needs to hear only of others.
		return slices.ContainsFunc(difference(r.target.objects, ackState.Target), func(s step) bool { return s.adds })
	}
	return r.left != ackState.Left || !slices.Equal(r.target.objects, ackState.Target) ||
		!slices.Equal(r.acked.objects, ackState.Acked) || !slices.Equal(r.rejections, ackState.Rejections)
}

func (e *Encoder) forget(id string) {
	if before, known := e.proxies[id]; known {
		if !before.left {
			e.out.addGone(id)
		}
		e.release(before)
		delete(e.proxies, id)
	}
}

func (e *Encoder) release(proxy *reported) {
	e.versions.release(proxy.target, &e.out)
	e.versions.release(proxy.acked, &e.out)
}

// problems shortens the texts as far as it takes to fit one request.
func problems(rejections []track.Rejection) (all []*pb.Problem) {
	rejections = rejections[:min(len(rejections), maxRejections)]
	for _, rejection := range rejections {
		length := min(maxText, requestBytes/2/len(rejections))
		all = append(all, &pb.Problem{Uid: rejection.UID, Error: ClipMiddle(rejection.Text, length)})
	}
	return all
}

func clipAll(texts []string) (clipped []string) {
	for _, text := range texts[:min(len(texts), maxFindings)] {
		clipped = append(clipped, Clip(text, maxText))
	}
	return clipped
}
