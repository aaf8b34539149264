// Reads a run's status without its outputs and items, which is cheap enough to poll.

import { path } from "../api";
import type { Wait, WorkflowRun } from "../models";
import { useGet } from "../requests";

export function useStatus(id: string, everyMs = 0) {
  return useGet<WorkflowRun>(path`runs/${id}`, { brief: true, limit: 10_000 }, everyMs);
}

export function waitsToResolve(run: WorkflowRun | undefined): Wait[] {
  return run?.waiting_for.filter(({ reason }) => reason === "outcome_unknown" || reason === "changed") ?? [];
}
