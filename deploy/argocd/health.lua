-- Argo CD's health check for shimwright.dev/NodeRuntime.
local status = obj.status or {}
if status.observedGeneration ~= obj.metadata.generation then
  return { status = "Progressing", message = "waiting for the operator" }
end
local conditions = {}
for _, condition in ipairs(status.conditions or {}) do
  conditions[condition.type] = condition
end
local ready = conditions.Ready or {}
local suspended = { Paused = true, OutsideWindow = true, AwaitingApproval = true, HeldForPods = true }
local health = "Healthy"
if conditions.Stalled or ready.reason == "NoEligibleNodes" then
  health = "Degraded"
elseif conditions.Reconciling then
  health = "Progressing"
elseif suspended[ready.reason or ""] then
  health = "Suspended"
end
-- A runtime that selects no node is healthy: its pool may be scaled to zero.
return { status = health, message = ready.message }
