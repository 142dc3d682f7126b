package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/argoproj/argo-rollouts/pkg/apis/rollouts/v1alpha1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// pluginName is the key under trafficRouting.plugins.
const pluginName = "rollcall/wait"

type settings struct {
	HTTPRoutes []string `json:"httpRoutes"`
	GRPCRoutes []string `json:"grpcRoutes"`
	// The share of proxies that is enough.
	Threshold float64 `json:"threshold"`
}

type kind struct {
	name     string
	resource schema.GroupVersionResource
}

func newKind(name, group, plural string) kind {
	return kind{name, schema.GroupVersionResource{Group: group, Version: "v1", Resource: plural}}
}

var (
	virtualService  = newKind("VirtualService", "networking.istio.io", "virtualservices")
	destinationRule = newKind("DestinationRule", "networking.istio.io", "destinationrules")
	httpRoute       = newKind("HTTPRoute", "gateway.networking.k8s.io", "httproutes")
	grpcRoute       = newKind("GRPCRoute", "gateway.networking.k8s.io", "grpcroutes")
)

// target is an object that the Rollout waits for.
type target struct {
	kind            kind
	namespace, name string
	// The names of the HTTP routes that the Rollout lists for a VirtualService.
	routes []string
}

// targetsOf also returns the threshold.
func targetsOf(rollout *v1alpha1.Rollout) ([]target, float64, error) {
	canary := rollout.Spec.Strategy.Canary
	if canary == nil || canary.TrafficRouting == nil || canary.TrafficRouting.Plugins[pluginName] == nil {
		return nil, 0, fmt.Errorf("the plugin must be named %s", pluginName)
	}
	given := settings{Threshold: 1}
	decoder := json.NewDecoder(bytes.NewReader(canary.TrafficRouting.Plugins[pluginName]))
	// A misspelt field would leave a route unchecked.
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&given); err != nil {
		return nil, 0, fmt.Errorf("%s takes httpRoutes, grpcRoutes and threshold: %w", pluginName, err)
	}
	if given.Threshold <= 0 || given.Threshold > 1 {
		return nil, 0, errors.New("threshold must be above 0 and at most 1, such as 0.99")
	}

	var targets []target
	add := func(kind kind, namespace, name string, routes []string) {
		if namespace == "" {
			namespace = rollout.Namespace
		}
		targets = append(targets, target{kind, namespace, name, routes})
	}
	if istio := canary.TrafficRouting.Istio; istio != nil {
		services := istio.VirtualServices
		if istio.VirtualService != nil {
			services = append([]v1alpha1.IstioVirtualService{*istio.VirtualService}, services...)
		}
		for _, service := range services {
			// Argo takes NAME or NAME.NAMESPACE.
			name, namespace := strings.TrimSuffix(service.Name, ".cluster.local"), ""
			if dot := strings.LastIndex(name, "."); dot >= 0 {
				name, namespace = name[:dot], name[dot+1:]
			}
			add(virtualService, namespace, name, service.Routes)
		}
		if istio.DestinationRule != nil {
			add(destinationRule, "", istio.DestinationRule.Name, nil)
		}
	}
	addRoutes := func(kind kind, names []string) {
		for _, name := range names {
			if namespace, rest, isQualified := strings.Cut(name, "/"); isQualified {
				add(kind, namespace, rest, nil)
			} else {
				add(kind, "", name, nil)
			}
		}
	}
	addRoutes(httpRoute, given.HTTPRoutes)
	addRoutes(grpcRoute, given.GRPCRoutes)
	if len(targets) == 0 {
		return nil, 0, fmt.Errorf("there is nothing to wait for: use Istio's router, or give %s httpRoutes", pluginName)
	}
	return targets, given.Threshold, nil
}
