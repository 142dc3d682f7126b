package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/argoproj/argo-rollouts/pkg/apis/rollouts/v1alpha1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
)

// routeSpec has the fields of both a VirtualService and a route of Gateway API that hold weights.
type routeSpec struct {
	HTTP  []istioRoute `json:"http"`
	TLS   []istioRoute `json:"tls"`
	TCP   []istioRoute `json:"tcp"`
	Rules []struct {
		BackendRefs []struct {
			Name   string `json:"name"`
			Weight int32  `json:"weight"`
		} `json:"backendRefs"`
	} `json:"rules"`
}

type istioRoute struct {
	Name  string `json:"name"`
	Route []struct {
		Destination struct {
			Host   string `json:"host"`
			Subset string `json:"subset"`
		} `json:"destination"`
		Weight int32 `json:"weight"`
	} `json:"route"`
}

// side is the stable or the canary half of a Rollout.
type side struct {
	service, subset string
}

func (s side) is(service, subset string) bool {
	return (s.service != "" && service == s.service) || (s.subset != "" && subset == s.subset)
}

func sidesOf(rollout *v1alpha1.Rollout) (stable, canary side) {
	strategy := rollout.Spec.Strategy.Canary
	stable.service, canary.service = strategy.StableService, strategy.CanaryService
	if pair := strategy.PingPong; pair != nil && stable.service == "" && canary.service == "" {
		stable.service, canary.service = pair.PongService, pair.PingService
		if rollout.Status.Canary.StablePingPong == v1alpha1.PPPing {
			stable.service, canary.service = canary.service, stable.service
		}
	}
	if istio := strategy.TrafficRouting.Istio; istio != nil && istio.DestinationRule != nil {
		stable.subset, canary.subset = istio.DestinationRule.StableSubsetName, istio.DestinationRule.CanarySubsetName
	}
	return stable, canary
}

// canaryWeights has the canary's weight in each route that leads to both sides. With names, it has only those routes.
func (spec routeSpec) canaryWeights(stable, canary side, names []string) []int32 {
	var weights []int32
	for _, route := range slices.Concat(spec.HTTP, spec.TLS, spec.TCP) {
		hasStable, hasCanary, weight := false, false, int32(0)
		for _, to := range route.Route {
			service, _, _ := strings.Cut(to.Destination.Host, ".")
			if canary.is(service, to.Destination.Subset) {
				hasCanary, weight = true, to.Weight
			} else if stable.is(service, to.Destination.Subset) {
				hasStable = true
			}
		}
		if hasStable && hasCanary && (len(names) == 0 || slices.Contains(names, route.Name)) {
			weights = append(weights, weight)
		}
	}
	for _, rule := range spec.Rules {
		hasStable, hasCanary, weight := false, false, int32(0)
		for _, to := range rule.BackendRefs {
			if canary.is(to.Name, "") {
				hasCanary, weight = true, to.Weight
			} else if stable.is(to.Name, "") {
				hasStable = true
			}
		}
		if hasStable && hasCanary {
			weights = append(weights, weight)
		}
	}
	return weights
}

// checkWeight fails if the router that writes the object has yet to do so. Plugins run in no fixed order, and the
// True of the last weight would otherwise pass for this one.
func (t target) checkWeight(object *unstructured.Unstructured, rollout *v1alpha1.Rollout, wanted int32) error {
	if t.kind == destinationRule {
		return nil
	}
	var spec routeSpec
	fields, _ := object.Object["spec"].(map[string]any)
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(fields, &spec); err != nil {
		return err
	}
	stable, canary := sidesOf(rollout)
	weights := spec.canaryWeights(stable, canary, t.routes)
	if len(weights) == 0 {
		return errors.New("no route leads to both the stable version and the canary")
	}
	// With no names, Argo edits only one route of each protocol in a VirtualService.
	if t.kind == virtualService && len(t.routes) == 0 && slices.Contains(weights, wanted) {
		return nil
	}
	for _, weight := range weights {
		if weight != wanted {
			return fmt.Errorf("the canary's weight is %d, and its router has yet to write %d", weight, wanted)
		}
	}
	return nil
}
