package main

import (
	"errors"
	"fmt"
	"strconv"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// errUnderWay marks a verdict that may turn True by itself.
var errUnderWay = errors.New("not on every proxy yet")

func objects(list any) []map[string]any {
	items, _ := list.([]any)
	var found []map[string]any
	for _, item := range items {
		if fields, isObject := item.(map[string]any); isObject {
			found = append(found, fields)
		}
	}
	return found
}

// reconciled returns rollcall's condition about the object's present generation, or nil.
func reconciled(object *unstructured.Unstructured) map[string]any {
	status, _ := object.Object["status"].(map[string]any)
	conditions := status["conditions"]
	for _, entry := range objects(status["parents"]) {
		if entry["controllerName"] == "rollcall.dev/observer" {
			conditions = entry["conditions"]
		}
	}
	for _, condition := range objects(conditions) {
		// Istio stores the generation as a string.
		isCurrent := fmt.Sprint(condition["observedGeneration"]) == strconv.FormatInt(object.GetGeneration(), 10)
		// A condition that is older than its object came from a backup.
		written, err := time.Parse(time.RFC3339, fmt.Sprint(condition["lastTransitionTime"]))
		isRestored := err != nil || written.Before(object.GetCreationTimestamp().Time)
		if condition["type"] == "Reconciled" && isCurrent && !isRestored {
			return condition
		}
	}
	return nil
}

// checkVerdict fails unless that share of the proxies has the object's present generation.
func checkVerdict(object *unstructured.Unstructured, threshold float64) error {
	condition := reconciled(object)
	if condition == nil {
		return fmt.Errorf("%w: there is no verdict on generation %d", errUnderWay, object.GetGeneration())
	}
	reason, message := fmt.Sprint(condition["reason"]), fmt.Sprint(condition["message"])
	var acked, total float64
	_, err := fmt.Sscanf(message, "%f/%f proxies up to date.", &acked, &total)
	hasCount := err == nil
	allowsEmpty, _ := strconv.ParseBool(object.GetAnnotations()["rollcall.dev/allow-empty"])
	switch reason {
	case "UpToDate":
		if hasCount && condition["status"] == "True" {
			return nil
		}
	case "NoProxies":
		if allowsEmpty {
			return nil
		}
	case "Propagating", "Rejected", "Blocked":
		if hasCount && threshold < 1 && total > 0 && acked/total >= threshold {
			return nil
		}
	}
	if reason == "Propagating" || reason == "Settling" {
		return fmt.Errorf("%w: %s", errUnderWay, message)
	}
	return fmt.Errorf("%s: %s", reason, message)
}
