package main

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"

	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/router/v3"
	"github.com/envoyproxy/go-control-plane/pkg/cache/types"
	"github.com/envoyproxy/go-control-plane/pkg/cache/v3"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
)

type metadata struct {
	UID             string
	Generation      int64
	ResourceVersion string
}

type object struct {
	Metadata metadata
	Spec     struct{ Resources []json.RawMessage }
}

type served struct {
	generation int64
	resources  map[key]types.Resource
}

// A source follows the API server. It does without client-go, whose memory would count against the peer.
type source struct {
	client     *http.Client
	url, token string
	version    string
	objects    map[string]served
	store      store
}

func newSource(kubeconfig string, resources store) (*source, error) {
	text, err := os.ReadFile(kubeconfig)
	if err != nil {
		return nil, err
	}
	var config struct {
		Users    [1]struct{ User struct{ Token string } }
		Clusters [1]struct {
			Cluster struct {
				Server string
				CA     string `json:"certificate-authority"`
			}
		}
	}
	if err := json.Unmarshal(text, &config); err != nil {
		return nil, err
	}
	pem, err := os.ReadFile(config.Clusters[0].Cluster.CA)
	if err != nil {
		return nil, err
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(pem)
	return &source{
		client:  &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}},
		url:     config.Clusters[0].Cluster.Server + "/apis/rollcall.dev/v1alpha1/xdsconfigs",
		token:   config.Users[0].User.Token,
		objects: map[string]served{},
		store:   resources,
	}, nil
}

func (s *source) get(query string) (io.ReadCloser, error) {
	request, err := http.NewRequest(http.MethodGet, s.url+query, nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Authorization", "Bearer "+s.token)
	response, err := s.client.Do(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		return nil, errors.Join(errors.New(response.Status), response.Body.Close())
	}
	return response.Body, nil
}

func (s *source) list() error {
	body, err := s.get("")
	if err != nil {
		return err
	}
	defer body.Close()
	var list struct {
		Metadata metadata
		Items    []object
	}
	if err := json.NewDecoder(body).Decode(&list); err != nil {
		return err
	}
	s.version = list.Metadata.ResourceVersion
	all := map[key]types.Resource{}
	for _, item := range list.Items {
		changed, err := s.take(item)
		if err != nil {
			return err
		}
		maps.Copy(all, changed)
	}
	return s.store.update(all)
}

// watch returns only with an error. One watch outlasts a benchmark.
func (s *source) watch() error {
	body, err := s.get("?watch=true&resourceVersion=" + s.version)
	if err != nil {
		return err
	}
	defer body.Close()
	for events := json.NewDecoder(body); ; {
		var event struct {
			Type   string
			Object object
		}
		if err := events.Decode(&event); err != nil {
			return err
		}
		switch event.Type {
		case "ERROR":
			return errors.New("the API server ended the watch")
		case "DELETED":
			event.Object.Metadata.Generation, event.Object.Spec.Resources = -1, nil
		}
		changed, err := s.take(event.Object)
		if err == nil && len(changed) > 0 {
			err = s.store.update(changed)
		}
		if err != nil {
			return err
		}
	}
}

// take returns only the resources that differ from the object's last generation.
func (s *source) take(item object) (map[key]types.Resource, error) {
	before := s.objects[item.Metadata.UID]
	if before.generation == item.Metadata.Generation {
		return nil, nil
	}
	after := served{item.Metadata.Generation, map[key]types.Resource{}}
	changed := map[key]types.Resource{}
	for _, raw := range item.Spec.Resources {
		packed := &anypb.Any{}
		if err := protojson.Unmarshal(raw, packed); err != nil {
			return nil, fmt.Errorf("object %s: %w", item.Metadata.UID, err)
		}
		next, err := packed.UnmarshalNew()
		if err != nil {
			return nil, err
		}
		key := key{packed.GetTypeUrl(), cache.GetResourceName(next)}
		if old, ok := before.resources[key]; ok && proto.Equal(old, next) {
			after.resources[key] = old
		} else {
			after.resources[key], changed[key] = next, next
		}
	}
	for key := range before.resources {
		if after.resources[key] == nil {
			changed[key] = nil
		}
	}
	s.objects[item.Metadata.UID] = after
	return changed, nil
}
