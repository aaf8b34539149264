// Settles a step whose outcome is unknown, or that could repeat an effect of an earlier run.

import { useState } from "react";
import { api, path } from "../api";
import type { Change, Wait } from "../models";
import { Dialog, JsonField, jsonOf } from "../parts";
import { refresh } from "../requests";
import { Call, CAUSES, EarlierEffect } from "./effects";

/** The dialog keeps the waits that it opened with, so that a later poll cannot change what is answered. */
export function Resolve({ id, waits }: { id: string; waits: Wait[] }) {
  const [shown, setShown] = useState<Wait[]>();
  function close() {
    setShown(undefined);
    refresh(); // after a refusal, the next dialog must not be out of date too
  }
  return (
    <>
      {waits.length > 0 && <button type="button" className="btn btn-primary" onClick={() => setShown(waits)}>Resolve</button>}
      {shown && <ResolveDialog id={id} waits={shown} onClose={close} />}
    </>
  );
}

function ResolveDialog({ id, waits, onClose }: { id: string; waits: Wait[]; onClose: () => void }) {
  const [step, setStep] = useState(waits.length === 1 ? waits[0].step : "");
  const wait = waits.find((each) => each.step === step);
  async function resolve(form: FormData) {
    const action = String(form.get("action"));
    await api.post(path`runs/${id}/steps/${step}/resolve`, {
      action,
      attempt: wait?.attempt,
      ...(takesEffect(action) && { effect: form.get("effect") }),
      ...(action === "output" && { output: jsonOf(form, "output"), port: form.get("port") || null }),
    });
  }
  return (
    <Dialog title={`Resolve a step of ${id}`} wide={waits.some((each) => each.change)} confirm="Resolve step" onSubmit={resolve} onClose={onClose}>
      <label>
        Step
        <select className="input" required value={step} onChange={({ target }) => setStep(target.value)}>
          {waits.length > 1 && <option value="">Choose a step</option>}
          {waits.map((each) => <option key={each.step}>{each.step}</option>)}
        </select>
      </label>
      {/* Keyed, so that a choice made for one step is not left standing for another. */}
      {wait && <Answer key={step} wait={wait} />}
    </Dialog>
  );
}

const takesEffect = (action: string) => action === "keep" || action === "output";

function choicesFor(change?: Change): [string, string | false][] {
  if (!change) {
    return [["output", "It had its effect: go on with this output"], ["retry", "It had no effect: run it again"], ["fail", "Fail the step"]];
  }
  return [
    ["keep", change.effects.some((effect) => !effect.in_doubt) && "Keep the earlier effect: go on with its result"],
    ["output", change.effects.length > 0 && "Keep the earlier effect: go on with this output"],
    ["retry", "Run it now, as a new effect"],
    ["release", change.cause === "orphan" && "Run it now, and release all of its handler's orphans, shown or not"],
    ["fail", "Fail the step"],
  ];
}

function Answer({ wait: { change, attempt } }: { wait: Wait }) {
  const [action, setAction] = useState("");
  return (
    <>
      {change ? <Comparison change={change} needsEffect={takesEffect(action)} /> : (
        <p>{attempt ? `Attempt ${attempt}` : "An earlier run's attempt"} may or may not have had its effect. Find out first, in the system that it called.</p>
      )}
      {choicesFor(change).map(([value, label]) => label && (
        <label key={value} className="choice">
          <input type="radio" name="action" value={value} required checked={action === value} onChange={() => setAction(value)} />{label}
        </label>
      ))}
      {action === "output" && (
        <>
          <JsonField label="Output" name="output" />
          <label>Port, if the step has several<input className="input" name="port" autoComplete="off" /></label>
        </>
      )}
    </>
  );
}

function Comparison({ change, needsEffect }: { change: Change; needsEffect: boolean }) {
  return (
    <>
      <p>This step is held, as it could repeat an effect. {CAUSES[change.cause]}</p>
      <div className="run-comparison">
        <section aria-label="Now">
          <h3>Now</h3>
          <div className="run-effect"><p>This step would call</p><Call {...change} /></div>
        </section>
        <section aria-label="Earlier">
          <h3>Earlier</h3>
          {change.effects.map((effect) => (
            <div key={effect.id} className="run-effect">
              <EarlierEffect effect={effect} />
              <label className="choice">
                <input type="radio" name="effect" value={effect.id} required disabled={!needsEffect} defaultChecked={change.effects.length === 1} />
                Effect <code>{effect.id}</code>
              </label>
            </div>
          ))}
        </section>
      </div>
    </>
  );
}
