// A run's events in order, a page of records at a time.

import { path } from "../api";
import { visible } from "../json";
import type { Failure, HistoryEntry } from "../models";
import { count, Pager, Progress, words } from "../parts";
import { usePages } from "../requests";
import { StateIcon } from "../ui";

const CLOCK = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
const DAY = new Intl.DateTimeFormat(undefined, { dateStyle: "long" });
const BOOKKEEPING = new Set([
  "snapshot_taken", "items_stored", "compensable_stored", "compensable_recalled", "signal_keys_stored",
  "message_sent", "message_delivered", "step_woken", "child_heard",
  "inheritance_asked", "step_checked", "entries_marked", "signals_freed", "check_held", "check_dropped",
]);
const WAITS: Record<string, string> = {
  event: "waits for a signal",
  retry: "waits to try again",
  throttled: "waits for its throttle",
  child: "waits for another run",
  approval: "waits for approval",
  outcome_unknown: "has an unknown outcome",
  changed: "is held, as it could repeat an effect",
  checking: "checks what the earlier runs did",
};
const RESOLUTIONS: Record<string, string> = {
  output: "was given an output",
  retry: "was told to run",
  fail: "was told to fail",
  keep: "was given the earlier result",
  release: "was told to run, and its handler's orphans were released",
};

/** The state whose icon the event takes, what happened, and a remark. */
function describe({ type, details }: HistoryEntry): [string, string, unknown?] {
  const failure = (details.error as Failure | undefined)?.message;
  const by = details.actor && `by ${details.actor}`;
  if (details.inherited) return [type === "step_failed" ? "failed" : "succeeded", "was inherited", failure];
  switch (type) {
    case "run_started": return ["ready", "Run started", by];
    case "run_ended": return [String(details.state), `Run ${details.state}`];
    case "run_blocked": return ["waiting", "is blocked", details.cause];
    case "run_stopping": return ["cancelling", "Run is stopping", failure];
    case "cancel_asked": return ["cancelling", "Cancel asked", by];
    case "signalled": return ["ready", `Signal ${details.name} received`, by];
    case "step_leased": return ["ready", "started"];
    case "step_expanded": return ["ready", `fanned out to ${details.count}`];
    case "step_waiting": return ["waiting", WAITS[String(details.reason)] ?? "waits", failure];
    case "request_signed": return ["waiting", "was sent to its approvers"];
    case "compensation_begun": return ["compensated", "is being compensated"];
    case "resolved": return ["ready", RESOLUTIONS[String(details.action)], by];
    case "redriven": return ["ready", `Redriven as ${details.to}`, by];
    case "dismissed": return ["cancelled", "Dismissed from the dead letters", by];
    case "inherited": return details.fault ? ["failed", "Could not read what the earlier runs did"] : ["ready", "Read what the earlier runs did"];
    case "effect_given": return ["ready", `An earlier effect was set aside for ${details.to}`, by];
    case "inherited_work_listed": return ["compensated", `Found ${count((details.entries as string[]).length, "inherited step")} to compensate`];
    case "child_ended": return [String(details.state), `heard that its child ${details.state === "cancelled" ? "was " : ""}${details.state}`];
    case "share_returned": return ["waiting", "Asked its parent for more of its limits"];
    case "child_rested": return ["waiting", "was asked by its child for more of the limits"];
    case "share_granted": return ["ready", "gave its child more of the limits"];
    case "share_raised": return ["ready", "Got more of its parent's limits"];
    case "voted": return [details.verdict === "approved" ? "succeeded" : "failed", `${details.verdict} by ${details.approver}`, details.comment];
    case "step_succeeded":
    case "step_failed":
    case "step_skipped":
    case "step_cancelled": return [type.slice("step_".length), type.slice("step_".length), failure];
    default: return ["pending", words(type), by];
  }
}

export function Timeline({ id, pollMs, onSelect }: { id: string; pollMs: number; onSelect: (step: string) => void }) {
  const { items, error, paging } = usePages<HistoryEntry>(path`runs/${id}/history`, { limit: 50 }, pollMs * 2);
  const entries = items?.filter((entry) => !BOOKKEEPING.has(entry.type)) ?? [];
  const days = entries.map((entry) => DAY.format(new Date(entry.at)));
  return (
    <>
      <Progress of={items} error={error} />
      <ol className="run-timeline">
        {entries.map((entry, index) => {
          const [state, what, remark] = describe(entry);
          const { step, at, type, details } = entry;
          // The step that an inherited compensation is for may not be in this run's program.
          const opens = String((type === "compensation_begun" && details.name) || step);
          return (
            <li key={index}>
              {days[index] !== days[index - 1] && <h3>{days[index]}</h3>}
              <span aria-hidden><StateIcon state={state} /></span>
              <div>
                {step && <button type="button" className="text-button" onClick={() => onSelect(opens)}>{step}</button>} {visible(what)}
                {!!remark && <p className="muted">{visible(String(remark))}</p>}
              </div>
              <time dateTime={at} title={`${at}, record ${entry.seq}, signed by the ${entry.signer}`}>{CLOCK.format(new Date(at))}</time>
            </li>
          );
        })}
      </ol>
      <Pager {...paging} />
    </>
  );
}
