# kubectl -n argocd patch configmap argocd-cm --patch-file argocd-cm.yaml
#
# The script suits any kind that gets the Reconciled condition: add a line like the last ones for each, such as for
# networking.istio.io_VirtualService. A kind that rollcall does not follow would stay Progressing.
# The script needs none of the libraries that Argo CD keeps shut.
data:
  resource.customizations.health.rollcall.dev_XdsConfig: &rollcall |
    local annotations = obj.metadata.annotations or {}
    -- The spellings that rollcall takes.
    local boolean = {
      ["1"] = true, t = true, T = true, ["true"] = true, True = true, TRUE = true,
      ["0"] = false, f = false, F = false, ["false"] = false, False = false, FALSE = false,
    }
    if boolean[annotations["rollcall.dev/status"] or ""] == false then
      return {status = "Healthy", message = "This object has opted out of rollcall's conditions."}
    end

    -- A route or a policy of Gateway API has the conditions in an entry of rollcall's own.
    local stored = obj.status or {}
    local conditions = stored.conditions or {}
    for _, entry in ipairs(stored.parents or stored.ancestors or {}) do
      if entry.controllerName == "rollcall.dev/observer" then
        conditions = entry.conditions
      end
    end

    for _, condition in ipairs(conditions) do
      -- A verdict on an earlier generation says nothing of this one.
      if condition.type == "Reconciled" and tonumber(condition.observedGeneration or -1) == obj.metadata.generation then
        local status = "Progressing"
        if condition.status == "True" then
          status = "Healthy"
        elseif condition.reason == "Rejected" or condition.reason == "Invalid" then
          status = "Degraded"
        elseif condition.reason == "NoProxies" and boolean[annotations["rollcall.dev/allow-empty"] or ""] then
          status = "Healthy"
        end
        return {status = status, message = condition.message}
      end
    end
    return {status = "Progressing", message = "rollcall has no verdict on this generation yet."}
  # With --gateway-api:
  # resource.customizations.health.gateway.networking.k8s.io_Gateway: *rollcall
  # resource.customizations.health.gateway.networking.k8s.io_HTTPRoute: *rollcall
  # resource.customizations.health.gateway.networking.k8s.io_GRPCRoute: *rollcall
  # resource.customizations.health.gateway.envoyproxy.io_BackendTrafficPolicy: *rollcall
  # resource.customizations.health.gateway.envoyproxy.io_ClientTrafficPolicy: *rollcall
  # resource.customizations.health.gateway.envoyproxy.io_EnvoyExtensionPolicy: *rollcall
  # resource.customizations.health.gateway.envoyproxy.io_EnvoyPatchPolicy: *rollcall
  # resource.customizations.health.gateway.envoyproxy.io_SecurityPolicy: *rollcall
