package rollcall

import (
	"cmp"
	"fmt"
	"maps"

	"google.golang.org/protobuf/proto"

	pb "rollcall.dev/sdk/go/internal/reportpb"
)

type generations = map[string]int64

// A ledger is what rollcall knows from one stream. It refuses whatever rollcall would.
type ledger struct {
	hello    *pb.Hello
	versions map[string]generations
	proxies  map[string]place
	observed map[string]*pb.Observation
	synced   bool
	// gone lists every departure.
	gone []string

	requests, bytes, largest int
}

type place struct {
	target, acked generations
	errors        map[string]string
}

func newLedger() *ledger {
	return &ledger{versions: map[string]generations{}, proxies: map[string]place{}, observed: map[string]*pb.Observation{}}
}

func (l *ledger) apply(request *pb.ReportRequest) error {
	encoded, err := proto.Marshal(request)
	if err != nil {
		return err
	}
	l.requests, l.bytes, l.largest = l.requests+1, l.bytes+len(encoded), max(l.largest, len(encoded))
	l.hello = cmp.Or(request.GetHello(), l.hello)
	version := func(id string) generations {
		if id != "" && l.versions[id] == nil {
			err = fmt.Errorf("unknown version %q", id)
		}
		return l.versions[id]
	}
	for _, v := range request.GetVersions() {
		if l.versions[v.GetId()] != nil {
			return fmt.Errorf("version %q is defined twice", v.GetId())
		}
		objects := generations{}
		maps.Copy(objects, version(v.GetBase()))
		for _, object := range v.GetObjects() {
			objects[object.GetUid()] = object.GetGeneration()
		}
		for _, uid := range v.GetRemoved() {
			delete(objects, uid)
		}
		l.versions[v.GetId()] = objects
	}
	listed := map[string]bool{}
	for _, proxy := range request.GetProxies() {
		at := place{version(proxy.GetTarget()), version(proxy.GetAcked()), map[string]string{}}
		for _, problem := range proxy.GetProblems() {
			at.errors[problem.GetUid()] = problem.GetError()
		}
		l.proxies[proxy.GetId()], listed[proxy.GetId()] = at, true
	}
	for _, observation := range request.GetObserved() {
		l.observed[observation.GetObject().GetUid()] = observation
	}
	for _, id := range request.GetGone() {
		if listed[id] {
			return fmt.Errorf("proxy %q is both listed and gone", id)
		}
		delete(l.proxies, id)
		l.gone = append(l.gone, id)
	}
	for _, id := range request.GetRetired() {
		version(id)
		delete(l.versions, id)
	}
	l.synced = l.synced || request.GetSynced()
	return err
}

// ackState is "2 held", "2 pending", "2 rejected: text", "dropping" or "none".
func (l *ledger) ackState(proxy, uid string) string {
	at := l.proxies[proxy]
	target, acked := at.target[uid], at.acked[uid]
	switch {
	case at.errors[uid] != "":
		return fmt.Sprintf("%d rejected: %s", target, at.errors[uid])
	case target == 0 && acked == 0:
		return "none"
	case target == 0:
		return "dropping"
	case target == acked:
		return fmt.Sprint(target, " held")
	}
	return fmt.Sprint(target, " pending")
}
