# kubectl -n argocd patch configmap argocd-cm --patch-file argocd-cm.yaml
#
# The script suits any kind that has the Reconciled condition: repeat it under a key such as
# resource.customizations.health.networking.istio.io_VirtualService. It needs none of the libraries that Argo CD keeps shut.
data:
  resource.customizations.health.rollcall.dev_XdsConfig: |
    local annotations = obj.metadata.annotations or {}
    -- The spellings that rollcall takes.
    local boolean = {
      ["1"] = true, t = true, T = true, ["true"] = true, True = true, TRUE = true,
      ["0"] = false, f = false, F = false, ["false"] = false, False = false, FALSE = false,
    }
    if boolean[annotations["rollcall.dev/status"] or ""] == false then
      return {status = "Healthy", message = "This object has opted out of rollcall's conditions."}
    end

    for _, condition in ipairs(obj.status and obj.status.conditions or {}) do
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
