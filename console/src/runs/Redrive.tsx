// Takes up a failed run, after showing what the new run would do on the chosen version.

import { useState } from "react";
import { api, path } from "../api";
import type { RedrivePlan, RunSummary } from "../models";
import { DialogButton, Facts, Progress } from "../parts";
import { useGet } from "../requests";
import { CAUSES } from "./effects";

const NAMED_MAX = 20;

export function Redrive({ run }: { run: RunSummary }) {
  async function redrive(form: FormData) {
    if (!form.has("planned")) throw new Error("The dry run for this version has not come yet. Read it first.");
    const next = await api.post<RunSummary>(path`runs/${run.run_id}/redrive`, { version: Number(form.get("planned")) });
    location.hash = path`#/runs/${next.run_id}`;
  }
  return (
    <DialogButton label="Redrive" title={`Redrive ${run.run_id}?`} wide confirm="Start the new run" onSubmit={redrive}>
      <p>One new run takes up the work where this one failed.</p>
      <Fields run={run} />
    </DialogButton>
  );
}

function Fields({ run }: { run: RunSummary }) {
  const [version, setVersion] = useState(String(run.version));
  const { data, error } = useGet<RedrivePlan>(version ? path`runs/${run.run_id}/redrive` : null, { version });
  return (
    <>
      <label>
        Version of {run.workflow}
        <input className="input" type="number" min={1} required value={version} onChange={({ target }) => setVersion(target.value)} />
      </label>
      {version && <Progress of={data} error={error} />}
      {data && <Plan plan={data} />}
      {(data || error) && <input type="hidden" name="planned" value={version} />}
    </>
  );
}

function firstFew(texts: string[]): string[] {
  const more = texts.length - NAMED_MAX;
  return more > 0 ? [...texts.slice(0, NAMED_MAX), `and ${more.toLocaleString()} more`] : texts;
}

function Plan({ plan }: { plan: RedrivePlan }) {
  const names = (steps: string[]) => firstFew(steps).join(", ");
  const lines = (texts: string[]) => texts.length > 0 && firstFew(texts).map((text, index) => <div key={index}>{text}</div>);
  const doubt = "It may have had its effect, and is not idempotent.";
  return (
    <section aria-label="Dry run">
      <h3>Dry run</h3>
      <Facts
        of={{
          Inherited: names(plan.inherited) || "Nothing",
          "To run": names(plan.runs) || "Nothing",
          Held: lines(plan.held.map(({ step, change }) => `${step}: ${change ? CAUSES[change.cause] : doubt}`)) || "Nothing",
          Unknown: plan.unknown.length > 0 && `${names(plan.unknown)}, until earlier steps have run`,
          Unclaimed: lines(plan.unclaimed.map((effect) => `${effect.uses}, as step ${effect.step} of run ${effect.run_id}`)),
        }}
      />
    </section>
  );
}
