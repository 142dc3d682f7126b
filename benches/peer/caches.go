package main

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"

	core "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"github.com/envoyproxy/go-control-plane/pkg/cache/types"
	"github.com/envoyproxy/go-control-plane/pkg/cache/v3"
	"github.com/envoyproxy/go-control-plane/pkg/resource/v3"
)

var typeURLs = []string{resource.ClusterType, resource.EndpointType, resource.ListenerType, resource.RouteType}

type key struct{ typeURL, name string }

// A store is a cache that takes the resources which an edit has changed. A nil one is removed.
type store interface {
	cache.Cache
	update(changed map[key]types.Resource) error
}

func ofType(changes map[key]types.Resource, typeURL string) (changed map[string]types.Resource, removed []string) {
	changed = map[string]types.Resource{}
	for key, value := range changes {
		switch {
		case key.typeURL != typeURL:
		case value == nil:
			removed = append(removed, key.name)
		default:
			changed[key.name] = value
		}
	}
	return changed, removed
}

type linear struct{ *cache.MuxCache }

func newLinear() store {
	caches := map[string]cache.Cache{}
	for _, typeURL := range typeURLs {
		caches[typeURL] = cache.NewLinearCache(typeURL)
	}
	return linear{&cache.MuxCache{
		Classify:      func(request *cache.Request) string { return request.GetTypeUrl() },
		ClassifyDelta: func(request *cache.DeltaRequest) string { return request.GetTypeUrl() },
		Caches:        caches,
	}}
}

func (l linear) update(changes map[key]types.Resource) (err error) {
	for _, typeURL := range typeURLs {
		if changed, removed := ofType(changes, typeURL); len(changed)+len(removed) > 0 {
			err = errors.Join(err, l.Caches[typeURL].(*cache.LinearCache).UpdateResources(changed, removed))
		}
	}
	return err
}

// everybody puts all proxies in one group, so that an edit makes one snapshot.
type everybody struct{}

func (everybody) ID(*core.Node) string { return "all" }

type snapshots struct {
	cache.SnapshotCache
	resources map[string]map[string]types.Resource
	last      [types.UnknownType]cache.Resources
	version   int
}

func newSnapshots() store {
	return &snapshots{
		SnapshotCache: cache.NewSnapshotCache(true, everybody{}, nil),
		resources:     map[string]map[string]types.Resource{},
	}
}

func (s *snapshots) update(changes map[key]types.Resource) error {
	s.version++
	// Each type has its own version, so that the others are not sent again.
	for _, typeURL := range typeURLs {
		changed, removed := ofType(changes, typeURL)
		if s.resources[typeURL] == nil {
			s.resources[typeURL] = map[string]types.Resource{}
		} else if len(changed)+len(removed) == 0 {
			continue
		}
		all := s.resources[typeURL]
		maps.Copy(all, changed)
		for _, name := range removed {
			delete(all, name)
		}
		s.last[cache.GetResponseType(typeURL)] = cache.NewResources(strconv.Itoa(s.version), slices.Collect(maps.Values(all)))
	}
	return s.SetSnapshot(context.Background(), everybody{}.ID(nil), &cache.Snapshot{Resources: s.last})
}
