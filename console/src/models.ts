// The parts of the operations' results that the console reads. openapi.json has them whole.

export interface Page<T> { items: T[]; cursor: string | null }
export interface Failure { kind: string; message: string }
export interface WorkflowVersion { workflow: string; version: number; seal: string; published_at: string; actor: string }

export interface StepExecution {
  state: string;
  port?: string;
  attempts: number;
  output: unknown;
  output_hash: string | null;
  error: Failure | null;
  until: string | null;
  child: string | null;
  items?: Record<string, number>;
  inherited: boolean;
}

export interface StepAttempt { started_at: string; ended_at: string | null; outcome: string; error: Failure | null }
export interface StepDetail { execution: StepExecution; input: unknown; attempts: StepAttempt[]; instances: string[] }

export interface Effect { id: string; run_id: string; step: string; uses: string; config: object | null; input: unknown; in_doubt: boolean }

export interface Change {
  cause: "differs" | "follows_compensated" | "started" | "same_input" | "orphan";
  effects: Effect[];
  uses: string | null;
  config: object | null;
  input: unknown;
}

export interface Wait { step: string; reason: string; attempt?: number; change?: Change }
export interface Explanation { statement: string; how: string | null; command: string | null; until: string | null }
export interface RedrivePlan { inherited: string[]; runs: string[]; held: Wait[]; unknown: string[]; unclaimed: Effect[] }

export interface RunSummary {
  run_id: string;
  workflow: string;
  version: number;
  state: string;
  started_at: string;
  review?: string | null;
}

export interface WorkflowRun extends RunSummary {
  seal: string | null;
  waiting_for: Wait[];
  explanations: Explanation[];
  steps: Record<string, StepExecution>;
  output: unknown;
  error: Failure | null;
  usage: { steps: number; cost: number; steps_max: number | null; cost_max: number | null } | null;
  actor: string | null;
  origin: { run?: string } | null;
  redrive_of: string | null;
  redriven_as: string | null;
  unclaimed: Effect[];
  uncompensated: string[];
}

export interface HistoryEntry {
  seq: number;
  at: string;
  signer: string;
  type: string;
  step: string | null;
  details: Record<string, unknown>;
}

export interface ApprovalRequest {
  request: string;
  run_id: string;
  workflow: string;
  version: number;
  step: string;
  uses: string;
  tier: string;
  message: string | null;
  input: unknown;
  input_hash: string;
  config: object | null;
  asked_at: string;
  expires_at: string | null;
  votes: { approver: string; verdict: string; comment: string }[];
  verdict: "approved" | "rejected" | null;
}

export interface Verification { ok: boolean; records: number; events: number; fault: string | null }

export const RUN_STATES = ["pending", "running", "waiting", "completed", "failed", "cancelling", "cancelled"];
export const hasEnded = (run: RunSummary) => ["completed", "failed", "cancelled"].includes(run.state);
